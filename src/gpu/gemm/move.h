// Moving values between any tensor and the padded rows that GEMMs take.
#pragma once

#include "gpu/gemm/matrices.h"

static inline sequence_offsets one_step(int64_t rows) {
    return (sequence_offsets){.all_steps = 1, .steps = 1, .batch = (int)rows};
}

static inline flat_axis evenly(int64_t pitch) { return (flat_axis){1, .pitch = {pitch}}; }

static inline move_job rows_job(matrices to, int64_t rows, int64_t columns) {
    return (move_job){one_step(rows), .sequences = evenly(0), .type = ISOBIT_F32,
                      .rows = to,     .columns = columns,     .width = columns};
}

// Whether the tensor has floats that can be taken so many at a time.
bool isobit_gpu_has_dense_rows(const move_job *job, int elements);

isobit_status isobit_gpu_move(gpu_plan *plan, move_job *job);

// These two write one direction. The vector is the caller's, and is not yet bound. Flushing applies to the sum.
isobit_status isobit_gpu_fill(gpu_plan *plan, matrices to, int64_t rows, int64_t columns, float value);
isobit_status isobit_gpu_add_vector(gpu_plan *plan, matrices to, const isobit_tensor *vector, bool flushes);
