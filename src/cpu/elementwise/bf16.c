// bfloat16 math on tensors.
#include "ops/bf16.h"
#include "core/backend.h"
#include "core/threads.h"
#include "cpu/elements.h"

// Elements that are not dense, or do not fill a strip, go through buffers of this size.
enum { BUFFERED = 16 * STRIP };

typedef struct mapping {
    const cpu_kernels *kernels;
    const bf16_problem *problem;
    int tasks;
    flat_axis operands[MAX_OPERANDS], result;
} mapping;

// Where element `first` lies, and in `count` how many follow it densely, if that is fewer.
static char *dense_from(const isobit_tensor *tensor, const flat_axis *axis, int64_t first, int64_t *count) {
    *count = imin(*count, axis->pitch[0] == isobit_type_size(tensor->type) ? flat_run(axis, first) : 1);
    return origin_of(tensor) + flat_offset(axis, first);
}

// Maps the whole strips at the start of `part` where they lie. Returns how many elements that was.
static int64_t map_directly(const mapping *job, range part) {
    const bf16_problem *problem = job->problem;
    char *result = dense_from(&problem->result, &job->result, part.first, &part.count);
    const char *first = dense_from(&problem->operands[0], &job->operands[0], part.first, &part.count);
    const char *from[MAX_OPERANDS] = {first, first, first};
    for (int index = 1; index < problem->operand_count; index++)
        from[index] = dense_from(&problem->operands[index], &job->operands[index], part.first, &part.count);
    part.count -= part.count % STRIP;
    job->kernels->bf16->map(problem->function, result, from[0], from[1], from[2], part.count);
    return part.count;
}

static int64_t map_buffered(const mapping *job, range part) {
    const bf16_problem *problem = job->problem;
    isobit_bf16 operands[MAX_OPERANDS][BUFFERED], result[BUFFERED];
    part.count = imin(part.count, BUFFERED);
    const int64_t padded = round_up(part.count, STRIP);
    for (int index = 0; index < problem->operand_count; index++) {
        isobit_move_flat(job->kernels, GATHER, origin_of(&problem->operands[index]), ISOBIT_BF16, &job->operands[index],
                         part, dense_run(operands[index], ISOBIT_BF16));
        for (int64_t spare = part.count; spare < padded; spare++) operands[index][spare] = operands[index][0];
    }
    job->kernels->bf16->map(problem->function, (char *)result, (char *)operands[0], (char *)operands[1],
                            (char *)operands[2], padded);
    isobit_move_flat(job->kernels, SCATTER, origin_of(&problem->result), problem->result.type, &job->result, part,
                     dense_run(result, problem->result.type));
    return part.count;
}

static void map_task(void *work, int index) {
    const mapping *job = work;
    const int64_t total = element_count(&job->problem->result);
    range left = block_of(total, round_up(div_up(total, job->tasks), STRIP), index);
    while (left.count > 0) {
        const int64_t direct = map_directly(job, left), done = direct ? direct : map_buffered(job, left);
        left = (range){left.first + done, left.count - done};
    }
}

static isobit_status plan_bf16(isobit_plan *plan) {
    const bf16_problem *problem = plan->problem;
    mapping *job = plan->state;
    job->kernels = kernels_of(plan->context);
    job->problem = problem;
    job->tasks = tasks_for(plan->context, element_count(&problem->result), ELEMENTS_WORTH_A_THREAD);
    flatten(&problem->result, ALL_AXES, &job->result);
    for (int index = 0; index < problem->operand_count; index++)
        flatten(&problem->operands[index], ALL_AXES, &job->operands[index]);
    return ISOBIT_OK;
}

static isobit_status run_bf16(const isobit_plan *plan, char *scratch) {
    (void)scratch;
    mapping *job = plan->state;
    isobit_run_tasks(plan->context, job->tasks, map_task, job);
    return ISOBIT_OK;
}

const routine isobit_cpu_bf16 = {&isobit_bf16_operation, sizeof(mapping), plan_bf16, .run = run_bf16};
