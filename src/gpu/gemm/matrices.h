// Matrices on a GPU, and packed weights.
//
// A packed matrix is [inputs, outputs], row-major, with every size padded with zeros. Neighbouring threads then read
// neighbouring weights, and a vendor's library takes it as it is.
#pragma once

#include "gpu/copy.h"
#include "gpu/views.h"
#include "ops/weights.h"

typedef struct packed_matrix {
    matrices weights;
    int64_t k, columns;
    column_scale *scales; // These two are for int8.
    float *balance;
} packed_matrix;

static inline int padded(int64_t count) { return (int)round_up(count, PADDING); }

// The address of a place that src/ops has worked out in a network's weights, as though their memory were a pointer.
static inline char *packed_address(gpu_plan *plan, const packed_weights *weights, const char *place) {
    return aligned(isobit_gpu_bind(&plan->buffers, weights->memory)) + (place - weights_data(weights));
}

static inline table bound_table(gpu_plan *plan, const isobit_tensor *tensor) {
    const isobit_tensor view = bound(plan, tensor);
    return table_of(&view);
}

// Room for a matrix for each direction.
static inline matrices take_matrices(arena *memory, isobit_type type, int directions, int64_t rows, int64_t columns) {
    const int64_t pitch = columns * isobit_type_size(type), bytes = mul_sat(rows, pitch);
    return (matrices){arena_take(memory, directions, bytes), pitch, bytes, type};
}

// The part from that row and column on.
static inline matrices matrices_from(matrices m, int64_t row, int64_t column) {
    if (m.data) m.data += row * m.pitch + column * isobit_type_size(m.type);
    return m;
}

static inline matrices one_direction(matrices m, int direction) {
    if (m.data) m.data += direction * m.direction_pitch;
    return m;
}

static inline packed_matrix packed_columns(packed_matrix m, range columns) {
    return (packed_matrix){matrices_from(m.weights, 0, columns.first), m.k, columns.count,
                           m.scales ? m.scales + columns.first : NULL, m.balance};
}

static inline packed_matrix float_weights(matrices weights, int64_t k_size, int64_t columns) {
    return (packed_matrix){weights, k_size, columns, NULL, NULL};
}

static inline packed_matrix slice_of_k(packed_matrix m, range rows) {
    return float_weights(matrices_from(m.weights, rows.first, 0), rows.count, m.columns);
}

// The first direction's.
static inline isobit_tensor as_tensor(matrices m, int64_t rows, int64_t columns) {
    return (isobit_tensor){m.data, 0, m.type, 2, {rows, columns}, {m.pitch / isobit_type_size(m.type), 1}};
}

// The same in the caller's order: [outputs, inputs].
static inline isobit_tensor as_weights(matrices m, const isobit_tensor *like) {
    return isobit_move_axis(as_tensor(m, like->shape[1], like->shape[0]), 0, 1);
}

static inline packed_matrix take_packed_matrix(arena *memory, isobit_type type, int64_t k_size, int64_t columns,
                                               int64_t direction_pitch) {
    const int64_t pitch = columns * isobit_type_size(type);
    packed_matrix m =
        float_weights((matrices){arena_take(memory, k_size, pitch), pitch, direction_pitch, type}, k_size, columns);
    if (type != ISOBIT_I8 || !k_size || !columns) return m;
    m.scales = TAKE(memory, column_scale, columns);
    m.balance = TAKE(memory, float, k_size);
    return m;
}
