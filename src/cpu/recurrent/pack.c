// Loading a recurrent layer's weights.
#include "core/backend.h"
#include "cpu/recurrent/layer.h"
#include "cpu/recurrent/threading.h"
#include "ops/recurrent/weights.h"

// The reset-first GRU multiplies one gate by itself, which needs whole panels.
static bool gains_by_dense_gates(const cpu_kernels *kernels, const layer_spec *spec) {
    return spec->cell != ISOBIT_GRU_RESET_FIRST && !spec->rules[0].peepholes &&
           6 * padded_width(kernels, spec->gates * spec->units) <= 5 * spec->gates * padded_width(kernels, spec->units);
}

static void lay_out_gates(const cpu_kernels *kernels, const layer_spec *spec, isobit_type type, int64_t width,
                          arena *packed, packed_layer *layer) {
    layer->width = width;
    layer->bias = TAKE(packed, float, spec->preacts *padded_width(kernels, spec->units));
    layer->input = isobit_take_packed(kernels, packed, type, spec->gates * width, spec->inputs);
    layer->recurrent = isobit_take_packed(kernels, packed, type, spec->gates * width, spec->outputs);
}

// Returns the size. With no memory, that is all that it finds.
static int64_t lay_out(const cpu_kernels *kernels, const layer_spec *spec, char *memory, packed_layer *layer) {
    const int64_t width = padded_width(kernels, spec->units);
    // Widening 16-bit weights costs time, which only those that outgrow the first-level cache win back.
    const bool is_small = fits_l1(mul_sat(spec->gates * width * (int64_t)sizeof(float), spec->inputs + spec->outputs));
    const isobit_type stored = is_small && spec->precision != ISOBIT_I8 ? ISOBIT_F32 : spec->precision;
    arena packed = {memory, 0};
    TAKE(&packed, packed_layer, 1);
    lay_out_gates(kernels, spec, stored, width, &packed, layer);
    layer->peepholes = TAKE(&packed, float, spec->rules[0].peepholes ? PEEPHOLES *width : 0);
    layer->projection = isobit_take_packed(kernels, &packed, stored, spec->projected ? spec->outputs : 0, spec->units);
    layer->alternates = !fits_l1(packed.used);
    layer->dense = NULL;
    layer->unpacked = NULL;
    if (!gains_by_dense_gates(kernels, spec)) return packed.used;
    packed_layer *place = TAKE(&packed, packed_layer, 1), dense = *layer;
    lay_out_gates(kernels, spec, stored, spec->units, &packed, &dense);
    if (memory) *(layer->dense = place) = dense;
    return packed.used;
}

static int64_t packed_size(const isobit_context *context, const void *spec) {
    return lay_out(kernels_of(context), spec, NULL, &(packed_layer){0});
}

void isobit_pack_vectors(const cpu_kernels *kernels, const packed_layer *layer, const layer_weights *weights) {
    const layer_spec *spec = layer->spec;
    const int peepholes = layer->rules->peepholes ? PEEPHOLES : 0;
    clear_rows((float_matrix){layer->bias, layer->width}, spec->preacts);
    clear_rows((float_matrix){layer->peepholes, layer->width}, peepholes);
    for (int gate = 0; gate < spec->gates; gate++) {
        isobit_add_vector(kernels, layer->bias + gate * layer->width, &weights->bias[gate]);
        isobit_add_vector(kernels, layer->bias + recurrent_preact(spec, gate) * layer->width,
                          &weights->recurrent_bias[gate]);
    }
    for (int which = 0; which < peepholes; which++)
        isobit_add_vector(kernels, layer->peepholes + which * layer->width, &weights->peepholes[which]);
    kernels->matrix->flush((float_matrix){layer->bias, layer->width}, spec->preacts, layer->width);
    kernels->matrix->flush((float_matrix){layer->peepholes, layer->width}, peepholes, layer->width);
}

typedef struct pack_job {
    const cpu_kernels *kernels;
    const pack_problem *problem;
    packed_layer *layer;
    int tasks;
    isobit_status status;
} pack_job;

static void balance(const pack_job *job, const packed_matrix *to, const scaled_matrix *matrices, int count) {
    isobit_balance(job->kernels, to, matrices, is_balanced(job->problem->spec, matrices) ? count : 0);
}

// Everything but the gates' matrices. A refusal comes before the first write.
static void pack_the_rest(void *work, int task) {
    (void)task;
    pack_job *job = work;
    const pack_problem *p = job->problem;
    packed_layer *layer = job->layer;
    job->status = isobit_check_values(job->kernels, &p->checks);
    if (job->status != ISOBIT_OK || p->only_checks) return;

    layer->spec = p->spec;
    layer->rules = &p->spec->rules[p->side];
    keep_order(&layer->order, false);
    lay_out(job->kernels, p->spec, p->packed, layer);
    balance(job, &layer->input, p->weights->input, p->spec->gates);
    balance(job, &layer->recurrent, p->weights->recurrent, p->spec->gates);
    balance(job, &layer->projection, &p->weights->projection, 1);
    isobit_pack_matrix(job->kernels, layer->projection, &p->weights->projection,
                       (weight_rounding){p->spec->precision, true});
    isobit_pack_vectors(job->kernels, layer, p->weights);
}

static void pack_gates(void *work, int task) {
    const pack_job *job = work;
    const cpu_kernels *kernels = job->kernels;
    const packed_layer *layer = job->layer;
    const layer_weights *weights = job->problem->weights;
    for (int gate = task; gate < layer->spec->gates; gate += job->tasks) {
        isobit_pack_matrix(kernels, input_part(kernels, layer, gate), &weights->input[gate],
                           (weight_rounding){layer->spec->precision, true});
        isobit_pack_matrix(kernels, recurrent_part(kernels, layer, recurrent_preact(layer->spec, gate), 1),
                           &weights->recurrent[gate], (weight_rounding){layer->spec->precision, true});
    }
}

static void copy_without_padding(const cpu_kernels *kernels, const packed_layer *layer) {
    const layer_spec *spec = layer->spec;
    const float_matrix bias = {layer->bias, layer->width};
    isobit_join_columns(kernels, layer->dense->input, layer->input, spec->gates, spec->units);
    isobit_join_columns(kernels, layer->dense->recurrent, layer->recurrent, spec->gates, spec->units);
    clear_rows((float_matrix){layer->dense->bias, layer->width}, spec->preacts);
    kernels->matrix->copy((float_matrix){layer->dense->bias, spec->units}, bias, spec->preacts, spec->units);
}

static isobit_status pack(const isobit_plan *plan, char *scratch) {
    (void)scratch;
    const pack_problem *p = plan->problem;
    pack_job job = {kernels_of(plan->context), p, (packed_layer *)p->packed, gate_tasks(plan->context, p->spec),
                    ISOBIT_OK};
    isobit_run_tasks(plan->context, 1, pack_the_rest, &job);
    if (job.status != ISOBIT_OK || p->only_checks) return job.status;
    isobit_run_tasks(plan->context, job.tasks, pack_gates, &job);
    if (job.layer->dense) copy_without_padding(job.kernels, job.layer);
    return ISOBIT_OK;
}

const routine isobit_cpu_pack = {&isobit_pack_operation, .run = pack, .packed_size = packed_size};
