// Whatever this machine has, a context that cannot be made must say why, and leave the CPU's calls working.
#include "suites.h"

#include <isobit/cuda.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_refused(int ordinal, const char *target, const char *cause) {
    isobit_context_options options = isobit_context_defaults();
    options.target = target;
    isobit_context *context = NULL;
    if (isobit_cuda_context_create(&options, ordinal, &context) != ISOBIT_OK && !context &&
        strstr(isobit_last_error(), cause))
        return true;
    printf("FAILED context: the error is \"%s\"; expected one about \"%s\"\n", isobit_last_error(), cause);
    return false;
}

int main(void) {
    const bool has_gpu = cuda_driver.find(&(device){.driver = &cuda_driver});
    int driver_version = 0;
    (void)cudaDriverGetVersion(&driver_version);
    const bool refused = has_gpu
                             ? is_refused(1000, NULL, "device is 1000") && is_refused(0, "avx2", "target is \"avx2\"")
                             : is_refused(0, NULL, driver_version ? "device" : "no NVIDIA driver");
    float values[] = {1, 3};
    const isobit_tensor x = isobit_vector(values, ISOBIT_F32, 2);
    return refused && isobit_layer_norm(NULL, NULL, &x, &x) == ISOBIT_OK && values[0] < 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
