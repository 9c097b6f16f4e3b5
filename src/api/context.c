#include "core/context.h"
#include "core/check.h"
#include "core/os.h"
#include "cpu/backend.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_THREADS = 1024 };

static isobit_status check_context(const isobit_context *context) {
    REQUIRE(context, "context is NULL; expected one from isobit_context_create");
    return ISOBIT_OK;
}

isobit_status isobit_private_context_create(const char *version, const isobit_context *model,
                                            const isobit_context_options *options, isobit_context **context) {
    if (strcmp(version, ISOBIT_VERSION) != 0)
        return FAIL(ISOBIT_UNSUPPORTED, "the GPU library is version %.20s; expected libisobit's " ISOBIT_VERSION,
                    version);
    REQUIRE(context, "context is NULL; expected somewhere to put the new context");
    isobit_context_options chosen = isobit_context_defaults();
    TRY(isobit_read_options("options", options, &chosen));
    REQUIRE(!chosen.allocator.allocate == !chosen.allocator.release,
            "options.allocator has only one of allocate and release; expected both or neither");

    isobit_context made = *model;
    made.parallel_for = chosen.parallel_for;
    if (chosen.allocator.allocate) made.allocator = chosen.allocator;
    TRY(isobit_context_set_threads(&made, chosen.threads));

    isobit_context *kept = malloc(sizeof made);
    if (!kept) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a context");
    *kept = made;
    *context = kept;
    return ISOBIT_OK;
}

isobit_status isobit_context_create(const isobit_context_options *options, isobit_context **context) {
    isobit_context_options chosen = isobit_context_defaults();
    TRY(isobit_read_options("options", options, &chosen));
    isobit_context model;
    TRY(isobit_cpu_context(chosen.target, &model));
    return isobit_private_context_create(ISOBIT_VERSION, &model, options, context);
}

isobit_status isobit_resolve_context(isobit_context **context, isobit_context *stand_in) {
    if (*context) return ISOBIT_OK;
    TRY(isobit_cpu_context(NULL, stand_in));
    stand_in->transient = true;
    *context = stand_in;
    return ISOBIT_OK;
}

static void replace_scratch(isobit_context *context, scratch_memory scratch) {
    if (context->scratch.owned) context->allocator.release(context->allocator.user, context->scratch.memory);
    context->scratch = scratch;
}

void isobit_context_destroy(isobit_context *context) {
    if (!context) return;
    replace_scratch(context, (scratch_memory){0});
    if (context->backend->close) context->backend->close(context);
    free(context);
}

isobit_status isobit_context_set_threads(isobit_context *context, int threads) {
    TRY(check_context(context));
    REQUIRE(threads >= 0 && threads <= MAX_THREADS, "threads is %d; expected 0 to %d", threads, MAX_THREADS);
    REQUIRE(threads || !context->parallel_for.run, "threads is 0; expected a count to go with the parallel-for");
    context->threads = threads ? threads : (int)imin(isobit_os_default_threads(), MAX_THREADS);
    return ISOBIT_OK;
}

int isobit_context_threads(const isobit_context *context) { return context ? context->threads : 1; }

const char *isobit_context_name(const isobit_context *context) {
    if (context) return context->name;
    isobit_context stand_in;
    return isobit_cpu_context(NULL, &stand_in) == ISOBIT_OK ? stand_in.name : "none";
}

isobit_status isobit_report_size(const char *purpose, int64_t size, size_t *bytes) {
    REQUIRE(bytes, "bytes is NULL; expected somewhere to put the size");
    if (size >= MAX_SIZE || (uint64_t)size > SIZE_MAX / 2)
        return FAIL(ISOBIT_OUT_OF_MEMORY, "the size of the %s overflows", purpose);
    *bytes = (size_t)size;
    return ISOBIT_OK;
}

isobit_status isobit_allocate(const isobit_allocator *allocator, const char *purpose, int64_t bytes, void **memory) {
    size_t size;
    TRY(isobit_report_size(purpose, bytes, &size));
    *memory = allocator->allocate(allocator->user, size);
    if (!*memory) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for %" PRId64 " bytes of %s", bytes, purpose);
    return ISOBIT_OK;
}

isobit_status isobit_scratch_measure_begin(isobit_context *context) {
    TRY(check_context(context));
    context->measuring = true;
    context->measured = 0;
    return ISOBIT_OK;
}

isobit_status isobit_scratch_measure_end(isobit_context *context, size_t *bytes) {
    TRY(check_context(context));
    REQUIRE(context->measuring, "context is not measuring; expected isobit_scratch_measure_begin first");
    context->measuring = false;
    return isobit_report_size("scratch", context->measured, bytes);
}

isobit_status isobit_scratch_fix(isobit_context *context, void *memory, size_t bytes) {
    TRY(check_context(context));
    scratch_memory scratch = {memory, bytes < MAX_SIZE ? (int64_t)bytes : MAX_SIZE, !memory && bytes, true};
    if (scratch.owned) TRY(isobit_allocate(&context->allocator, "scratch", scratch.bytes, &scratch.memory));
    replace_scratch(context, scratch);
    return ISOBIT_OK;
}

isobit_status isobit_scratch_trim(isobit_context *context, size_t bytes) {
    TRY(check_context(context));
    if (!context->scratch.fixed && (size_t)context->scratch.bytes > bytes)
        replace_scratch(context, (scratch_memory){0});
    return ISOBIT_OK;
}

static isobit_status grow_scratch(isobit_context *context, int64_t bytes) {
    if (context->scratch.fixed)
        return FAIL(ISOBIT_OUT_OF_MEMORY, "the call needs %" PRId64 " bytes of scratch, which is fixed at %" PRId64,
                    bytes, context->scratch.bytes);
    scratch_memory scratch = {.bytes = bytes, .owned = true};
    TRY(isobit_allocate(&context->allocator, "scratch", bytes, &scratch.memory));
    replace_scratch(context, scratch);
    return ISOBIT_OK;
}

static isobit_status with_borrowed(const isobit_context *context, int64_t bytes, scratch_user use, const void *work) {
    void *memory;
    TRY(context->backend->borrow(context, bytes, &memory));
    const isobit_status status = use(context, work, aligned(memory));
    context->backend->give_back(context, memory);
    return status;
}

isobit_status isobit_with_scratch(isobit_context *context, int64_t bytes, scratch_user use, const void *work) {
    bytes = with_slack(bytes);
    if (context->measuring) {
        context->measured = imax(context->measured, bytes);
        return ISOBIT_OK;
    }
    if (bytes && context->backend->borrow && !context->scratch.fixed) return with_borrowed(context, bytes, use, work);
    if (bytes > context->scratch.bytes) TRY(grow_scratch(context, bytes));
    context->calls++;
    const isobit_status status = use(context, work, aligned(context->scratch.memory));
    if (context->transient) replace_scratch(context, (scratch_memory){0});
    return status;
}

isobit_status isobit_scratch_need(const isobit_context *context, operation which, const void *problem, int64_t *bytes) {
    const routine *chosen = context->backend->routines[which];
    *bytes = 0;
    return chosen->scratch ? chosen->scratch(context, problem, bytes) : ISOBIT_OK;
}

isobit_status isobit_execute(isobit_context *context, operation which, const void *problem) {
    int64_t bytes;
    TRY(isobit_scratch_need(context, which, problem, &bytes));
    return isobit_with_scratch(context, bytes, context->backend->routines[which]->run, problem);
}
