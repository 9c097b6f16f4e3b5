// A context: a back end, a device, threads and scratch.
#pragma once

#include "core/backoff.h"
#include "core/status.h"

#include <isobit/context.h>

typedef struct scratch_memory {
    void *memory;
    int64_t bytes;
    bool owned, fixed;
} scratch_memory;

struct isobit_context {
    const struct backend *backend;
    const void *device; // The back end's description of where work runs. It outlives every context.
    const char *name;
    void *queue; // What a GPU's work is queued on.

    int threads;
    isobit_parallel_for parallel_for;
    backoff backoff;

    isobit_allocator allocator;
    scratch_memory scratch;

    // Between isobit_scratch_measure_begin and _end, the public calls plan without running. No back end reads these.
    bool measuring;
    int64_t measured;
};

// Makes a context from `prototype`, which a back end has filled in. The GPU libraries share these structs, and so must
// be of the same version.
EXPORTED isobit_status isobit_private_context_create(const char *version, const isobit_context *prototype,
                                                     const isobit_context_options *options, isobit_context **context);

isobit_status isobit_check_context(const isobit_context *context);
