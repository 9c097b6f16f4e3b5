// The jobs that arrange sequences as rows of scratch.
#pragma once

#include "gpu/jobs/gemm.h"

// Which row of scratch holds each step of each sequence, for a *span* of steps. Steps are counted in the order that a
// direction takes them, so both directions have the same offsets. A sequence's *place* is its index in order of
// decreasing length. At each step, those that are still running therefore have the first rows, and padding has none.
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
enum { LENGTHS_AT_ONCE = 80 };

typedef struct lengths_job {
    GLOBAL int64_t *to_lengths;
    GLOBAL int *to_places; // May be NULL.
    int count;
    int places[LENGTHS_AT_ONCE];
    int64_t lengths[LENGTHS_AT_ONCE];
} lengths_job;

#define LENGTHS_POINTERS(X) X(to_lengths, to_lengths) X(to_places, to_places)

// Computes the starts from the lengths.
typedef struct offsets_job {
    sequence_offsets offsets;
} offsets_job;

// Copies between a [steps, batch, columns] tensor of any type, strides and alignment, and rows. The vectorised variant
// takes QUAD dense and aligned floating-point elements at a time, and neither adds nor pads.
typedef struct move_job {
    sequence_offsets offsets;
    bool outward;
    bool both; // It takes a second direction too, which lies `direction_pitch` further on.
    bool reversed[2];
    range added; // A value is added to what is there if the other direction reaches its position in one of these steps.

    GLOBAL char *data; // NULL stands for `filler` everywhere.
    int64_t direction_pitch, step_pitch, pitch;
    flat_axis sequences;      // A linear layer's rows may lie along several axes,
    int64_t first_sequence;   // and are moved some at a time.
    GLOBAL int *step_offsets; // For packed sequences, the index along the first axis at which each step starts.
    isobit_type type;
    quantisation quantiser; // For u8 and int8.
    float filler;
    bool flushes;                 // Inward, subnormals become zero.
    bool saturates;               // Outward, values stay within the range of f16.
    isobit_activation activation; // Outward.

    matrices rows;
    int64_t columns, width; // Inward, −0 fills the rest of the width. Its product with a zero weight changes no sum.
    int count;              // The tensor's rows within the span, with any padding.
    bool dense;             // Rows are long, of adjacent and aligned floats, which are only converted or flushed.
    int across_bits;        // 2^across_bits threads share a row.
} move_job;

#define MOVE_POINTERS(X) OFFSETS_POINTERS(X) X(data, data) X(step_offsets, step_offsets) X(rows, rows.data)
