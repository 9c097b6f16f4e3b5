// Conversions and bfloat16 math on a GPU.
#include "gpu/queue.h"
#include "ops/bf16.h"
#include "ops/convert.h"

static bool is_packed(const flat_tensor *tensor) {
    return tensor->axis.levels == 1 && tensor->axis.pitch[0] == isobit_type_size(tensor->type) &&
           is_packed_offset((uintptr_t)tensor->data);
}

// Whole vectors go to the packed variant if they can, and whatever is left goes one element to a thread.
static isobit_status map(const gpu_queue *queue, gpu_kernel kernel, map_job *job, int64_t count) {
    bool packed = is_packed(&job->result);
    for (int i = 0; i < job->operand_count; i++) packed &= is_packed(&job->operands[i]);
    const int64_t vectors = packed ? count / MAX_CHUNK_ELEMENTS : 0, vectorised = vectors * MAX_CHUNK_ELEMENTS;
    job->elements = (range){0, vectorised};
    TRY(launch(queue, kernel, (variant){job->result.type, .packed = true, .form = (int)job->function},
               div_up(vectors, (int64_t)queue->threads * MAPPED_VECTORS), job));
    job->elements = (range){vectorised, count - vectorised};
    return launch(queue, kernel, (variant){job->result.type, .packed = false},
                  div_up(count - vectorised, queue->threads), job);
}

isobit_status isobit_gpu_convert(gpu_queue *queue, const void *problem) {
    const convert_problem *p = problem;
    map_job job = {
        .operand_count = 1, .operands = {flat_tensor_of(&p->x, ALL_AXES)}, .result = flat_tensor_of(&p->y, ALL_AXES)};
    return map(queue, MAP_CONVERT, &job, element_count(&p->y));
}

static bool is_transposed(const isobit_tensor *from, const isobit_tensor *to) {
    return to->rank == 2 && from->strides[0] == 1 && to->strides[1] == 1 && to->shape[0] > 1 && is_aligned(from) &&
           is_aligned(to);
}

static isobit_status transpose(const gpu_queue *queue, const isobit_tensor *from, const isobit_tensor *to) {
    const transpose_job job = {to->shape[0], to->shape[1], table_of(from), table_of(to)};
    return launch(queue, TRANSPOSE, (variant){.type = to->type},
                  div_up(job.rows, TRANSPOSED_ROWS) * div_up(job.columns, queue->threads / 2), &job);
}

isobit_status isobit_gpu_copy(gpu_queue *queue, const isobit_tensor *from, const isobit_tensor *to) {
    int order[ISOBIT_MAX_RANK];
    axes_in_memory_order(to, order);
    const convert_problem copy = {permuted(from, order), permuted(to, order)};
    return is_transposed(&copy.x, &copy.y) ? transpose(queue, &copy.x, &copy.y) : isobit_gpu_convert(queue, &copy);
}

isobit_status isobit_gpu_bf16(gpu_queue *queue, const void *problem) {
    const bf16_problem *p = problem;
    map_job job = {
        .function = p->function, .operand_count = p->operand_count, .result = flat_tensor_of(&p->result, ALL_AXES)};
    for (int i = 0; i < p->operand_count; i++) job.operands[i] = flat_tensor_of(&p->operands[i], ALL_AXES);
    return map(queue, MAP_BF16, &job, element_count(&p->result));
}
