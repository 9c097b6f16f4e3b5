// Presents part of a panel to a kernel.
#pragma once

#include "cpu/norm/staging.h"

// Fills in everything but the sums.
void isobit_open_tile(const panel *at, thread_scratch *thread, const pass *current, area where, norm_tile *tile);

// Copies back the results that were staged.
void isobit_close_tile(const panel *at, const thread_scratch *thread, const pass *current, area where,
                       const norm_tile *tile);

// Reads part of a weight or bias as f32. An absent one is `neutral` throughout.
void isobit_read_parameter(const cpu_kernels *kernels, const isobit_tensor *tensor, float neutral, range part,
                           float *to);

static inline void fill_floats(float *array, int64_t count, float value) {
    for (int64_t i = 0; i < count; i++) array[i] = value;
}

// Adding −0 changes nothing, not even the sign of a zero.
#define NEUTRAL_WEIGHT 1.0f
#define NEUTRAL_BIAS (-0.0f)
