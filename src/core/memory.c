#include "core/memory.h"

#include <inttypes.h>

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

static void replace_scratch(isobit_context *context, scratch_memory scratch) {
    if (context->scratch.owned) context->allocator.release(context->allocator.user, context->scratch.memory);
    context->scratch = scratch;
}

isobit_status isobit_scratch_fix(isobit_context *context, void *memory, size_t bytes) {
    TRY(isobit_check_context(context));
    const uint64_t wide = bytes;
    scratch_memory scratch = {memory, (int64_t)(wide < MAX_SIZE ? wide : MAX_SIZE), !memory && bytes, true};
    if (scratch.owned) TRY(isobit_allocate(&context->allocator, "scratch", scratch.bytes, &scratch.memory));
    replace_scratch(context, scratch);
    return ISOBIT_OK;
}

isobit_status isobit_scratch_trim(isobit_context *context, size_t bytes) {
    TRY(isobit_check_context(context));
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

static isobit_status allocate_scratch(const isobit_context *context, int64_t bytes, void **memory) {
    return isobit_allocate(&context->allocator, "scratch", bytes, memory);
}

static isobit_status run_with_temporary_scratch(const isobit_plan *plan, int64_t bytes) {
    const isobit_context *context = plan->context;
    const backend *on = context->backend;
    void *memory;
    TRY((on->acquire_scratch ? on->acquire_scratch : allocate_scratch)(context, bytes, &memory));
    const isobit_status status = plan->routine->run(plan, start_of_scratch(plan, memory));
    if (on->release_scratch) {
        on->release_scratch(context, memory);
    } else {
        context->allocator.release(context->allocator.user, memory);
    }
    return status;
}

isobit_status isobit_run_with_scratch(const isobit_plan *plan) {
    const int64_t bytes = with_slack(plan->scratch_bytes);
    isobit_context *owner = plan->scratch_owner;
    if (bytes && (!owner || (owner->backend->acquire_scratch && !owner->scratch.fixed)))
        return run_with_temporary_scratch(plan, bytes);
    if (bytes && bytes > owner->scratch.bytes) TRY(grow_scratch(owner, bytes));
    return plan->routine->run(plan, start_of_scratch(plan, plan->context->scratch.memory));
}
