// An OpenCL device within a cl_context, and how OpenCL's errors become statuses.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120

#include "core/os.h"
#include "core/os/mutex.h"
#include "gpu/driver.h"

#include <CL/cl.h>

// The kernels that have been built for a device. All its contexts share them, and the last one releases them.
typedef struct kernel_cache {
    os_mutex lock; // A kernel's arguments are part of it, so this is held through a launch too.
    int contexts;
    struct built_kernel *newest;
} kernel_cache;

// This retains nothing. Each context keeps the handles alive through its queue.
typedef struct opencl_device {
    gpu_device gpu;
    cl_context context;
    cl_device_id id;
    cl_ulong memory_bytes;
    bool exact_division, is_cpu;
    char name[256];
    kernel_cache *cache;
} opencl_device;

extern const gpu_driver isobit_opencl_driver;

static inline const opencl_device *device_of(const isobit_context *context) { return context->device; }

// `action` completes "could not ...".
isobit_status isobit_opencl_status(cl_int error, const char *action);

// Refuses a queue that cannot serve, and otherwise fills in the handles of its device.
isobit_status isobit_opencl_place_queue(cl_command_queue queue, opencl_device *device);

// The description, which lasts as long as the process. `target` is as in isobit_opencl_context_create.
isobit_status isobit_opencl_find_device(cl_command_queue queue, const char *target, const opencl_device **device);
