#include "cuda/contexts.h"

#include <cuda.h>
#include <cudaTypedefs.h>

#define HAS_GREEN_CONTEXTS (CUDA_VERSION >= 12050)

// Found at run time, so that the library loads without a driver.
static struct {
    PFN_cuDeviceGet_v2000 get_device;
    PFN_cuDevicePrimaryCtxRetain_v7000 retain_primary;
    PFN_cuCtxGetCurrent_v4000 current_context;
    PFN_cuCtxGetDevice_v2000 current_device;
    PFN_cuCtxPushCurrent_v4000 push;
    PFN_cuCtxPopCurrent_v4000 pop;
#if HAS_GREEN_CONTEXTS
    PFN_cuStreamGetCtx_v9020 context_of_stream;
    PFN_cuCtxGetDevResource_v12040 resource_of; // NULL under an older driver.
#endif
} driver;

static struct {
    CUdevice handle;
    CUcontext primary;
} devices[MAX_DEVICES];

static bool find(const char *name, unsigned version, void *function) {
#if HAS_GREEN_CONTEXTS
    return !cudaGetDriverEntryPointByVersion(name, function, version, cudaEnableDefault, NULL) && *(void **)function;
#else
    (void)version;
    return !cudaGetDriverEntryPoint(name, function, cudaEnableDefault, NULL) && *(void **)function;
#endif
}

static bool find_functions(void) {
    enum { OLDEST = 12000 };
#if HAS_GREEN_CONTEXTS
    if (find("cuStreamGetCtx", OLDEST, &driver.context_of_stream))
        find("cuCtxGetDevResource", CUDA_VERSION, &driver.resource_of);
#endif
    return find("cuDeviceGet", OLDEST, &driver.get_device) &&
           find("cuDevicePrimaryCtxRetain", OLDEST, &driver.retain_primary) &&
           find("cuCtxGetCurrent", OLDEST, &driver.current_context) &&
           find("cuCtxGetDevice", OLDEST, &driver.current_device) && find("cuCtxPushCurrent", OLDEST, &driver.push) &&
           find("cuCtxPopCurrent", OLDEST, &driver.pop);
}

static isobit_status driver_status(CUresult error, const char *action) {
    return error ? FAIL(ISOBIT_DEVICE_ERROR, "the NVIDIA driver could not %s: error %d", action, error) : ISOBIT_OK;
}

isobit_status isobit_cuda_open_device(int ordinal) {
    if (!driver.pop && !find_functions())
        return FAIL(ISOBIT_DEVICE_ERROR, "the NVIDIA driver lacks the functions of CUDA 12");
    TRY(driver_status(driver.get_device(&devices[ordinal].handle, ordinal), "find the device"));
    return driver_status(driver.retain_primary(&devices[ordinal].primary, devices[ordinal].handle), "open the device");
}

// Asking for the device of no context fails, and NVIDIA's tools report every call that fails.
isobit_status isobit_cuda_enter(int ordinal, bool *pushed) {
    CUcontext context;
    CUdevice current;
    *pushed = driver.current_context(&context) || !context || driver.current_device(&current) ||
              current != devices[ordinal].handle;
    return *pushed ? driver_status(driver.push(devices[ordinal].primary), "select the device") : ISOBIT_OK;
}

void isobit_cuda_leave(bool pushed) {
    CUcontext popped;
    if (pushed) (void)driver.pop(&popped);
}

bool isobit_cuda_has_fewer_sms(cudaStream_t stream, int sm_count) {
#if HAS_GREEN_CONTEXTS
    CUcontext context;
    CUdevResource sms;
    return driver.resource_of && !driver.context_of_stream(stream, &context) &&
           !driver.resource_of(context, &sms, CU_DEV_RESOURCE_TYPE_SM) && (int)sms.sm.smCount < sm_count;
#else
    return (void)stream, (void)sm_count, false;
#endif
}
