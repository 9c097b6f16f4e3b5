// Chooses a path for a pass over a layer. The two paths read each other's tapes.
#include "ops/recurrent/stack.h"
#include "gpu/recurrent/pass.h"

// The persistent path declines what it would be slower at. It may also do so as late as its launch, so there is always
// scratch for the general one.
static isobit_status take_pass(gpu_queue *queue, const layer_problem *problem, bool backward) {
    gpu_queue persistent = *queue;
    const isobit_status status =
        queue->driver->reside ? queue->driver->reside(&persistent, problem, backward) : ISOBIT_UNSUPPORTED;
    if (status != ISOBIT_UNSUPPORTED && (status != ISOBIT_OK || !queue->rehearsing)) return status;
    TRY(backward ? isobit_gpu_run_backward(queue, problem) : isobit_gpu_run_forward(queue, problem));
    queue->scratch.used = imax(queue->scratch.used, persistent.scratch.used);
    return ISOBIT_OK;
}

typedef struct stack_job {
    stack_visitor visitor;
    gpu_queue queue;
    bool backward;
    int64_t layer_bytes; // The most scratch that any one layer takes.
} stack_job;

static isobit_status visit_layer(stack_visitor *visitor, const layer_problem *problem) {
    stack_job *job = (stack_job *)visitor;
    job->queue.scratch = (arena){arena_take(&visitor->scratch, 0, 0), 0};
    TRY(take_pass(&job->queue, problem, job->backward));
    job->layer_bytes = imax(job->layer_bytes, job->queue.scratch.used);
    return ISOBIT_OK;
}

static isobit_status visit_conversion(stack_visitor *visitor, const convert_problem *problem) {
    return isobit_gpu_convert(&((stack_job *)visitor)->queue, problem);
}

isobit_status isobit_gpu_stack(gpu_queue *queue, const void *problem) {
    const stack_problem *p = problem;
    stack_job job = {
        {visit_layer, visit_conversion, 1 << 14, queue->rehearsing, queue->scratch}, *queue, p->backward, 0};
    TRY(isobit_private_visit_stack(p, &job.visitor));
    queue->scratch.used = job.visitor.scratch.used + job.layer_bytes;
    return ISOBIT_OK;
}
