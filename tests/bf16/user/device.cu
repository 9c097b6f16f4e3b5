#include "compare.h"

static __global__ void apply_all(isobit_bf16 *results) {
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    APPLY_ALL(isobit_bf16_inline_, thread, results)
}

int main() {
    isobit_bf16 *results;
    cudaError_t error = cudaMallocManaged(&results, sizeof(isobit_bf16[USER_THREADS][USER_RESULTS]));
    if (error != cudaSuccess) return printf("Skipped: %s\n", cudaGetErrorString(error)), 77;
    apply_all<<<USER_THREADS / 256, 256>>>(results);
    error = cudaDeviceSynchronize();
    if (error != cudaSuccess) return puts(cudaGetErrorString(error)), 1;
    return !has_librarys_bits(results);
}
