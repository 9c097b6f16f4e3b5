// Prints each kernel's name and build options, in a variant that has all its code, for a compiler without a device.
#include "opencl/kernels.h"
#include "gpu/job_types.h"

#include <stdio.h>

static void print(gpu_kernel kernel, variant v) {
    const opencl_device device = {.gpu.threads = MAX_BLOCK_THREADS};
    printf("%s %s\n", isobit_opencl_source(kernel)->name, isobit_opencl_options(&device, kernel, v).text);
}

int main(void) {
    for (gpu_kernel kernel = 0; isobit_opencl_source(kernel); kernel++) {
        const int form = kernel == LRN_SEGMENTS ? LRN_BACKWARD
                         : kernel == RECURRENT_SEQUENCE
                             ? sequence_form(ISOBIT_LSTM, 2)
                             : kernel == RECURRENT_STEPS || kernel == ON_CHIP_ROWS || kernel == TILED_GEMM;
        print(kernel, (variant){ISOBIT_F16, .vectorised = kernel != MAP_BF16, .columns = kernel % 2, .form = form});
    }
    print(ON_CHIP_ROWS, (variant){.type = ISOBIT_BF16});
    print(ON_CHIP_ROWS, (variant){ISOBIT_BF16, .vectorised = true, .form = ROWS_FITTED});
    print(TILED_GEMM, (variant){ISOBIT_I8, .vectorised = true});
    for (int form = MEDIUM_TILE; form <= NARROW_TILE; form++) print(TILED_GEMM, (variant){ISOBIT_F32, .form = form});
    print(LRN_SEGMENTS, (variant){ISOBIT_F32, .form = LRN_SHORT});
    print(RECURRENT_STEPS, (variant){.type = ISOBIT_I8});
    print(RECURRENT_STEPS, (variant){ISOBIT_F32, .form = STEPS_IN_CHAINS});
    return 0;
}
