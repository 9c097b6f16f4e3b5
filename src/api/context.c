// Creating a context on the CPU.
#include "core/check.h"
#include "cpu/backend.h"

isobit_status isobit_context_create(const isobit_context_options *options, isobit_context **context) {
    isobit_context_options chosen = isobit_context_defaults();
    TRY(isobit_read_options("options", options, &chosen));
    const isobit_context *prototype;
    TRY(isobit_cpu_context(chosen.target, &prototype));
    return isobit_private_context_create(ISOBIT_VERSION, prototype, options, context);
}

const char *isobit_context_name(const isobit_context *context) {
    const isobit_context *named = context;
    return named || isobit_cpu_context(NULL, &named) == ISOBIT_OK ? named->name : "none";
}
