// The places where the command can run an operation: CPU targets and GPUs.
#pragma once

#include <isobit/isobit.h>

typedef struct device {
    const struct driver *driver;
    int index;             // Among its driver's devices.
    char name[32];         // What --device takes: "avx2", "cuda:0", "opencl:0".
    char description[400]; // From a driver that has no device, the reason.
    bool inexact;          // It lacks some of IEEE 754, and so has other bits than a CPU.
} device;

typedef struct driver {
    const char *name;
    // Fills in the name and description of the device at found->index, or returns false.
    bool (*find)(device *found);
    isobit_status (*create_context)(const device *on, const isobit_context_options *options, isobit_context **context);

    // The rest are NULL for the CPU. They act on the device of the latest context, and exit if the device fails.
    void *(*allocate)(size_t bytes); // NULL if that is more than the device allows.
    void (*release)(void *memory);
    // Either side may be on the host. It follows the queued work. Offsets come apart, as memory may be a handle.
    void (*copy)(void *to, size_t to_offset, const void *from, size_t from_offset, size_t bytes);
    void (*wait)(void);

    bool has_tensor_cores; // A recurrent layer's operands are rounded to its precision.
} driver;

extern const driver cuda_driver, opencl_driver;

// NULL past the last.
const driver *driver_at(int index);

// NULL is the target that the library picks by itself. Exits if there is no such device.
device device_named(const char *name);

static inline bool is_cpu(const device *on) { return !on->driver->allocate; }
