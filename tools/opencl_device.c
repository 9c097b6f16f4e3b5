// OpenCL devices for the isobit command.
#include "opencl_device.h"
#include "command.h"
#include "device.h"

#include <isobit/opencl.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64 };

void insist_on_opencl(cl_int error) {
    if (error != CL_SUCCESS) quit("the OpenCL device failed with error %d", error);
}

// Counts through the GPUs of all platforms, and then their other devices. Returns NULL, or why there is none at that
// index.
static const char *pick(int index, cl_device_id *picked) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    (void)clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count);
    cl_device_id devices[MAX_DEVICES];
    int listed = 0;
    const cl_device_type kinds[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU};
    for (int kind = 0; kind < COUNT_OF(kinds); kind++)
        for (int i = 0; i < imin(platform_count, MAX_PLATFORMS) && listed < MAX_DEVICES; i++) {
            cl_uint count;
            if (clGetDeviceIDs(platforms[i], kinds[kind], MAX_DEVICES - listed, devices + listed, &count)) continue;
            listed = (int)imin(listed + count, MAX_DEVICES);
        }
    if (index >= listed) return platform_count ? "no OpenCL platform has a device" : "no OpenCL platform was found";
    *picked = devices[index];
    return NULL;
}

// NULL if the device has all that the order of arithmetic needs.
static const char *lack_of(cl_device_id id) {
    cl_device_fp_config has = 0;
    (void)clGetDeviceInfo(id, CL_DEVICE_SINGLE_FP_CONFIG, sizeof has, &has, NULL);
    const bool divides = has & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    if (has & CL_FP_DENORM) return divides ? NULL : "exact division";
    return divides ? "subnormals" : "exact division and subnormals";
}

static bool find(device *found) {
    cl_device_id id;
    const char *absence = pick(found->index, &id);
    (void)snprintf(found->name, sizeof found->name, "opencl:%d", found->index);
    char name[256] = "";
    if (!absence) (void)clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof name, name, NULL);
    const char *lack = absence ? NULL : lack_of(id);
    found->inexact = lack;
    (void)snprintf(found->description, sizeof found->description,
                   lack ? "%s, which lacks %s and so has other bits than a CPU" : "%s", absence ? absence : name, lack);
    return !absence;
}

static opencl_session sessions[MAX_DEVICES], *current;

const opencl_session *current_session(void) { return current; }

static isobit_status open_session(int index) {
    cl_int error;
    if (pick(index, &current->device)) quit("the OpenCL device has gone");
    current->context = clCreateContext(NULL, 1, &current->device, NULL, NULL, &error);
    insist_on_opencl(error);
    current->queue = clCreateCommandQueue(current->context, current->device, 0, &error);
    insist_on_opencl(error);
    static isobit_context *keepers[MAX_DEVICES]; // Each fixture has a context of its own. This one keeps their kernels.
    return isobit_opencl_context_create(NULL, current->queue, &keepers[index]);
}

static isobit_status create_context(const device *on, const isobit_context_options *options, isobit_context **context) {
    current = &sessions[on->index];
    if (!current->queue) TRY(open_session(on->index));
    return isobit_opencl_context_create(options, current->queue, context);
}

// The buffers that are live, by which `copy` tells them from host memory.
typedef struct allocation {
    cl_mem buffer;
    struct allocation *older;
} allocation;

static allocation *newest;

static void *allocate(size_t bytes) {
    allocation *made = malloc(sizeof *made);
    cl_mem buffer = made ? clCreateBuffer(current->context, CL_MEM_READ_WRITE, bytes ? bytes : 1, NULL, NULL) : NULL;
    if (!buffer) return free(made), NULL;
    *made = (allocation){buffer, newest};
    newest = made;
    return buffer;
}

// Points at NULL for host memory.
static allocation **link_to(const void *memory) {
    allocation **link = &newest;
    while (*link && (*link)->buffer != memory) link = &(*link)->older;
    return link;
}

static void release(void *memory) {
    allocation **link = link_to(memory), *released = *link;
    *link = released->older;
    insist_on_opencl(clReleaseMemObject(released->buffer));
    free(released);
}

static void copy(void *to, size_t to_offset, const void *from, size_t from_offset, size_t bytes) {
    cl_command_queue queue = current->queue;
    if (bytes == 0) return;
    if (!*link_to(from)) {
        insist_on_opencl(clEnqueueWriteBuffer(queue, to, CL_TRUE, to_offset, bytes, (const char *)from + from_offset, 0,
                                              NULL, NULL));
    } else if (!*link_to(to)) {
        insist_on_opencl(clEnqueueReadBuffer(queue, (cl_mem)from, CL_TRUE, from_offset, bytes, (char *)to + to_offset,
                                             0, NULL, NULL));
    } else {
        insist_on_opencl(clEnqueueCopyBuffer(queue, (cl_mem)from, to, from_offset, to_offset, bytes, 0, NULL, NULL));
    }
}

static void wait_for_device(void) { insist_on_opencl(clFinish(current->queue)); }

const driver opencl_driver = {"opencl", find, create_context, allocate, release, copy, wait_for_device, false};
