// The jobs of a single step whose weights are read where they lie: one launch for all its GEMMs, and one for its cells.
#pragma once

#include "formulas/cell_rules.h"
#include "gpu/jobs/kernel.h"

// A table for each of the first `count` gates or preacts. They differ only in where they start.
typedef struct gated_table {
    table first;
    int64_t offsets[MAX_PREACTS];
    int count;
} gated_table;

// A preact has a part from x and W, and one from h and R.
enum { INPUT_PART, RECURRENT_PART, PARTS };

// The form of either kernel is whether it runs backward. Then `preacts` and `biases` are gradients.
typedef struct unpacked_gemm_job {
    int batch, units, gates, widths[PARTS];
    table inputs[PARTS];
    gated_table weights[PARTS], biases[PARTS], preacts;

    // Only in backward.
    gated_table weight_gradients[PARTS];
    table input_gradients[PARTS];
    table bypass; // The part of h's gradient that does not pass through R.
} unpacked_gemm_job;

// clang-format off
#define UNPACKED_GEMM_POINTERS(X)                                                                                   \
    X(x, inputs[0].data) X(h, inputs[1].data) X(w, weights[0].first.data) X(r, weights[1].first.data)               \
    X(w_bias, biases[0].first.data) X(r_bias, biases[1].first.data) X(preacts, preacts.first.data)                  \
    X(dw, weight_gradients[0].first.data) X(dr, weight_gradients[1].first.data)                                     \
    X(dx, input_gradients[0].data) X(dh, input_gradients[1].data) X(bypass, bypass.data)
// clang-format on

// A block computes a tile of one GEMM's result, with this many columns and a row for every so many of its threads.
enum { UNPACKED_TILE_COLUMNS = 32, THREADS_PER_UNPACKED_ROW = 8 };

typedef struct state_tables {
    table hidden, cell;
} state_tables;

typedef struct unpacked_cell_job {
    int batch, units;
    isobit_cell cell;
    cell_rules rules;
    gated_table preacts, preact_gradients;
    state_tables initial; // What the step starts from.
    state_tables final;   // In backward, this and y are gradients that are read.
    table y;
    state_tables written; // Forward copies the initial state here, for the tape. Backward writes its gradient.
} unpacked_cell_job;

// clang-format off
#define UNPACKED_CELL_POINTERS(X)                                                                                   \
    X(preacts, preacts.first.data) X(dpreacts, preact_gradients.first.data) X(h, initial.hidden.data)               \
    X(c, initial.cell.data) X(final_h, final.hidden.data) X(final_c, final.cell.data) X(y, y.data)                  \
    X(written_h, written.hidden.data) X(written_c, written.cell.data)
// clang-format on

// The GEMMs of a launch. Forward has one for each preact. Backward has one for each input's gradient, and then for each
// gate one for each part's weights and biases.
typedef enum unpacked_result { PREACT_RESULT, INPUT_RESULT, WEIGHT_RESULT, BIAS_RESULT } unpacked_result;

typedef struct unpacked_gemm {
    unpacked_result result;
    int part, gate;
    int rows, columns; // Of the result. It has no rows if it is not wanted.
} unpacked_gemm;

static inline HOST_DEVICE int unpacked_gemm_count(const unpacked_gemm_job *job, bool backward) {
    return backward ? PARTS + 2 * PARTS * job->gates : job->preacts.count;
}

static inline HOST_DEVICE unpacked_gemm unpacked_gemm_at(const unpacked_gemm_job *job, bool backward, int index) {
    unpacked_gemm g = {PREACT_RESULT, 0, index, job->batch, job->units};
    if (!backward) return g;
    g.part = index % PARTS;
    g.columns = job->widths[g.part];
    if (index < PARTS) {
        g.result = INPUT_RESULT;
        g.rows = job->input_gradients[g.part].type ? job->batch : 0;
        return g;
    }
    const bool is_bias = index / PARTS % 2 == 0;
    g.result = is_bias ? BIAS_RESULT : WEIGHT_RESULT;
    g.gate = (index - PARTS) / (2 * PARTS);
    g.rows = g.gate < (is_bias ? job->biases[g.part].count : job->weight_gradients[g.part].count) ? job->units : 0;
    if (is_bias) g.columns = 1;
    return g;
}

static inline HOST_DEVICE int tiles_across(unpacked_gemm g) {
    return (g.columns + UNPACKED_TILE_COLUMNS - 1) / UNPACKED_TILE_COLUMNS;
}

static inline HOST_DEVICE int64_t tile_count(unpacked_gemm g, int threads) {
    const uint32_t rows = threads / THREADS_PER_UNPACKED_ROW;
    return (int64_t)((g.rows + rows - 1) / rows) * tiles_across(g);
}
