// Loading a layer's weights: checking their values, balancing them for int8, and packing them.
#include "core/threads.h"
#include "cpu/recurrent/layer.h"
#include "cpu/routines.h"
#include "formulas/scalar.h"

#include "formulas/packing.h"

// Reads one row of a matrix, or a whole vector, as f32 in order.
typedef struct row_reader {
    const cpu_kernels *kernels;
    element_run row;
    int64_t count;
    float buffer[256];
} row_reader;

static void open_row(row_reader *reader, const cpu_kernels *kernels, const isobit_tensor *tensor, int64_t row) {
    reader->kernels = kernels;
    reader->row = run_along(tensor, tensor->rank - 1, row * pitch_of(tensor, 0));
    reader->count = tensor->shape[tensor->rank - 1];
}

static float read_at(row_reader *reader, int64_t index) {
    const int64_t size = COUNT_OF(reader->buffer);
    if (index % size == 0)
        isobit_move_elements(reader->kernels, floats_at(reader->buffer), run_from(reader->row, index),
                             imin(size, reader->count - index));
    return reader->buffer[index % size];
}

static isobit_status check_values(const cpu_kernels *kernels, const layer_spec *spec, const value_check *check) {
    const isobit_tensor *values = check->values;
    for (int64_t row = 0; element_count(values) && row < (values->rank == 2 ? values->shape[0] : 1); row++) {
        row_reader reader;
        open_row(&reader, kernels, values, row);
        for (int64_t i = 0; i < reader.count; i++) {
            const float value = read_at(&reader, i);
            if (!is_packable(spec->precision, value)) return refuse_value(spec, check, value);
        }
    }
    return ISOBIT_OK;
}

// The matrices of some gates, which take the same inputs. `of_outputs` has the gates' outputs one after another.
typedef struct balancer {
    const cpu_kernels *kernels;
    const scaled_matrix *gates;
    int64_t gate_outputs, outputs, inputs;
    float *of_inputs, *of_outputs;
} balancer;

static void open_output(const balancer *b, int64_t output, row_reader *reader) {
    open_row(reader, b->kernels, &b->gates[output / b->gate_outputs].weights, output % b->gate_outputs);
}

static void measure_inputs(const balancer *b) {
    for (int64_t k = 0; k < b->inputs; k++) b->of_inputs[k] = 0;
    for (int64_t output = 0; output < b->outputs; output++) {
        row_reader reader;
        open_output(b, output, &reader);
        for (int64_t k = 0; k < b->inputs; k++)
            b->of_inputs[k] = add_magnitude(b->of_inputs[k], read_at(&reader, k), b->of_outputs[output]);
    }
    for (int64_t k = 0; k < b->inputs; k++) b->of_inputs[k] = mean_magnitude(b->of_inputs[k], b->outputs);
}

static void measure_outputs(const balancer *b) {
    for (int64_t output = 0; output < b->outputs; output++) {
        row_reader reader;
        open_output(b, output, &reader);
        float sum = 0;
        for (int64_t k = 0; k < b->inputs; k++) sum = add_magnitude(sum, read_at(&reader, k), b->of_inputs[k]);
        b->of_outputs[output] = mean_magnitude(sum, b->inputs);
    }
}

// The outputs' steps are not yet set, and lend their room.
static void balance(const cpu_kernels *kernels, const layer_spec *spec, packed_matrix to, const scaled_matrix *gates,
                    int count) {
    if (to.type != ISOBIT_I8 || to.panels == 0) return;
    for (int64_t k = 0; k < padded_width(kernels, to.depth); k++) to.balance[k] = 1;
    if (!is_balanced(spec, gates) || to.depth == 0) return;
    const int64_t outputs = gates->weights.shape[0];
    const balancer b = {kernels, gates, outputs, count * outputs, to.depth, to.balance, to.steps};
    for (int64_t output = 0; output < b.outputs; output++) b.of_outputs[output] = 1;
    measure_inputs(&b);
    measure_outputs(&b);
    measure_inputs(&b);
}

static void add_vector(const cpu_kernels *kernels, float *to, const isobit_tensor *vector) {
    if (!is_given(vector)) return;
    row_reader reader;
    open_row(&reader, kernels, vector, 0);
    for (int64_t i = 0; i < reader.count; i++) to[i] += read_at(&reader, i);
}

static void pack_vectors(const cpu_kernels *kernels, const packed_layer *layer, const layer_weights *weights) {
    const layer_spec *spec = layer->spec;
    const int peepholes = layer->rules->peepholes ? PEEPHOLES : 0;
    clear_rows((float_matrix){layer->bias, layer->width}, spec->preacts);
    clear_rows((float_matrix){layer->peepholes, layer->width}, peepholes);
    for (int gate = 0; gate < spec->gates; gate++) {
        add_vector(kernels, layer->bias + gate * layer->width, &weights->bias[gate]);
        add_vector(kernels, layer->bias + recurrent_preact(spec, gate) * layer->width, &weights->recurrent_bias[gate]);
    }
    for (int which = 0; which < peepholes; which++)
        add_vector(kernels, layer->peepholes + which * layer->width, &weights->peepholes[which]);
    kernels->product->flush((float_matrix){layer->bias, layer->width}, spec->preacts, layer->width);
    kernels->product->flush((float_matrix){layer->peepholes, layer->width}, peepholes, layer->width);
}

typedef struct packer {
    const cpu_kernels *kernels;
    const pack_problem *problem;
    packed_layer layer;
    int tasks;
    isobit_status status;
} packer;

// A task of its own, since arithmetic needs the default floating-point mode.
static void prepare(void *work, int task) {
    (void)task;
    packer *job = work;
    const layer_spec *spec = job->problem->spec;
    const layer_weights *weights = job->problem->weights;
    for (int index = 0; index < job->problem->check_count && job->status == ISOBIT_OK; index++)
        job->status = check_values(job->kernels, spec, &job->problem->checks[index]);
    if (job->status != ISOBIT_OK) return;
    balance(job->kernels, spec, job->layer.input, weights->input, spec->gates);
    balance(job->kernels, spec, job->layer.recurrent, weights->recurrent, spec->gates);
    balance(job->kernels, spec, job->layer.projection, &weights->projection, 1);
    isobit_pack_matrix(job->kernels, job->layer.projection, &weights->projection);
    pack_vectors(job->kernels, &job->layer, weights);
}

static void pack_gates(void *work, int task) {
    const packer *job = work;
    const cpu_kernels *kernels = job->kernels;
    const packed_layer *layer = &job->layer;
    const layer_weights *weights = job->problem->weights;
    for (int gate = task; gate < layer->spec->gates; gate += job->tasks) {
        isobit_pack_matrix(kernels, packed_part(kernels, layer->input, (range){gate * layer->width, layer->width}),
                           &weights->input[gate]);
        if (layer->spec->feedback)
            isobit_pack_matrix(kernels, recurrent_part(kernels, layer, recurrent_preact(layer->spec, gate), 1),
                               &weights->recurrent[gate]);
    }
}

static isobit_status pack(const isobit_context *context, const void *problem, char *scratch) {
    (void)scratch;
    const pack_problem *packing = problem;
    packer job = {kernels_of(context), packing, .tasks = isobit_gate_tasks(context, packing->spec)};
    isobit_open_layer(job.kernels, packing->spec, 0, packing->packed, &job.layer);
    isobit_run_tasks(context, 1, prepare, &job);
    TRY(job.status);
    isobit_run_tasks(context, job.tasks, pack_gates, &job);
    return ISOBIT_OK;
}

const routine isobit_cpu_pack = {NULL, pack};
