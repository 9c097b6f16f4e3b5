// Addresses for OpenCL's buffers.
//
// A cl_mem is a handle, but the rest of the library adds offsets to pointers and compares them. So each buffer gets a
// stretch of addresses of its own, where no process has memory. So does each sub-buffer, since an address must tell
// which bounds and flags apply to it.
#pragma once

#include "opencl/device.h"

// What an address stands for.
typedef struct location {
    cl_context context;
    cl_mem buffer;  // What a kernel is given: the parent, in the case of a sub-buffer.
    int64_t offset; // In `buffer`.
    range bounds;   // The bytes of `buffer` that the address may reach.
    cl_mem_flags flags;
} location;

// Fails unless the address belongs to a buffer of the device's cl_context. It may lie beyond the buffer's end.
isobit_status isobit_opencl_locate(const opencl_device *device, const char *name, const void *address, location *found);

// The address of the same byte in the parent, if it is a sub-buffer's. Otherwise the address itself.
void *isobit_opencl_canonical_address(const void *address);

// Makes buffers for a device, and releases them.
isobit_allocator isobit_opencl_allocator(const opencl_device *device);
