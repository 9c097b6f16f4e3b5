// What the host tells the kernels of recurrent layers. Host and device both read this file.
#pragma once

#include "formulas/cell_rules.h"
#include "gpu/jobs.h"

// Every width is padded with zeros to a multiple of this, which is K of a tensor core's operand. So a kernel
// takes FOUR elements at a time, and never meets a tail.
enum { PADDING = 16, FOUR = 4 };

// GEMMs.

// A row-major matrix for each direction. Pitches are in bytes.
typedef struct matrices {
    GLOBAL char *data;
    int64_t pitch, direction_pitch;
    isobit_type type;
} matrices;

// Of a column of int8 weights: what an integer stands for, and the sum of them all.
typedef struct column_scale {
    float scale, total;
} column_scale;

// q = saturate(round(x·scale + shift)). A scale of 0 leaves each row to find its own.
typedef struct quantisation {
    float scale, shift;
} quantisation;

// sums = inputs · weights, which are [rows, depth] and [depth, columns]. Our kernels take f32 inputs and sums.
typedef struct gemm_job {
    int64_t rows, k, columns;
    int directions;
    bool accumulates;        // To what the sums hold.
    bool transposed;         // The inputs are stored as [depth, rows]. Then the rows are padded, and K need not be.
    bool tf32;               // Operands may be rounded to it.
    bool transposed_weights; // Only for a vendor's GEMM.
    matrices inputs, weights, sums;
    GLOBAL column_scale *scales; // As far apart as the weights, from one direction to the other.
    GLOBAL float *balance;       // Likewise: int8's factor for each input.
    quantisation quantiser;
} gemm_job;

#define GEMM_POINTERS(X) \
    X(inputs, inputs.data) X(weights, weights.data) X(sums, sums.data) X(scales, scales) X(balance, balance)

// A block makes one tile of the sums, and each thread FOUR by FOUR of them.
enum { TILE_COLUMNS = 64, THREADS_A_TILE_ROW = TILE_COLUMNS / (FOUR * FOUR) };

// Packing.

// Looks for a value that is not packable at this precision. It leaves any such one in `found`.
typedef struct check_job {
    int64_t rows, columns;
    table values;
    isobit_type precision;
    GLOBAL float *found;
} check_job;

#define CHECK_POINTERS(X) X(values, values.data) X(found, found)

typedef enum balance_pass { FIRST_FOR_INPUTS, FOR_OUTPUTS, LAST_FOR_INPUTS } balance_pass;

// One pass of the balancing in formulas/packing.h, over gates that take the same inputs. The outputs' means are kept in
// the steps of `scales`, which are not yet set.
typedef struct balance_job {
    balance_pass pass;
    int gates, inputs;
    int outputs, width; // Of one gate, before and after padding.
    table weights[MAX_PREACTS];
    GLOBAL column_scale *scales;
    GLOBAL float *balance;
} balance_job;

#define BALANCE_POINTERS(X)      \
    X(weights0, weights[0].data) \
    X(weights1, weights[1].data) \
    X(weights2, weights[2].data) X(weights3, weights[3].data) X(scales, scales) X(balance, balance)

// Makes int8 of one gate's weights, a column to a thread.
typedef struct quantise_job {
    int64_t k, columns;
    table weights, given_scales; // [columns, depth] and [columns].
    matrices integers;
    GLOBAL column_scale *scales;
    GLOBAL float *balance;
} quantise_job;

#define QUANTISE_POINTERS(X) \
    X(weights, weights.data) \
    X(given_scales, given_scales.data) X(integers, integers.data) X(scales, scales) X(balance, balance)

// Rows.

// Which row of scratch holds each step of each sequence, for a *span* of steps. Steps are counted in the order that a
// direction takes them, so both directions have the same timetable. Sequences take their places from the longest to the
// shortest, so those that are still running come first, and padding has no rows.
typedef struct sequence_offsets {
    int64_t first_step, all_steps;
    int steps, batch;
    // These are NULL if every sequence has every step.
    GLOBAL int64_t *lengths;
    GLOBAL int *places; // Of each sequence. Also NULL for packed sequences, which come sorted.
    GLOBAL int *starts; // Each step's first row, and then the count of rows.
} sequence_offsets;

