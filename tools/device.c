#include "device.h"
#include "command.h"

#include <stdio.h>

static bool find_target(device *found) {
    const char *name = isobit_target_name(found->index);
    if (!name) return false;
    (void)snprintf(found->name, sizeof found->name, "%s", name);
    (void)snprintf(found->description, sizeof found->description, "CPU target%s",
                   strcmp(name, isobit_context_name(NULL)) == 0 ? ", the default" : "");
    return true;
}

static isobit_status create_on_target(const device *on, const isobit_context_options *options,
                                      isobit_context **context) {
    isobit_context_options targeted = *options;
    targeted.target = on->name;
    return isobit_context_create(&targeted, context);
}

static const driver cpu_driver = {.name = "cpu", .find = find_target, .create_context = create_on_target};

const driver *driver_at(int index) {
    static const driver *const drivers[] = {
        &cpu_driver,
#ifdef WITH_CUDA
        &cuda_driver,
#endif
#ifdef WITH_OPENCL
        &opencl_driver,
#endif
    };
    return index < COUNT_OF(drivers) ? drivers[index] : NULL;
}

// Finds the device at that place among those of all drivers. The first is the best CPU target.
static bool device_at(int index, device *found) {
    for (int which = 0; driver_at(which); which++)
        for (*found = (device){.driver = driver_at(which)}; found->driver->find(found); found->index++)
            if (index-- == 0) return true;
    return false;
}

device device_named(const char *name) {
    isobit_context *context = NULL;
    if (!name && isobit_context_create(NULL, &context) != ISOBIT_OK) quit("%s", isobit_last_error());
    isobit_context_destroy(context);
    if (!name) name = isobit_context_name(NULL);

    device found;
    for (int index = 0; device_at(index, &found); index++)
        if (strcmp(found.name, name) == 0) return found;
    quit("there is no device named \"%s\" here; `isobit info` lists those that there are", name);
}
