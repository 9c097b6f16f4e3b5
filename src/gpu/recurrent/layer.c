// Chooses a path for a pass over a layer. The two paths read each other's tapes.
#include "gpu/recurrent/pass.h"

// The resident path declines what it would be slower at. It may also do so as late as its launch, so there is always
// scratch for the general one.
static isobit_status take_pass(gpu_queue *queue, const layer_problem *problem, bool backward) {
    gpu_queue resident = *queue;
    const isobit_status status =
        queue->driver->reside ? queue->driver->reside(&resident, problem, backward) : ISOBIT_UNSUPPORTED;
    if (status != ISOBIT_UNSUPPORTED && (status != ISOBIT_OK || !queue->rehearsing)) return status;
    TRY(backward ? isobit_gpu_run_backward(queue, problem) : isobit_gpu_run_forward(queue, problem));
    queue->scratch.used = imax(queue->scratch.used, resident.scratch.used);
    return ISOBIT_OK;
}

isobit_status isobit_gpu_layer(gpu_queue *queue, const void *problem) { return take_pass(queue, problem, false); }

isobit_status isobit_gpu_layer_backward(gpu_queue *queue, const void *problem) {
    return take_pass(queue, problem, true);
}
