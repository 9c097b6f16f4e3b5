// Loading a layer's weights: checking their values, and balancing and quantising them for int8.
#pragma once

#include "formulas/packing.h"
#include "gpu/jobs/pack.h"
#include "gpu/kernels/gemm/terms.h"

INLINE float read_weight(const table *weights, int64_t column, int64_t k) {
    const GLOBAL char *at = weights->data + column * weights->row_pitch + k * weights->pitch;
    if (weights->type == ISOBIT_I8) return (float)*(const GLOBAL int8_t *)at;
    return widen(weights->type, load_anywhere(at, size_of(weights->type)));
}

INLINE void check_values(const check_job *job) {
    const int64_t index = grid_index();
    await_earlier_work();
    if (index >= job->rows * job->columns) return;
    const float value = read_weight(&job->values, index / job->columns, index % job->columns);
    if (!is_packable(job->precision, value)) *job->found = value;
}

INLINE void measure_input(const balance_job *job, int input) {
    float sum = 0.0f;
    for (int gate = 0; gate < job->gates; gate++)
        for (int output = 0; output < job->outputs; output++)
            sum = add_magnitude(sum, read_weight(&job->weights[gate], output, input),
                                job->pass == FIRST_FOR_INPUTS ? 1.0f : job->scales[gate * job->width + output].scale);
    job->balance[input] = mean_magnitude(sum, job->gates * job->outputs);
}

INLINE void measure_output(const balance_job *job, int gate, int output) {
    float sum = 0.0f;
    for (int input = 0; input < job->inputs; input++)
        sum = add_magnitude(sum, read_weight(&job->weights[gate], output, input), job->balance[input]);
    job->scales[gate * job->width + output].scale = mean_magnitude(sum, job->inputs);
}

INLINE void balance_weights(const balance_job *job) {
    const int index = (int)grid_index();
    await_earlier_work();
    if (job->pass == FOR_OUTPUTS && index < job->gates * job->outputs)
        measure_output(job, index / job->outputs, index % job->outputs);
    if (job->pass != FOR_OUTPUTS && index < job->inputs) measure_input(job, index);
}

// Unless it is given, the scale takes the largest balanced weight to 127.
INLINE float find_scale(const quantise_job *job, int64_t column, float *scale) {
    if (job->given_scales.data) {
        const float given = read_weight(&job->given_scales, column, 0);
        *scale = given_scale(given);
        return given;
    }
    float largest = 0.0f;
    for (int64_t k = 0; k < job->k; k++)
        largest = at_least(largest, vec_abs(read_weight(&job->weights, column, k) / job->balance[k]));
    *scale = int8_scale(largest);
    return int8_inverse_scale(largest);
}

INLINE void quantise_weights(const quantise_job *job) {
    const int64_t column = grid_index();
    await_earlier_work();
    if (column >= job->columns) return;
    column_scale found = {0.0f, 0.0f};
    const float inverse = find_scale(job, column, &found.scale);
    for (int64_t k = 0; k < job->k; k++) {
        float weight = read_weight(&job->weights, column, k);
        if (job->weights.type != ISOBIT_I8) weight = quantise_weight(weight, job->balance[k], inverse);
        if (weight != weight) found.scale = NAN, weight = 0.0f;
        ((GLOBAL int8_t *)row_of(&job->integers, 0, k))[column] = (int8_t)weight;
        found.total += weight;
    }
    job->scales[column] = found;
}
