// Addresses for OpenCL's buffers.
//
// A cl_mem is a handle, but the rest of the library adds offsets to pointers and compares them. So each buffer gets a
// stretch of addresses of its own, where no process has memory.
#pragma once

#include "opencl/device.h"

typedef struct location {
    cl_mem buffer; // Never a sub-buffer.
    cl_context context;
    int64_t offset, buffer_bytes;
    int64_t watchers;
} location;

// Fails unless the address belongs to a buffer of the device's cl_context. It may lie beyond the buffer's end.
isobit_status isobit_opencl_locate(const opencl_device *device, const char *name, const void *address, location *found);

// Makes buffers for a device, and releases them.
isobit_allocator isobit_opencl_allocator(const opencl_device *device);
