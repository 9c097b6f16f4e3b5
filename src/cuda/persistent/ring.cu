// Prepares a grid's ring. The operands are blank, and their padding is zero. Only the interleaved rows that
// exchange.cuh describes have any padding.
#include "cuda/persistent/job.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/elements.h"

static __global__ void clear_ring(const __grid_constant__ ring_job job) {
    const int64_t at = grid_index() * CHUNK_BYTES;
    const int byte = at / (N_TILE * FRAGMENT_BYTES) * FRAGMENT_BYTES % job.pitch + at % FRAGMENT_BYTES;
    await_earlier_work();
    if (at < job.bytes) *(raw_chunk *)(job.ring + at) = raw_chunk{{byte < job.operand_bytes ? SENTINEL : 0}};
}

const void *isobit_cuda_ring_kernel(void) { return (const void *)clear_ring; }
