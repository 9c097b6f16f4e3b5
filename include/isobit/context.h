// Contexts: where work runs, and the scratch memory that it runs in.
//
// A context serves one thread at a time. Every operation also takes NULL, which means the calling thread alone, the
// default CPU target, and no memory kept between calls.
#ifndef ISOBIT_CONTEXT_H
#define ISOBIT_CONTEXT_H

#include <isobit/status.h>
#include <stddef.h>
#include <string.h>

typedef struct isobit_context isobit_context;

// Provides scratch and packed weights, in the memory of the context's device. Any alignment will do.
typedef struct isobit_allocator {
    void *(*allocate)(void *user, size_t bytes); // Returns NULL on failure.
    void (*release)(void *user, void *memory);
    void *user;
} isobit_allocator;

typedef void (*isobit_task)(void *work, int index);

// Calls task(work, i) once for each i in [0, count), and returns when all have returned. Tasks never wait for each
// other, so they may run in any order, on any threads, or one after another.
typedef struct isobit_parallel_for {
    void (*run)(void *user, int count, isobit_task task, void *work);
    void *user;
} isobit_parallel_for;

typedef struct isobit_context_options {
    size_t size;
    int threads;                      // The most tasks that work is cut into. 0: see isobit_context_set_threads.
    const char *target;               // A name from isobit_target_name. NULL: $ISOBIT_TARGET, or else the best.
    isobit_parallel_for parallel_for; // Replaces OpenMP.
    isobit_allocator allocator;       // Provides scratch and packed weights. The small handles come from malloc.
} isobit_context_options;

static inline isobit_context_options isobit_context_defaults(void) {
    isobit_context_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.threads = 1;
    return options;
}

// Creates a context on the CPU. NULL options are the defaults.
ISOBIT_API isobit_status isobit_context_create(const isobit_context_options *options, isobit_context **context);
ISOBIT_API void isobit_context_destroy(isobit_context *context);

// 0 asks for OpenMP's default, but no more than isobit_usable_threads. While threads lose time, as on a busy machine,
// calls use fewer of them. OpenMP's runtime ends the process if it cannot start a thread.
ISOBIT_API isobit_status isobit_context_set_threads(isobit_context *context, int threads);
ISOBIT_API int isobit_context_threads(const isobit_context *context);

// How many threads this process can keep busy: its processors, within its cgroup's CPU quota. It is 1 in a forked
// child, where a pool that the parent started has lost its threads.
ISOBIT_API int isobit_usable_threads(void);

// The CPU target's name ("avx2"), or the GPU's.
ISOBIT_API const char *isobit_context_name(const isobit_context *context);

// The CPU targets that this processor can run, best first. NULL past the last.
ISOBIT_API const char *isobit_target_name(int index);

// Between these two, calls on the context check their arguments and note their need for scratch, but do not run, and
// their tensors' pointers may be NULL. The end gives the largest need in bytes. On one thread, a network's run
// needs no more for fewer steps or a smaller batch. Of any other call, measure each shape.
ISOBIT_API isobit_status isobit_scratch_measure_begin(isobit_context *context);
ISOBIT_API isobit_status isobit_scratch_measure_end(isobit_context *context, size_t *bytes);

// Scratch normally grows on demand. This fixes it: from now on a call that needs more fails instead of allocating.
// `memory` stays the caller's; with NULL the context allocates the bytes now.
ISOBIT_API isobit_status isobit_scratch_fix(isobit_context *context, void *memory, size_t bytes);

// Releases the scratch if it has grown to more than `bytes`. The next call allocates anew. Fixed scratch stays.
ISOBIT_API isobit_status isobit_scratch_trim(isobit_context *context, size_t bytes);

#endif
