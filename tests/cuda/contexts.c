// Calls from threads and streams that have other CUDA contexts than the usual one.
#include "suites.h"

#include <cuda.h>
#include <isobit/cuda.h>

static void *driver_function(fixture *t, const char *name) {
    void *function = NULL;
#if CUDA_VERSION >= 12050
    (void)cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION, cudaEnableDefault, NULL);
#endif
    if (!function) end_test(t, SKIPPED, "%s needs CUDA 12.5 or later", name);
    return function;
}

#define DRIVER(t, name, ...) \
    EXPECT(t, ((__typeof__(&name))driver_function(t, #name))(__VA_ARGS__) == CUDA_SUCCESS, #name " failed")

// Leaving a context current would mean having chosen, and so created, one on a device that the caller never named.
static void no_current_context(fixture *t, int index) {
    const norm_fixture *n = set_up_training(t, index);
    CUcontext usual, left;
    DRIVER(t, cuCtxGetCurrent, &usual);
    __typeof__(&cuCtxGetCurrent) get_current = driver_function(t, "cuCtxGetCurrent");
    __typeof__(&cuCtxSetCurrent) set_current = driver_function(t, "cuCtxSetCurrent");
    set_current(NULL);
    train(n);
    get_current(&left);
    set_current(usual);
    EXPECT(t, !left, "the call left a context current");
    verify_norm(n);
}

#if CUDA_VERSION >= 12050
// It has the fewest SMs that the GPU allows, and lasts as long as the process.
static cudaStream_t green_stream(fixture *t) {
    static CUstream stream;
    if (stream) return stream;
    CUdevResource all, few;
    CUdevResourceDesc description;
    CUgreenCtx green;
    unsigned groups = 1;
    DRIVER(t, cuDeviceGetDevResource, t->device->index, &all, CU_DEV_RESOURCE_TYPE_SM);
    DRIVER(t, cuDevSmResourceSplitByCount, &few, &groups, &all, NULL, 0, 1);
    DRIVER(t, cuDevResourceGenerateDesc, &description, &few, 1);
    DRIVER(t, cuGreenCtxCreate, &green, description, t->device->index, CU_GREEN_CTX_DEFAULT_STREAM);
    DRIVER(t, cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
    return stream;
}
#else
static cudaStream_t green_stream(fixture *t) { end_test(t, SKIPPED, "green contexts need CUDA 12.5 or later"); }
#endif

static void run_on_few_sms(fixture *t, bool captured, void (*calls)(const void *), const void *work, array *result) {
    cudaStream_t stream = green_stream(t);
    expect_success(t, cudaDeviceSynchronize());
    CALL(t, isobit_cuda_context_set_stream(t->context, stream));
    captured ? run_as_graph_on(t, stream, calls, work, result) : calls(work);
    expect_success(t, cudaStreamSynchronize(stream));
}

// The whole GPU would take these in clusters of sixteen blocks.
static void green_norm(fixture *t, int index) {
    const norm_config configs[] = {{LAYER, .shape = SHAPE(3, 65536)},
                                   {GROUP, .shape = SHAPE(1, 4, 50000), .groups = 1}};
    norm_config c = configs[index % 2];
    c.weight = c.backward = true;
    const norm_fixture *n = set_up_norm(t, c);
    run_on_few_sms(t, index / 2, train, n, n->y);
    verify_norm(n);
}

static void green_network(fixture *t, int index) {
    const network_fixture *n = set_up_each_scope(t, 1 + index % 2);
    run_on_few_sms(t, index / 2, train_network, n, n->out[SEQUENCE]);
    verify_network(n);
}

const test_case cuda_context_cases[] = {
    {"call from a thread without a device", no_current_context, 1, false},
    {"call norm on a few SMs", green_norm, 4, false},
    {"recurrent call on a few SMs", green_network, 4, false},
    {0},
};
