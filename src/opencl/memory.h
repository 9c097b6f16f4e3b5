// OpenCL's memory. A tensor's `data`, scratch, and what an allocator returns are each a cl_mem: a buffer or a
// sub-buffer.
#pragma once

#include "opencl/device.h"

// Members of the back end, and of its gpu_driver. The location of a sub-buffer is in its parent, since a kernel may not
// be given both.
isobit_status isobit_opencl_check_memory(const isobit_context *context, const char *name, const isobit_tensor *tensor,
                                         bool is_output);
device_location isobit_opencl_location_of(void *data);
isobit_status isobit_opencl_locate(const isobit_context *context, const char *name, void *data, int64_t scratch_bytes,
                                   device_location *found);

// Makes buffers for a device, and releases them.
isobit_allocator isobit_opencl_allocator(const opencl_device *device);
