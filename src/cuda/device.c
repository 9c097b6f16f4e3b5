#include "cuda/device.h"
#include "core/os.h"
#include "core/os/mutex.h"
#include "cuda/norm_groups.h"

enum { OLDEST_GENERATION = 8, HOPPER_GENERATION = 9 };

isobit_status isobit_cuda_status(cudaError_t error, const char *action) {
    if (error == cudaSuccess) return ISOBIT_OK;
    (void)cudaGetLastError(); // Clears the error, which is reported here.
    return FAIL(error == cudaErrorMemoryAllocation ? ISOBIT_OUT_OF_MEMORY : ISOBIT_DEVICE_ERROR,
                "CUDA could not %s: %s", action, cudaGetErrorString(error));
}

static isobit_status check_ordinal(int ordinal) {
    int driver = 0, count = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return FAIL(ISOBIT_DEVICE_ERROR, "no NVIDIA driver was found; expected one for CUDA %d or later",
                    CUDART_VERSION / 1000);
    TRY(isobit_cuda_status(cudaGetDeviceCount(&count), "list the devices"));
    count = (int)imin(count, MAX_DEVICES);
    REQUIRE(ordinal >= 0 && ordinal < count, "device is %d; expected 0 to %d", ordinal, count - 1);
    return ISOBIT_OK;
}

// The device's default pool gives its memory back at every synchronisation. This one keeps some for the next call.
static isobit_status create_scratch_pool(int ordinal, cudaMemPool_t *pool) {
    const struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                                .location = {cudaMemLocationTypeDevice, ordinal}};
    uint64_t kept_bytes = 512 << 20;
    // A first call may come while a graph is being captured, when only the relaxed mode allows this.
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    cudaError_t error = cudaMemPoolCreate(pool, &properties);
    if (!error) error = cudaMemPoolSetAttribute(*pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    return isobit_cuda_status(error, "create a memory pool");
}

// A whole H100 takes MAX_CLUSTER_BLOCKS, but a MIG slice may not. This asks about blocks that each fill an SM.
static isobit_status find_max_cluster(const void *kernel, cuda_device *device) {
    const cudaLaunchConfig_t config = {.gridDim = {MAX_CLUSTER_BLOCKS, 1, 1}, .blockDim = {MAX_GROUP_THREADS, 1, 1}};
    int most = 1;
    cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, true);
    if (!error) error = cudaOccupancyMaxPotentialClusterSize(&most, kernel, &config);
    while (2 * device->max_cluster <= imin(most, MAX_CLUSTER_BLOCKS)) device->max_cluster *= 2;
    return isobit_cuda_status(error, "tell the size of a cluster");
}

// A cluster lies within one GPC, and GPCs differ in size, so only the runtime knows how many clusters fit.
static isobit_status count_clusters(const void *kernel, cuda_device *device) {
    cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, device->shared_bytes);
    for (unsigned size = 2; size <= (unsigned)device->max_cluster && !error; size++) {
        cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension, .val.clusterDim = {size, 1, 1}};
        const cudaLaunchConfig_t config = {
            {size, 1, 1}, {MAX_BLOCK_THREADS, 1, 1}, (size_t)device->shared_bytes, NULL, &cluster, 1};
        error = cudaOccupancyMaxActiveClusters(&device->clusters[size], kernel, &config);
    }
    return isobit_cuda_status(error, "count clusters");
}

typedef struct device_targets {
    bool described;
    cuda_device best, sm_80, general;
} device_targets;

// For the current device.
static isobit_status describe_targets(const struct cudaDeviceProp *properties, cuda_device device,
                                      device_targets *targets) {
    struct cudaFuncAttributes code;
    const void *kernel = isobit_cuda_backward_groups_kernel((variant){ISOBIT_BF16, .vectorised = true});
    TRY(isobit_cuda_status(cudaFuncGetAttributes(&code, kernel), "load the kernels"));
    device.shared_bytes = (int)(properties->sharedMemPerBlockOptin - code.sharedSizeBytes);
    targets->general = device;
    device.persistent = true;
    targets->sm_80 = targets->best = device;
    // What counts is the code that this GPU gets, which may have been compiled for an older one.
    targets->best.hopper = code.ptxVersion >= 10 * HOPPER_GENERATION;
    if (targets->best.hopper) TRY(find_max_cluster(kernel, &targets->best));
    TRY(count_clusters(kernel, &targets->best));
    if (properties->memoryPoolsSupported) TRY(create_scratch_pool(device.ordinal, &targets->best.scratch_pool));
    targets->general.scratch_pool = targets->sm_80.scratch_pool = targets->best.scratch_pool;
    targets->described = true;
    return ISOBIT_OK;
}

static isobit_status describe(int ordinal, device_targets *targets) {
    struct cudaDeviceProp properties;
    TRY(isobit_cuda_status(cudaGetDeviceProperties(&properties, ordinal), "describe the device"));
    if (properties.major < OLDEST_GENERATION)
        return FAIL(ISOBIT_UNSUPPORTED, "device %d (%.80s) has compute capability %d.%d; expected %d.0 or more",
                    ordinal, properties.name, properties.major, properties.minor, OLDEST_GENERATION);

    cuda_device device = {
        {&isobit_cuda_driver, properties.multiProcessorCount, MAX_BLOCK_THREADS}, ordinal, .max_cluster = 1};
    memcpy(device.name, properties.name, sizeof device.name);
    TRY(isobit_cuda_open_device(ordinal));
    bool pushed;
    TRY(isobit_cuda_enter(ordinal, &pushed));
    const isobit_status status = describe_targets(&properties, device, targets);
    isobit_cuda_leave(pushed);
    return status;
}

isobit_status isobit_cuda_find_device(int ordinal, const char *target, const cuda_device **device) {
    static os_mutex lock = UNLOCKED_MUTEX;
    static device_targets known[MAX_DEVICES];
    TRY(check_ordinal(ordinal));
    device_targets *targets = &known[ordinal];
    os_lock(&lock);
    const isobit_status status = targets->described ? ISOBIT_OK : describe(ordinal, targets);
    os_unlock(&lock);
    TRY(status);

    const char *asked_by = target ? "options.target" : "ISOBIT_CUDA_TARGET";
    const char *name = target ? target : isobit_private_environment(asked_by);
    const bool best = !name || !*name || (targets->best.hopper && strcmp(name, "sm_90") == 0);
    *device = best                           ? &targets->best
              : strcmp(name, "sm_80") == 0   ? &targets->sm_80
              : strcmp(name, "general") == 0 ? &targets->general
                                             : NULL;
    if (*device) return ISOBIT_OK;
    return FAIL(ISOBIT_UNSUPPORTED, "%s is \"%.40s\"; expected a target that this GPU runs: %ssm_80, general", asked_by,
                name, targets->best.hopper ? "sm_90, " : "");
}
