// The CUDA back end: its contexts, its memory, and what it supports.
#include "cuda/blas.h"
#include "cuda/device.h"
#include "cuda/launch.h"
#include "gpu/routines.h"

#include <inttypes.h>
#include <isobit/cuda.h>
#include <stdlib.h>

static void *allocate(void *user, size_t bytes) {
    const cuda_device *device = user;
    void *memory = NULL;
    bool pushed;
    if (isobit_cuda_enter(device->ordinal, &pushed) != ISOBIT_OK) return NULL;
    const isobit_status status = isobit_cuda_status(cudaMalloc(&memory, bytes), "allocate");
    isobit_cuda_leave(pushed);
    return status == ISOBIT_OK ? memory : NULL;
}

static void release(void *user, void *memory) {
    const cuda_device *device = user;
    bool pushed;
    if (isobit_cuda_enter(device->ordinal, &pushed) != ISOBIT_OK) return;
    (void)cudaFree(memory);
    isobit_cuda_leave(pushed);
}

static isobit_status check_memory(const isobit_context *context, const char *name, const isobit_tensor *tensor,
                                  bool is_output) {
    (void)is_output;
    const int ordinal = device_of(context)->ordinal;
    struct cudaPointerAttributes found;
    bool pushed;
    TRY(isobit_cuda_enter(ordinal, &pushed));
    const cudaError_t error = cudaPointerGetAttributes(&found, (char *)tensor->data + tensor->offset);
    isobit_cuda_leave(pushed);
    TRY(isobit_cuda_status(error, "place a pointer"));
    if (found.type == cudaMemoryTypeManaged) return ISOBIT_OK;
    REQUIRE(found.type == cudaMemoryTypeDevice, "%s is in host memory; expected it on CUDA device %d", name, ordinal);
    REQUIRE(found.device == ordinal, "%s is on CUDA device %d; expected it on device %d", name, found.device, ordinal);
    return ISOBIT_OK;
}

static isobit_status locate(const isobit_context *context, const char *name, void *data, int64_t scratch_bytes,
                            device_location *found) {
    (void)context, (void)name, (void)scratch_bytes;
    *found = (device_location){NULL, (int64_t)(uintptr_t)data};
    return ISOBIT_OK;
}

static isobit_status copy_to_host(cudaStream_t stream, void *to, const void *from, size_t bytes) {
    enum cudaStreamCaptureStatus capture;
    TRY(isobit_cuda_status(cudaStreamIsCapturing(stream, &capture), "ask about the stream"));
    if (capture != cudaStreamCaptureStatusNone) return ISOBIT_OK;
    TRY(isobit_cuda_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream), "copy to the host"));
    return isobit_cuda_status(cudaStreamSynchronize(stream), "wait for the stream");
}

static isobit_status read_back(const isobit_context *context, void *to, device_location from, size_t bytes) {
    const int ordinal = device_of(context)->ordinal;
    bool pushed;
    TRY(isobit_cuda_enter(ordinal, &pushed));
    const isobit_status status = copy_to_host(queue_of(context)->stream, to, (void *)(uintptr_t)from.offset, bytes);
    isobit_cuda_leave(pushed);
    return status;
}

static bool has_part_of_chip(const isobit_context *context) {
    return isobit_cuda_has_fewer_sms(queue_of(context)->stream, device_of(context)->gpu.sm_count);
}

const gpu_driver isobit_cuda_driver = {
    .find_kernel = isobit_cuda_find_kernel,
    .plan_on_chip = isobit_cuda_plan_on_chip,
    .gemm_workspace_bytes = BLAS_WORKSPACE_BYTES,
    .plan_vendor_gemm = isobit_cuda_plan_gemm,
    .plan_persistent = isobit_cuda_plan_persistent,
    .one_block_bytes = 1 << 16,
    .locate = locate,
    .has_part_of_chip = has_part_of_chip,
    .enqueue = isobit_cuda_enqueue,
    .read = read_back,
};

// Without a pool, freeing scratch waits for the GPU.
static bool uses_pool(const isobit_context *context) {
    return context->allocator.allocate == allocate && device_of(context)->scratch_pool;
}

// Scratch that the context kept could still be in use on another stream, or by a captured graph. So unless the caller
// has fixed it, each call borrows its own, in stream order.
static isobit_status borrow(const isobit_context *context, int64_t bytes, void **memory) {
    const isobit_allocator *allocator = &context->allocator;
    const cuda_device *device = device_of(context);
    if (!uses_pool(context)) {
        *memory = allocator->allocate(allocator->user, (size_t)bytes);
    } else {
        bool pushed;
        TRY(isobit_cuda_enter(device->ordinal, &pushed));
        const isobit_status status = isobit_cuda_status(
            cudaMallocFromPoolAsync(memory, (size_t)bytes, device->scratch_pool, queue_of(context)->stream),
            "get scratch");
        isobit_cuda_leave(pushed);
        if (status != ISOBIT_OUT_OF_MEMORY) return status;
        *memory = NULL;
    }
    return *memory ? ISOBIT_OK
                   : FAIL(ISOBIT_OUT_OF_MEMORY, "out of GPU memory for %" PRId64 " bytes of scratch", bytes);
}

static void give_back(const isobit_context *context, void *memory) {
    const isobit_allocator *allocator = &context->allocator;
    const int ordinal = device_of(context)->ordinal;
    bool pushed;
    if (!uses_pool(context)) {
        allocator->release(allocator->user, memory);
    } else if (isobit_cuda_enter(ordinal, &pushed) == ISOBIT_OK) {
        (void)cudaFreeAsync(memory, queue_of(context)->stream);
        isobit_cuda_leave(pushed);
    }
}

static void close_context(const isobit_context *context) {
    isobit_cuda_close_blas(context);
    free(context->queue);
}

static const backend cuda_backend = {"CUDA",
                                     isobit_gpu_routines,
                                     check_memory,
                                     .narrow_tape = true,
                                     .acquire_scratch = borrow,
                                     .release_scratch = give_back,
                                     .close = close_context};

isobit_status isobit_cuda_context_create(const isobit_context_options *options, int ordinal, isobit_context **context) {
    const bool has_target = options && options->size > offsetof(isobit_context_options, target);
    const cuda_device *device;
    TRY(isobit_cuda_find_device(ordinal, has_target ? options->target : NULL, &device));
    const isobit_context prototype = {.backend = &cuda_backend,
                                      .device = device,
                                      .name = device->name,
                                      .queue = calloc(1, sizeof(cuda_queue)),
                                      .allocator = {allocate, release, (void *)device}};
    if (!prototype.queue) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a context");
    const isobit_status status = isobit_private_context_create(ISOBIT_VERSION, &prototype, options, context);
    if (status != ISOBIT_OK) free(prototype.queue);
    return status;
}

isobit_status isobit_cuda_context_set_stream(isobit_context *context, void *stream) {
    REQUIRE(context && context->backend == &cuda_backend, "context is %s; expected one from isobit_cuda_context_create",
            context ? "of another back end" : "NULL");
    queue_of(context)->stream = stream;
    return ISOBIT_OK;
}
