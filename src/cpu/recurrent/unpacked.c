#include "cpu/recurrent/unpacked.h"
#include "cpu/recurrent/threading.h"

const packed_layer *isobit_open_layer(const cpu_kernels *kernels, const layer_problem *p, int direction,
                                      unpacked_layer room) {
    if (!p->unpacked) return packed_layer_of(p, direction);
    *room.layer = (packed_layer){p->spec,           p->spec->rules,         padded_width(kernels, p->spec->units),
                                 .bias = room.bias, .peepholes = room.bias, .unpacked = p->unpacked};
    isobit_pack_vectors(kernels, room.layer, p->unpacked);
    return room.layer;
}

// Each task takes some of the result's columns.
typedef struct unpacked_job {
    const cpu_kernels *kernels;
    const packed_layer *layer;
    int tasks;
    int64_t rows;
    float_matrix preacts;
    float_matrix x, hidden; // In backward these and the preacts are gradients, and only one of the two is given.
} unpacked_job;

static int tasks_of(const gemm_context *with, const packed_layer *layer, int64_t rows) {
    enum { PACKING_COST_IN_ROWS = 6 };
    return with->parallel ? step_threads(with->context, layer->spec, rows + PACKING_COST_IN_ROWS) : 1;
}

// Adds to some columns of c, given the weights as [columns, K].
static void add_product(const unpacked_job *job, float_matrix c, range columns, float_matrix a,
                        const isobit_tensor *weights) {
    const isobit_tensor own = slice_of(weights, 0, columns);
    isobit_gemm_add_unpacked(job->kernels, matrix_at(c, 0, columns.first), a, job->rows, &own,
                             (weight_rounding){job->layer->spec->precision, true});
}

static float_matrix preact_at(const unpacked_job *job, int preact) {
    return matrix_at(job->preacts, 0, preact * job->layer->width);
}

static void preacts_task(void *work, int task) {
    const unpacked_job *job = work;
    const packed_layer *layer = job->layer;
    const range units = own_columns(job->kernels, layer->spec->units, job->tasks, task);
    if (units.count == 0) return;
    for (int preact = 0; preact < layer->spec->preacts; preact++)
        job->kernels->matrix->copy(matrix_at(preact_at(job, preact), 0, units.first),
                                   (float_matrix){layer->bias + preact * layer->width + units.first, 0}, job->rows,
                                   units.count);
    for (int gate = 0; gate < layer->spec->gates; gate++)
        add_product(job, preact_at(job, gate), units, job->x, &layer->unpacked->input[gate].weights);
    for (int gate = 0; gate < layer->spec->gates; gate++)
        add_product(job, preact_at(job, recurrent_preact(layer->spec, gate)), units, job->hidden,
                    &layer->unpacked->recurrent[gate].weights);
}

void isobit_unpacked_preacts(const gemm_context *with, const packed_layer *layer, float_matrix x,
                             const step_rows *rows) {
    unpacked_job job = {with->kernels, layer, tasks_of(with, layer, rows->count), rows->count, rows->preacts, x,
                        rows->hidden};
    isobit_run_tasks(with->context, job.tasks, preacts_task, &job);
}

static void gradient_task(void *work, int task) {
    const unpacked_job *job = work;
    const layer_spec *spec = job->layer->spec;
    const bool recurrent = job->hidden.data;
    const scaled_matrix *matrices = recurrent ? job->layer->unpacked->recurrent : job->layer->unpacked->input;
    const range columns = own_columns(job->kernels, recurrent ? spec->outputs : spec->inputs, job->tasks, task);
    for (int gate = 0; columns.count > 0 && gate < spec->gates; gate++) {
        const isobit_tensor transposed = isobit_move_axis(matrices[gate].weights, 0, 1);
        add_product(job, recurrent ? job->hidden : job->x, columns,
                    preact_at(job, recurrent ? recurrent_preact(spec, gate) : gate), &transposed);
    }
}

void isobit_unpacked_gradient(const gemm_context *with, const packed_layer *layer, bool recurrent, float_matrix c,
                              float_matrix dpreacts, int64_t rows) {
    unpacked_job job = {with->kernels, layer, tasks_of(with, layer, rows), rows, .preacts = dpreacts};
    *(recurrent ? &job.hidden : &job.x) = c;
    isobit_run_tasks(with->context, job.tasks, gradient_task, &job);
}
