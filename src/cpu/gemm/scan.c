// The passes over a layer's weights that take them one at a time: checking their values, and balancing them for int8.
#include "cpu/elements.h"
#include "cpu/gemm/pack.h"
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

static isobit_status check_tensor(const cpu_kernels *kernels, const value_checks *checks, int index) {
    const isobit_tensor *values = checks->tensors[index];
    for (int64_t row = 0; element_count(values) && row < (values->rank == 2 ? values->shape[0] : 1); row++) {
        row_reader reader;
        open_row(&reader, kernels, values, row);
        for (int64_t i = 0; i < reader.count; i++) {
            const float value = read_at(&reader, i);
            if (!is_packable(checks->precision, value)) return isobit_private_refuse_value(checks, index, value);
        }
    }
    return ISOBIT_OK;
}

isobit_status isobit_check_values(const cpu_kernels *kernels, const value_checks *checks) {
    for (int index = 0; index < checks->count; index++) TRY(check_tensor(kernels, checks, index));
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

// The columns' scales are not yet set, so their memory holds the outputs' magnitudes meanwhile.
void isobit_balance(const cpu_kernels *kernels, const packed_matrix *to, const scaled_matrix *matrices, int count) {
    if (to->type != ISOBIT_I8 || to->panels == 0) return;
    for (int64_t k = 0; k < padded_width(kernels, to->k); k++) to->balance[k] = 1;
    if (count == 0 || to->k == 0) return;
    const int64_t outputs = matrices->weights.shape[0];
    const balancer b = {kernels, matrices, outputs, count * outputs, to->k, to->balance, to->scales};
    for (int64_t output = 0; output < b.outputs; output++) b.of_outputs[output] = 1;
    measure_inputs(&b);
    measure_outputs(&b);
    measure_inputs(&b);
}

void isobit_add_vector(const cpu_kernels *kernels, float *to, const isobit_tensor *vector) {
    if (!is_given(vector)) return;
    row_reader reader;
    open_row(&reader, kernels, vector, 0);
    for (int64_t i = 0; i < reader.count; i++) to[i] += read_at(&reader, i);
}
