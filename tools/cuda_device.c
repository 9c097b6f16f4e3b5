// CUDA devices for the isobit command.
#include "command.h"
#include "device.h"

#include <cuda_runtime_api.h>
#include <isobit/cuda.h>
#include <stdio.h>

static void insist(cudaError_t error) {
    if (error != cudaSuccess) quit("the CUDA device failed: %s", cudaGetErrorString(error));
}

static bool find(device *found) {
    isobit_context *context = NULL;
    const bool exists = isobit_cuda_context_create(NULL, found->index, &context) == ISOBIT_OK;
    (void)snprintf(found->name, sizeof found->name, "cuda:%d", found->index);
    (void)snprintf(found->description, sizeof found->description, "%s",
                   exists ? isobit_context_name(context) : isobit_last_error());
    isobit_context_destroy(context);
    return exists;
}

static isobit_status create_context(const device *on, const isobit_context_options *options, isobit_context **context) {
    insist(cudaSetDevice(on->index));
    return isobit_cuda_context_create(options, on->index, context);
}

static void *allocate(size_t bytes) {
    void *memory;
    insist(cudaMalloc(&memory, bytes));
    return memory;
}

static void release(void *memory) { insist(cudaFree(memory)); }

static void copy(void *to, size_t to_offset, const void *from, size_t from_offset, size_t bytes) {
    insist(cudaMemcpy((char *)to + to_offset, (const char *)from + from_offset, bytes, cudaMemcpyDefault));
}

static void wait_for_device(void) { insist(cudaDeviceSynchronize()); }

const driver cuda_driver = {"cuda", find, create_context, allocate, release, copy, wait_for_device, true};
