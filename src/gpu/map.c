// Conversions and bfloat16 math on a GPU.
#include "gpu/copy.h"
#include "gpu/routines.h"
#include "gpu/views.h"

static bool is_vectorisable(const flat_tensor *tensor) {
    return tensor->axis.levels == 1 && tensor->axis.pitch[0] == isobit_type_size(tensor->type) &&
           is_chunk_aligned((uintptr_t)tensor->data);
}

// Whole vectors go to the vectorised variant if they can, and whatever is left goes one element to a thread.
static isobit_status map(gpu_plan *plan, gpu_kernel kernel, map_job *job, int64_t count) {
    bool vectorised = is_vectorisable(&job->result);
    for (int i = 0; i < job->operand_count; i++) vectorised &= is_vectorisable(&job->operands[i]);
    vectorised &= kernel != MAP_CONVERT || (is_floating(job->operands[0].type) && is_floating(job->result.type));
    const int64_t vectors = vectorised ? count / MAX_CHUNK_ELEMENTS : 0, in_vectors = vectors * MAX_CHUNK_ELEMENTS;
    job->elements = (range){0, in_vectors};
    const variant by_vectors = {job->result.type, .vectorised = true, .form = (int)job->function};
    const variant by_elements = {ISOBIT_F32, .vectorised = false};
    TRY(ADD_LAUNCH(plan, kernel, by_vectors, div_up(vectors, (int64_t)plan->threads * MAPPED_VECTORS), job));
    job->elements = (range){in_vectors, count - in_vectors};
    return ADD_LAUNCH(plan, kernel, by_elements, div_up(count - in_vectors, plan->threads), job);
}

static isobit_status convert(gpu_plan *plan, const isobit_tensor *from, value_change change, const isobit_tensor *to) {
    map_job job = {
        .operand_count = 1, .change = change, .operands = {flat_tensor_of(from)}, .result = flat_tensor_of(to)};
    return map(plan, MAP_CONVERT, &job, element_count(to));
}

isobit_status isobit_gpu_convert(gpu_plan *plan, const isobit_tensor *from, const isobit_tensor *to) {
    return convert(plan, from, unchanged, to);
}

isobit_status isobit_gpu_clear(gpu_plan *plan, const isobit_tensor *to) { return convert(plan, NULL, unchanged, to); }

static bool is_transposed(const isobit_tensor *from, const isobit_tensor *to) {
    return is_floating(from->type) && is_floating(to->type) && to->rank == 2 && from->strides[0] == 1 &&
           to->strides[1] == 1 && to->shape[0] > 1 && is_aligned(from) && is_aligned(to);
}

static isobit_status transpose(gpu_plan *plan, const isobit_tensor *from, bool flushes, const isobit_tensor *to) {
    const transpose_job job = {to->shape[0], to->shape[1], table_of(from), table_of(to), flushes};
    return ADD_LAUNCH(plan, TRANSPOSE, (variant){.type = to->type},
                      div_up(job.rows, TRANSPOSED_ROWS) * div_up(job.columns, plan->threads / 2), &job);
}

isobit_status isobit_gpu_copy_changed(gpu_plan *plan, const isobit_tensor *from, value_change change,
                                      const isobit_tensor *to) {
    int order[ISOBIT_MAX_RANK];
    axes_in_memory_order(to, order);
    const isobit_tensor x = permuted(from, order), y = permuted(to, order);
    return is_transposed(&x, &y) ? transpose(plan, &x, change.flushes, &y) : convert(plan, &x, change, &y);
}

isobit_status isobit_gpu_plan_convert(gpu_plan *plan, const convert_problem *problem) {
    const isobit_tensor x = bound(plan, &problem->x), y = bound(plan, &problem->y);
    return isobit_gpu_convert(plan, &x, &y);
}

isobit_status isobit_gpu_plan_bf16(gpu_plan *plan, const bf16_problem *problem) {
    const isobit_tensor result = bound(plan, &problem->result);
    map_job job = {
        .function = problem->function, .operand_count = problem->operand_count, .result = flat_tensor_of(&result)};
    for (int i = 0; i < problem->operand_count; i++) {
        const isobit_tensor input = bound(plan, &problem->operands[i]);
        job.operands[i] = flat_tensor_of(&input);
    }
    return map(plan, MAP_BF16, &job, element_count(&result));
}
