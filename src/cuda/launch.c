#include "cuda/launch.h"
#include "cuda/device.h"

// A kernel must be allowed to have more than these.
enum { USUAL_SHARED_BYTES = 40 << 10, USUAL_CLUSTER_BLOCKS = 8 };

typedef struct launch_settings {
    cudaLaunchConfig_t config;
    cudaLaunchAttribute attributes[2];
} launch_settings;

static isobit_status configure(const gpu_queue *queue, const void *kernel, launch_shape shape,
                               launch_settings *settings) {
    const cuda_device *device = device_of(queue->context);
    settings->attributes[0] = (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                                    .val.programmaticStreamSerializationAllowed = 1};
    if (shape.cooperative)
        settings->attributes[0] = (cudaLaunchAttribute){.id = cudaLaunchAttributeCooperative, .val.cooperative = 1};
    settings->attributes[1] =
        (cudaLaunchAttribute){.id = cudaLaunchAttributeClusterDimension, .val.clusterDim = {shape.cluster, 1, 1}};
    settings->config = (cudaLaunchConfig_t){.gridDim = {(unsigned)shape.blocks, 1, 1},
                                            .blockDim = {shape.threads, shape.groups, 1},
                                            .dynamicSmemBytes = (size_t)shape.shared_bytes,
                                            .stream = queue_of(queue->context)->stream,
                                            .attrs = settings->attributes,
                                            .numAttrs = (device->hopper || shape.cooperative) + (shape.cluster > 1)};
    cudaError_t error = cudaSuccess;
    if (shape.shared_bytes > USUAL_SHARED_BYTES)
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, device->shared_bytes);
    if (shape.cluster > USUAL_CLUSTER_BLOCKS && !error)
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, true);
    return isobit_cuda_status(error, "raise a kernel's limits");
}

isobit_status isobit_cuda_launch(const gpu_queue *queue, const void *kernel, launch_shape shape, const void *job) {
    launch_settings settings;
    TRY(configure(queue, kernel, shape, &settings));
    void *arguments[] = {(void *)job};
    const cudaError_t error = cudaLaunchKernelExC(&settings.config, kernel, arguments);
    const isobit_status status = isobit_cuda_status(error, "launch a kernel");
    return error == cudaErrorCooperativeLaunchTooLarge || error == cudaErrorInvalidClusterSize ? ISOBIT_UNSUPPORTED
                                                                                               : status;
}

isobit_status isobit_cuda_fit_clusters(const gpu_queue *queue, const void *kernel, int64_t waves, launch_shape *shape) {
    launch_settings settings;
    TRY(configure(queue, kernel, *shape, &settings));
    int fitting;
    TRY(isobit_cuda_status(cudaOccupancyMaxActiveClusters(&fitting, kernel, &settings.config), "size a launch"));
    shape->blocks = imin(shape->blocks, waves * imax(fitting, 1) * shape->cluster);
    return ISOBIT_OK;
}

isobit_status isobit_cuda_launch_shared(const gpu_queue *queue, gpu_kernel kernel, variant v, int64_t blocks,
                                        const void *job) {
    const void *entry = kernel <= REDUCE_SUMS ? isobit_cuda_norm_kernel(kernel, v)
                        : kernel <= LRN_PASS  ? isobit_cuda_elementwise_kernel(kernel, v)
                                              : isobit_cuda_recurrent_kernel(kernel, v);
    return isobit_cuda_launch(queue, entry, (launch_shape){blocks, queue->threads, 1, .cluster = 1}, job);
}
