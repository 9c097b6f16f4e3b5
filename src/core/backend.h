// The seam between the interface and the code that computes: a context, and the table of functions behind it.
#pragma once

#include "core/arena.h"
#include "core/backoff.h"
#include "core/status.h"

#include <isobit/context.h>
#include <isobit/tensor.h>

// Each operation has a canonical problem, in the header of its name. Problems have passed every check.
typedef enum operation {
    OPERATION_NORM,
    OPERATION_NORM_MERGE,
    OPERATION_LRN,
    OPERATION_CONVERT,
    OPERATION_BF16,
    OPERATION_PACK,
    OPERATION_LAYER,
    OPERATION_LAYER_BACKWARD,
    OPERATION_COUNT,
} operation;

typedef struct routine {
    // Finds the scratch that `run` needs, and any reason to refuse. NULL if there is never either.
    isobit_status (*scratch)(const isobit_context *context, const void *problem, int64_t *bytes);
    isobit_status (*run)(const isobit_context *context, const void *problem, char *scratch);
} routine;

struct layer_spec;

typedef struct backend {
    const char *name;
    // Refuses a tensor that the device cannot read, or write if it is an output. NULL if there is no telling.
    isobit_status (*check_memory)(const isobit_context *context, const char *name, const isobit_tensor *tensor,
                                  bool is_output);
    // Maps all the addresses of one byte to the same one, so that overlaps show. NULL if a byte has only one.
    void *(*canonical_address)(const void *address);
    // The bytes that one direction of a recurrent layer takes, once packed.
    int64_t (*packed_size)(const isobit_context *context, const struct layer_spec *spec);
    bool has_linear_layers;
    // A stack in one direction goes through time in chunks of about this many rows, so that what one layer hands to the
    // next stays small.
    int chunk_rows;
    const routine *routines[OPERATION_COUNT];
    // Scratch for one call, unless the caller has fixed it. NULL if a context keeps its scratch from call to call.
    isobit_status (*borrow)(const isobit_context *context, int64_t bytes, void **memory);
    void (*give_back)(const isobit_context *context, void *memory);
    // Lets go of what a context holds of the device. NULL if it holds nothing.
    void (*close)(const isobit_context *context);
} backend;

typedef struct scratch_memory {
    void *memory;
    int64_t bytes;
    bool owned, fixed;
} scratch_memory;

struct isobit_context {
    const backend *backend;
    const void *device; // The back end's description of where work runs. It outlives every context.
    const char *name;
    void *queue; // What a GPU's work is queued on.

    int threads;
    isobit_parallel_for parallel_for;
    backoff backoff;

    isobit_allocator allocator;
    scratch_memory scratch;
    bool transient; // Stands in for NULL during one call, and keeps no memory.
    bool measuring;
    int64_t measured;
    unsigned calls; // Lets a back end alternate the order in which it reads weights, to find some still in cache.
};

// Makes a context from `model`, which its back end has filled in. Exported for the GPU libraries; not public.
// They share these structs, and so must be of the same version.
ISOBIT_API isobit_status isobit_private_context_create(const char *version, const isobit_context *model,
                                                       const isobit_context_options *options, isobit_context **context);
