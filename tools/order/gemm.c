#include "order/gemm.h"
#include "formulas/activation.h"
#include "formulas/flush.h"
#include "formulas/packing.h"
#include "formulas/quantisation.h"
#include "formulas/rounding.h"

static float *ones(fixture *t, int64_t count) {
    float *values = take_floats(t, count);
    for (int64_t i = 0; i < count; i++) values[i] = 1;
    return values;
}

// The mean of |weights[i · stride]| / divisors[i].
static float typical_size(const float *weights, int64_t stride, const float *divisors, int64_t count) {
    float sum = 0;
    for (int64_t i = 0; i < count; i++) sum = add_magnitude(sum, weights[i * stride], divisors[i]);
    return mean_magnitude(sum, count);
}

static void balance(fixture *t, const stored_matrix *m, const float *weights) {
    float *of_outputs = ones(t, m->outputs), *of_inputs = m->balance;
    for (int64_t k = 0; k < m->inputs; k++) of_inputs[k] = typical_size(weights + k, m->inputs, of_outputs, m->outputs);
    for (int64_t i = 0; i < m->outputs; i++)
        of_outputs[i] = typical_size(weights + i * m->inputs, 1, of_inputs, m->inputs);
    for (int64_t k = 0; k < m->inputs; k++) of_inputs[k] = typical_size(weights + k, m->inputs, of_outputs, m->outputs);
}

static void quantise_output(const stored_matrix *m, int64_t output, const float *weights) {
    const float *given = m->format.given_scales;
    float largest = 0;
    for (int64_t k = 0; k < m->inputs; k++) largest = fmaxf(largest, fabsf(weights[k] / m->balance[k]));
    const float inverse = given ? given[output] : int8_inverse_scale(largest);
    m->scales[output] = given ? given_scale(inverse) : int8_scale(largest);
    for (int64_t k = 0; k < m->inputs; k++) {
        const float integer = m->format.integers ? weights[k] : quantise_weight(weights[k], m->balance[k], inverse);
        if (isnan(integer)) m->scales[output] = NAN;
        m->weights[output * m->inputs + k] = isnan(integer) ? 0 : integer;
    }
}

static float round_weight(weight_format format, float weight) {
    if (format.flushes) weight = flush_subnormal(weight);
    return format.precision == ISOBIT_BF16  ? widen_bf16(round_to_bf16(weight))
           : format.precision == ISOBIT_F16 ? widen_f16(round_to_f16(weight))
                                            : weight;
}

stored_matrix order_store_matrix(fixture *t, weight_format format, int64_t outputs, int64_t inputs,
                                 const float *weights) {
    stored_matrix m = {format, outputs, inputs, .weights = take_floats(t, outputs * inputs)};
    if (format.precision != ISOBIT_I8) {
        for (int64_t i = 0; i < outputs * inputs; i++) m.weights[i] = round_weight(format, weights[i]);
        return m;
    }
    m.scales = take_floats(t, outputs);
    m.balance = ones(t, inputs);
    m.quantised = take_memory(t, inputs, sizeof *m.quantised);
    if (!format.given_scales && format.static_scale == 0) balance(t, &m, weights);
    for (int64_t output = 0; output < outputs; output++) quantise_output(&m, output, weights + output * inputs);
    return m;
}

// Of the balanced inputs, or NaN if there is one among them.
static float largest_input(const stored_matrix *m, const float *x) {
    float largest = 0;
    for (int64_t k = 0; k < m->inputs; k++) {
        const float size = fabsf(x[k] * m->balance[k]);
        if (size > largest || isnan(size)) largest = size;
    }
    return largest;
}

static void multiply_integers(const stored_matrix *m, range outputs, const float *x, float *sums) {
    const bool dynamic = m->format.static_scale == 0;
    const float largest = largest_input(m, x), shift = dynamic ? 128 : m->format.static_shift;
    const float inverse = dynamic ? int8_inverse_scale(largest) : m->format.static_scale;
    const float scale = dynamic ? int8_scale(largest) : isnan(largest) ? NAN : 1 / inverse;
    const int whole_shift = whole_shift_of(shift);
    for (int64_t k = 0; k < m->inputs; k++)
        m->quantised[k] = (int32_t)quantise_to_u8(x[k] * m->balance[k], inverse, shift) - whole_shift;

    for (int64_t i = 0; i < outputs.count; i++) {
        const float *weights = m->weights + (outputs.first + i) * m->inputs;
        int64_t dot = 0, weight_sum = 0;
        for (int64_t k = 0; k < m->inputs; k++) {
            dot += m->quantised[k] * (int64_t)weights[k];
            weight_sum += (int64_t)weights[k];
        }
        sums[i] = add_dequantised(sums[i], (vec_bits)dot, (float)weight_sum, (float)whole_shift - shift,
                                  m->scales[outputs.first + i], scale);
    }
}

void order_multiply(const stored_matrix *m, range outputs, const float *x, float *sums) {
    if (m->format.precision == ISOBIT_I8) {
        multiply_integers(m, outputs, x, sums);
        return;
    }
    for (int64_t i = 0; i < outputs.count; i++) {
        float sum = sums[i];
        for (int64_t k = 0; k < m->inputs; k++)
            sum = vec_fma(m->weights[(outputs.first + i) * m->inputs + k], x[k], sum);
        sums[i] = sum;
    }
}

void order_multiply_transposed(const stored_matrix *m, range outputs, const float *dsums, float *dx) {
    for (int64_t i = 0; i < outputs.count; i++)
        for (int64_t k = 0; k < m->inputs; k++)
            dx[k] = vec_fma(dsums[i], m->weights[(outputs.first + i) * m->inputs + k], dx[k]);
}

float *order_linear(fixture *t, const stored_matrix *m, const float *bias, isobit_activation activation, int64_t rows,
                    const float *x) {
    float *y = take_floats(t, rows * m->outputs);
    for (int64_t row = 0; row < rows; row++) {
        float *sums = y + row * m->outputs;
        for (int64_t i = 0; bias && i < m->outputs; i++) sums[i] += bias[i];
        order_multiply(m, (range){0, m->outputs}, x + row * m->inputs, sums);
        for (int64_t i = 0; i < m->outputs; i++) sums[i] = activate(activation, sums[i]);
    }
    return y;
}
