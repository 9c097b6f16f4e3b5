#include "core/memory.h"
#include "core/view.h"

#include <stdlib.h>

typedef struct stored_block {
    struct stored_block *next;
    max_align_t data[];
} stored_block;

typedef struct relocation {
    const struct relocation *next;
    void **data;
    int buffer;
} relocation;

// Only their addresses are used. They are aligned as a GPU's buffers must be, since its plans depend on that.
static _Alignas(16) char placeholders[ISOBIT_MAX_BUFFERS][16];

void *isobit_buffer(int index) { return index >= 0 && index < ISOBIT_MAX_BUFFERS ? placeholders[index] : NULL; }

int isobit_private_buffer_index(const void *data) {
    const uintptr_t offset = (uintptr_t)data - (uintptr_t)placeholders;
    return offset < sizeof placeholders ? (int)(offset / sizeof placeholders[0]) : -1;
}

static void *store(plan_storage *storage, int64_t bytes) {
    stored_block *block = (uint64_t)bytes < SIZE_MAX / 2 ? malloc(sizeof *block + (size_t)bytes) : NULL;
    storage->out_of_memory |= !block;
    if (!block) return NULL;
    block->next = storage->blocks;
    storage->blocks = block;
    return block->data;
}

void *isobit_retain(plan_storage *storage, const void *original, int64_t bytes) {
    void *copy = original ? store(storage, bytes) : NULL;
    return copy ? memcpy(copy, original, (size_t)bytes) : NULL;
}

void isobit_relocate(plan_storage *storage, isobit_tensor *tensor) {
    const relocation entry = {storage->relocations, &tensor->data, isobit_private_buffer_index(tensor->data)};
    if (is_given(tensor) && entry.buffer >= 0 && element_count(tensor) > 0)
        storage->relocations = isobit_retain(storage, &entry, sizeof entry);
}

const isobit_tensor *isobit_retain_tensor(plan_storage *storage, const isobit_tensor *tensor) {
    isobit_tensor *copy = isobit_retain(storage, tensor, sizeof *tensor);
    if (copy) isobit_relocate(storage, copy);
    return copy;
}

isobit_status isobit_find_routine(const isobit_context *context, const operation *wanted, const routine **found) {
    for (const routine *const *row = context->backend->routines; (*found = *row); row++)
        if ((*row)->operation == wanted) return ISOBIT_OK;
    return FAIL(ISOBIT_UNSUPPORTED, "the %s back end does not have %s", context->backend->name, wanted->name);
}

isobit_status isobit_plan_in_place(const operation *which, const void *problem, void *state, isobit_plan *plan) {
    const routine *chosen;
    TRY(isobit_find_routine(plan->context, which, &chosen));
    if (which->is_empty && which->is_empty(problem)) return ISOBIT_OK;
    ASSERT(chosen->state_bytes <= MAX_PLAN_STATE_BYTES);
    plan->routine = chosen;
    plan->problem = problem;
    plan->state = state;
    return chosen->plan ? chosen->plan(plan) : ISOBIT_OK;
}

static isobit_status fill_plan(const operation *which, const void *problem, isobit_plan *plan) {
    const routine *chosen;
    TRY(isobit_find_routine(plan->context, which, &chosen));
    ASSERT(which->problem_bytes && which->retain);
    void *state = store(&plan->storage, (int64_t)chosen->state_bytes);
    void *copy = isobit_retain(&plan->storage, problem, (int64_t)which->problem_bytes);
    if (copy) which->retain(&plan->storage, copy);
    if (plan->storage.out_of_memory) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a plan");
    TRY(isobit_plan_in_place(which, copy, state, plan));
    return isobit_report_size("scratch", with_slack(plan->scratch_bytes), &(size_t){0});
}

isobit_status isobit_create_plan(const operation *which, const void *problem, const isobit_plan *prototype,
                                 isobit_plan **plan) {
    isobit_plan *made = malloc(sizeof *made);
    if (!made) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a plan");
    *made = *prototype;
    const isobit_status status = fill_plan(which, problem, made);
    if (status == ISOBIT_OK) {
        *plan = made;
    } else {
        isobit_plan_destroy(made);
    }
    return status;
}

void isobit_plan_destroy(isobit_plan *plan) {
    if (!plan) return;
    release_state(plan);
    for (stored_block *block = plan->storage.blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(plan);
}

size_t isobit_plan_scratch_size(const isobit_plan *plan) { return plan ? (size_t)with_slack(plan->scratch_bytes) : 0; }

isobit_status isobit_plan_run(isobit_plan *plan, void *const *buffers, void *scratch) {
    REQUIRE(plan, "plan is NULL; expected one from an operator's plan function");
    if (!plan->routine) return ISOBIT_OK;
    if (plan->context->measuring) {
        if (!scratch) note_scratch(plan->scratch_owner, plan);
        return ISOBIT_OK;
    }
    for (const relocation *next = plan->storage.relocations; next; next = next->next) {
        REQUIRE(buffers && buffers[next->buffer], "buffers[%d] is NULL; expected memory, as the plan uses it",
                next->buffer);
        *next->data = buffers[next->buffer];
    }
    plan->buffers = buffers;
    return scratch ? plan->routine->run(plan, start_of_scratch(plan, scratch)) : isobit_run_with_scratch(plan);
}