#define OFFSETS_POINTERS(X) X(lengths, offsets.lengths) X(places, offsets.places) X(starts, offsets.starts)

// How many of `steps` steps from `first` a sequence takes.
static inline HOST_DEVICE int steps_within(int64_t length, int64_t first, int steps) {
    return length <= first ? 0 : length - first < steps ? (int)(length - first) : steps;
}

// Lengths reach the device as a kernel's arguments. A copy would wait for the host, or leave a graph pointing into it.
enum { LENGTHS_AT_ONCE = 96 };

typedef struct lengths_job {
    GLOBAL int64_t *to;
    int count;
    int64_t lengths[LENGTHS_AT_ONCE];
} lengths_job;

#define LENGTHS_POINTERS(X) X(to, to)

// Works out a timetable's starts from its lengths, and its places too if `placing`.
typedef struct offsets_job {
    sequence_offsets offsets;
    bool placing;
} offsets_job;

// Between a [steps, batch, columns] tensor of any type, strides and alignment, and rows. The packed variant takes FOUR
// dense and aligned floating-point elements at a time, and neither adds nor pads.
typedef struct move_job {
    sequence_offsets offsets;
    bool outward, reversed;
    range added; // A value is added to what is there if the other direction reaches its position in one of these steps.

    GLOBAL char *data; // NULL stands for `filler` everywhere.
    int64_t step_pitch, sequence_pitch, pitch;
    GLOBAL int *step_offsets; // For packed sequences, the index along the first axis at which each step starts.
    isobit_type type;
    quantisation quantiser; // For u8.
    float filler;

    matrices rows;
    int64_t columns, width; // Inward, zeros fill the rest of the width.
    int count;              // The tensor's rows within the span, with any padding.
    int across_bits;        // 2^across_bits threads share a row.
} move_job;

#define MOVE_POINTERS(X) OFFSETS_POINTERS(X) X(data, data) X(step_offsets, step_offsets) X(rows, rows.data)

// Steps.

// Where a row keeps each thing, in floats. Gradients have rows of the same form.
typedef struct row_layout {
    int x;
    int preacts;      // Each has a padded width of units. The peepholes' gradients follow the preacts'.
    int hidden, cell; // The state before the step.
    int inner, output;
    int ones; // To sum gradients by a GEMM.
    int end;
} row_layout;

typedef enum stage_formula { CELL_STAGE, RESET_STAGE, PROJECTION_STAGE } stage_formula;

// A step is one or two *stages*: a GEMM, and then a formula for each unit.
typedef struct stage {
    gemm_job gemm; // Over the rows of the whole span. It has no columns if it is made elsewhere.
    bool lagging;  // It takes the rows of the next step, whose gradients a backward pass has just found.
    stage_formula formula;
    int units, width; // Before and after padding. The GEMM has that width for each gate.
    int tile;         // The units that one block takes.
} stage;

enum { MAX_STAGES = 2, MAX_SEQUENCES = 4 };

// A block takes a tile of the units of a few sequences, in one direction. Blocks never wait for each other, so a launch
// has more than one stage or step only if one tile has all the units. The form is whether it goes backward.
typedef struct steps_job {
    sequence_offsets offsets;
    int first_step, step_count; // Backward, they count down.
    int sequences, tiles;       // The first is for each block.
    int stage_count;
    stage stages[MAX_STAGES];

    isobit_cell cell;
    int preacts;
    bool projected, taped;
    cell_rules rules[2];
    matrices peepholes;

    matrices values, gradients;
    row_layout at;
    int carried; // From this row on, each place has the state that outlasts the span.
} steps_job;

// clang-format off
#define STAGE_POINTERS(X, index)                                                                                 \
    X(inputs##index, stages[index].gemm.inputs.data) X(weights##index, stages[index].gemm.weights.data)    \
    X(sums##index, stages[index].gemm.sums.data) X(scales##index, stages[index].gemm.scales)                \
    X(balance##index, stages[index].gemm.balance)
#define STEPS_POINTERS(X)                                                                                        \
    OFFSETS_POINTERS(X) STAGE_POINTERS(X, 0) STAGE_POINTERS(X, 1) X(peepholes, peepholes.data)                 \
    X(values, values.data) X(gradients, gradients.data)
// clang-format on
