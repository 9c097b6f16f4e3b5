#include "cuda/launch.h"
#include "cuda/blas.h"
#include "cuda/device.h"

// A kernel must opt in to more than these.
enum { USUAL_SHARED_BYTES = 40 << 10, USUAL_CLUSTER_BLOCKS = 8 };

typedef struct launch_settings {
    cudaLaunchConfig_t config;
    cudaLaunchAttribute attributes[2];
} launch_settings;

static void configure(const isobit_context *context, launch_shape shape, launch_settings *settings) {
    cudaLaunchAttribute *next = settings->attributes;
    if (shape.cooperative) {
        *next++ = (cudaLaunchAttribute){.id = cudaLaunchAttributeCooperative, .val.cooperative = 1};
    } else if (device_of(context)->hopper && !shape.spread) {
        *next++ = (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                        .val.programmaticStreamSerializationAllowed = 1};
    }
    if (shape.cluster > 1)
        *next++ =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeClusterDimension, .val.clusterDim = {shape.cluster, 1, 1}};
    settings->config = (cudaLaunchConfig_t){.gridDim = {(unsigned)shape.blocks, 1, 1},
                                            .blockDim = {shape.threads, shape.groups, 1},
                                            .dynamicSmemBytes = (size_t)shape.shared_bytes,
                                            .stream = queue_of(context)->stream,
                                            .attrs = settings->attributes,
                                            .numAttrs = (unsigned)(next - settings->attributes)};
}

static isobit_status raise_limits(const cuda_device *device, const void *kernel, launch_shape shape) {
    if (shape.shared_bytes <= USUAL_SHARED_BYTES && shape.cluster <= USUAL_CLUSTER_BLOCKS) return ISOBIT_OK;
    bool pushed;
    TRY(isobit_cuda_enter(device->ordinal, &pushed));
    cudaError_t error = cudaSuccess;
    if (shape.shared_bytes > USUAL_SHARED_BYTES)
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, device->shared_bytes);
    if (shape.cluster > USUAL_CLUSTER_BLOCKS && !error)
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, true);
    isobit_cuda_leave(pushed);
    return isobit_cuda_status(error, "raise a kernel's limits");
}

isobit_status isobit_cuda_add_launch(gpu_plan *plan, const void *kernel, launch_shape shape, const job_type *type,
                                     const void *job) {
    TRY(raise_limits(device_of(plan->context), kernel, shape));
    return isobit_gpu_append(plan, (gpu_launch){KERNEL_LAUNCH, type, kernel, .shape = shape}, job);
}

isobit_status isobit_cuda_fit_clusters(const gpu_plan *plan, const void *kernel, int64_t waves, launch_shape *shape) {
    const cuda_device *device = device_of(plan->context);
    launch_settings settings;
    configure(plan->context, *shape, &settings);
    TRY(raise_limits(device, kernel, *shape));
    bool pushed;
    int fitting;
    TRY(isobit_cuda_enter(device->ordinal, &pushed));
    const cudaError_t error = cudaOccupancyMaxActiveClusters(&fitting, kernel, &settings.config);
    isobit_cuda_leave(pushed);
    TRY(isobit_cuda_status(error, "size a launch"));
    shape->blocks = imin(shape->blocks, waves * imax(fitting, 1) * shape->cluster);
    return ISOBIT_OK;
}

isobit_status isobit_cuda_find_kernel(const isobit_context *context, gpu_kernel kernel, variant v,
                                      const void **handle) {
    (void)context;
    *handle = kernel <= REDUCE_SUMS     ? isobit_cuda_norm_kernel(kernel, v)
              : kernel <= LRN_PASS      ? isobit_cuda_elementwise_kernel(kernel, v)
              : kernel < UNPACKED_GEMMS ? isobit_cuda_recurrent_kernel(kernel, v)
                                        : isobit_cuda_unpacked_kernel(kernel, v);
    return ISOBIT_OK;
}

static isobit_status launch_kernel(const isobit_context *context, replay *r) {
    launch_settings settings;
    configure(context, r->launch.shape, &settings);
    const cudaError_t error = cudaLaunchKernelExC(&settings.config, r->launch.kernel, (void *[]){&r->job});
    const isobit_status status = isobit_cuda_status(error, "launch a kernel");
    return error == cudaErrorCooperativeLaunchTooLarge || error == cudaErrorInvalidClusterSize ? ISOBIT_UNSUPPORTED
                                                                                               : status;
}

isobit_status isobit_cuda_enqueue(const isobit_context *context, replay *launches) {
    const int ordinal = device_of(context)->ordinal;
    bool pushed;
    TRY(isobit_cuda_enter(ordinal, &pushed));
    isobit_status status = ISOBIT_OK;
    while (status == ISOBIT_OK && isobit_gpu_next_launch(launches))
        status = (launches->launch.kind == VENDOR_GEMM ? isobit_cuda_call_blas : launch_kernel)(context, launches);
    isobit_cuda_leave(pushed);
    return status;
}
