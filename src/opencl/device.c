#include "opencl/device.h"

#include <stdio.h>
#include <stdlib.h>

enum { FEWEST_THREADS = 32, SHARED_BYTES_PER_THREAD = 128 };

isobit_status isobit_opencl_status(cl_int error, const char *action) {
    if (error == CL_SUCCESS) return ISOBIT_OK;
    if (error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_HOST_MEMORY)
        return FAIL(ISOBIT_OUT_OF_MEMORY, "OpenCL could not %s: out of %s memory", action,
                    error == CL_OUT_OF_HOST_MEMORY ? "host" : "device");
    return FAIL(ISOBIT_DEVICE_ERROR, "OpenCL could not %s: error %d", action, error);
}

#define ASK_QUEUE(what, answer)                                                                                   \
    TRY(isobit_opencl_status(clGetCommandQueueInfo(queue, what, sizeof(answer), &(answer), NULL), "describe the " \
                                                                                                  "queue"))

#define ASK_DEVICE(what, answer)                                                                                 \
    TRY(isobit_opencl_status(clGetDeviceInfo(device->id, what, sizeof(answer), &(answer), NULL), "describe the " \
                                                                                                 "device"))

isobit_status isobit_opencl_place_queue(cl_command_queue queue, opencl_device *device) {
    REQUIRE(queue, "queue is NULL; expected an OpenCL command queue");
    cl_command_queue_properties properties;
    ASK_QUEUE(CL_QUEUE_PROPERTIES, properties);
    REQUIRE(!(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE), "queue runs out of order; expected it in order");
    ASK_QUEUE(CL_QUEUE_CONTEXT, device->context); // NOLINT(bugprone-sizeof-expression): handles are pointers.
    ASK_QUEUE(CL_QUEUE_DEVICE, device->id);       // NOLINT(bugprone-sizeof-expression)
    return ISOBIT_OK;
}

// A job has the same bytes on the host and on the device.
static isobit_status check_layout(const opencl_device *device) {
    cl_uint address_bits;
    cl_bool little_endian;
    ASK_DEVICE(CL_DEVICE_ADDRESS_BITS, address_bits);
    ASK_DEVICE(CL_DEVICE_ENDIAN_LITTLE, little_endian);
    if (address_bits == 64 && little_endian) return ISOBIT_OK;
    return FAIL(ISOBIT_UNSUPPORTED, "%s is %s-endian with %u-bit addresses; expected little-endian with 64-bit ones",
                device->name, little_endian ? "little" : "big", address_bits);
}

static isobit_status read_limits(opencl_device *device) {
    cl_uint sm_count;
    size_t group_size, extents[16];
    cl_ulong local_bytes;
    cl_device_fp_config arithmetic;
    cl_device_type kind;
    ASK_DEVICE(CL_DEVICE_TYPE, kind);
    ASK_DEVICE(CL_DEVICE_MAX_COMPUTE_UNITS, sm_count);
    ASK_DEVICE(CL_DEVICE_MAX_WORK_GROUP_SIZE, group_size);
    ASK_DEVICE(CL_DEVICE_MAX_WORK_ITEM_SIZES, extents);
    ASK_DEVICE(CL_DEVICE_GLOBAL_MEM_SIZE, device->memory_bytes);
    ASK_DEVICE(CL_DEVICE_LOCAL_MEM_SIZE, local_bytes);
    ASK_DEVICE(CL_DEVICE_SINGLE_FP_CONFIG, arithmetic);
    device->is_cpu = kind & CL_DEVICE_TYPE_CPU;
    device->gpu.sm_count = (int)sm_count;
    device->exact_division = arithmetic & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;

    const int64_t most = imin((int64_t)group_size, (int64_t)extents[0]);
    for (device->gpu.threads = MAX_BLOCK_THREADS; device->gpu.threads >= FEWEST_THREADS; device->gpu.threads /= 2)
        if (device->gpu.threads <= most && device->gpu.threads * SHARED_BYTES_PER_THREAD <= (int64_t)local_bytes)
            return ISOBIT_OK;
    return FAIL(ISOBIT_UNSUPPORTED, "%s has work-groups of %d, with %d bytes of local memory; expected %d with %d",
                device->name, (int)most, (int)local_bytes, FEWEST_THREADS, FEWEST_THREADS * SHARED_BYTES_PER_THREAD);
}

static isobit_status apply_target(const char *target, opencl_device *device) {
    const char *asked_by = target ? "options.target" : "ISOBIT_OPENCL_TARGET";
    const char *name = target ? target : isobit_private_environment(asked_by);
    if (!name || !*name) return ISOBIT_OK;
    for (int threads = device->gpu.threads; threads >= FEWEST_THREADS; threads /= 2) {
        char candidate[16];
        (void)snprintf(candidate, sizeof candidate, "group%d", threads);
        if (strcmp(name, candidate) != 0) continue;
        device->gpu.threads = threads;
        return ISOBIT_OK;
    }
    return FAIL(ISOBIT_UNSUPPORTED, "%s is \"%.40s\"; expected a target that this device runs: group%d to group%d",
                asked_by, name, FEWEST_THREADS, device->gpu.threads);
}

typedef struct known_device {
    opencl_device device;
    kernel_cache cache;
    struct known_device *older;
} known_device;

// A network outlives the context that made it, and knows its device by this address. Returns NULL if out of memory.
static const opencl_device *remember(const opencl_device *device) {
    static os_mutex lock = UNLOCKED_MUTEX;
    static known_device *newest;
    os_lock(&lock);
    known_device *known = newest;
    while (known && memcmp(&known->device, device, offsetof(opencl_device, cache)) != 0) known = known->older;
    if (!known && (known = malloc(sizeof *known))) {
        *known = (known_device){.cache = {UNLOCKED_MUTEX, 0, NULL}, .older = newest};
        memcpy(&known->device, device, sizeof *device);
        known->device.cache = &known->cache;
        newest = known;
    }
    os_unlock(&lock);
    return known ? &known->device : NULL;
}

static isobit_status describe(cl_command_queue queue, const char *target, opencl_device *device) {
    device->gpu.driver = &isobit_opencl_driver;
    TRY(isobit_opencl_place_queue(queue, device));
    ASK_DEVICE(CL_DEVICE_NAME, device->name);
    TRY(check_layout(device));
    TRY(read_limits(device));
    return apply_target(target, device);
}

isobit_status isobit_opencl_find_device(cl_command_queue queue, const char *target, const opencl_device **device) {
    opencl_device described;
    memset(&described, 0, sizeof described); // Its bytes are compared.
    TRY(describe(queue, target, &described));
    *device = remember(&described);
    return *device ? ISOBIT_OK : FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a context");
}
