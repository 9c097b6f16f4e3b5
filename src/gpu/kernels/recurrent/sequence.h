// A forward kernel in which one block takes all the time steps of one sequence. The layer must have one stage, the
// usual rules and floating-point weights.
//
// A step is bound by reading the weights, so each thread keeps what it can of its columns in registers. The state stays
// on chip too, and the inputs' sums are loaded a step ahead to hide their latency.
#pragma once

#include "gpu/kernels/recurrent/cells.h"
#include "gpu/kernels/recurrent/rows.h"

// A thread has up to QUAD columns, THREADS apart. It keeps their first K fragments, and streams the rest.
enum { K_FRAGMENT = PADDING, KEPT_WEIGHTS = 12 * K_FRAGMENT };

typedef struct sequence_memory {
    four_terms hidden[THREADS / QUAD];
    float sums[QUAD * THREADS];
} sequence_memory;

typedef struct weight_columns {
    int k, pitch;
    int columns[QUAD]; // A thread that lacks a column repeats the last.
    const GLOBAL char *weights;
    float kept[KEPT_WEIGHTS];
} weight_columns;

// The count of columns is an argument everywhere. As a member of the struct, it would not be known to be constant while
// loops are unrolled, and the kept weights would go to the stack. Streaming four columns takes registers too.
#define KEPT_K(count) (KEPT_WEIGHTS / (count) - ((count) == QUAD ? K_FRAGMENT : 0))

INLINE float load_weight(const weight_columns *item, isobit_type type, int k, int i) {
    return load_element(item->weights + k * item->pitch + item->columns[i] * size_of(type), type);
}

INLINE void load_columns(const gemm_job *gemm, isobit_type type, int direction, int count, weight_columns *item) {
    item->k = (int)gemm->k;
    item->pitch = (int)gemm->weights.pitch;
    item->weights = row_of(&gemm->weights, direction, 0);
    EACH_FROM (i, 0, count) item->columns[i] = min(thread_index() + i * THREADS, (int)gemm->columns - 1);
    EACH_FROM (k, 0, KEPT_K(count))
        EACH_FROM (i, 0, count) item->kept[k * count + i] = k < item->k ? load_weight(item, type, k, i) : 0.0f;
}

INLINE float hidden_at(const LOCAL sequence_memory *shared, int k) {
    return as_vec(shared->hidden[k / QUAD].of[k % QUAD]);
}

INLINE void add_recurrent_products(const weight_columns *item, isobit_type type, int count,
                                   const LOCAL sequence_memory *shared, float *sums) {
    EACH_FROM (fragment, 0, KEPT_K(count) / K_FRAGMENT) {
        if (fragment * K_FRAGMENT >= item->k) break;
        EACH_FROM (k, fragment * K_FRAGMENT, (fragment + 1) * K_FRAGMENT)
            EACH_FROM (i, 0, count) sums[i] = vec_fma(hidden_at(shared, k), item->kept[k * count + i], sums[i]);
    }
    NO_UNROLL
    for (int first = KEPT_K(count); first < item->k; first += K_FRAGMENT)
        EACH_FROM (k, 0, K_FRAGMENT)
            EACH_FROM (i, 0, count)
                sums[i] = vec_fma(hidden_at(shared, first + k), load_weight(item, type, first + k, i), sums[i]);
}

// A carried row has none.
INLINE void load_input_sums(const steps_job *job, const weight_columns *item, int count, int direction, int row,
                            float *sums) {
    EACH_FROM (i, 0, count)
        sums[i] = row < job->carried ? floats_of(&job->stages[0].gemm.sums, direction, row)[item->columns[i]] : 0.0f;
}

// The preacts, and every state but the last, are stored only for a tape.
INLINE void finish_unit(const steps_job *job, work_item item, unit *u, LOCAL sequence_memory *shared) {
    const int first = job->preacts - GATES_OF(job->cell);
    EACH_FROM (preact, first, job->preacts)
        u->preact[preact] = shared->sums[(preact - first) * item.width + item.column];
    const unit_state next = step_of((int)job->cell, usual_rules(), *u);
    u->hidden = item.padding ? 0.0f : next.hidden;
    u->cell = next.cell;
    shared->hidden[item.column / QUAD].of[item.column % QUAD] = as_bits(u->hidden);
    put(&job->values, item, item.row, job->at.output, next.hidden);
    if (!job->taped && item.next < job->carried) return;
    put(&job->values, item, item.next, job->at.hidden, next.hidden);
    if (HAS_CELL_STATE(job->cell)) put(&job->values, item, item.next, job->at.cell, next.cell);
    EACH_FROM (preact, 0, MAX_PREACTS)
        if (preact < job->preacts)
            put(&job->values, item, item.row, job->at.preacts + preact * item.width, u->preact[preact]);
}

INLINE void take_sequence(const steps_job *job, isobit_type type, int count, LOCAL sequence_memory *shared) {
    const stage *only = &job->stages[0];
    const int directions = only->gemm.directions, place = block_index() / directions;
    work_item item = {(int)(block_index() % directions), thread_index(), only->width, place, 0,
                      thread_index() >= only->units};
    const bool has_unit = item.column < item.width;
    await_earlier_work();
    weight_columns weights;
    load_columns(&only->gemm, type, item.direction, count, &weights);
    unit u = zero_unit();
    if (has_unit) {
        u.hidden = get(&job->values, item, item.row, job->at.hidden);
        if (HAS_CELL_STATE(job->cell)) u.cell = get(&job->values, item, item.row, job->at.cell);
        shared->hidden[item.column / QUAD].of[item.column % QUAD] = as_bits(u.hidden);
    }
    float sums[QUAD], ahead[QUAD];
    load_input_sums(job, &weights, count, item.direction, item.row, ahead);
    for (int step = 1; item.row < job->carried; step++, item.row = item.next) {
        item.next = start_of(&job->offsets, step) + place;
        if (item.next >= start_of(&job->offsets, step + 1)) item.next = job->carried + place;
        block_memory_barrier(); // A tape overwrites the sums that other threads have loaded.
        EACH_FROM (i, 0, count) sums[i] = ahead[i];
        load_input_sums(job, &weights, count, item.direction, item.next, ahead);
        if (has_unit && job->cell == ISOBIT_GRU)
            u.preact[GRU_CANDIDATE] = get(&job->values, item, item.row, job->at.preacts);
        add_recurrent_products(&weights, type, count, shared, sums);
        EACH_FROM (i, 0, count) shared->sums[thread_index() + i * THREADS] = sums[i];
        block_barrier();
        if (has_unit) finish_unit(job, item, &u, shared);
    }
}
