// A forward kernel in which one block takes all the time steps of one sequence. The layer must have one stage, the
// usual rules and floating-point weights. The variant's form is the cell.
//
// A step is bound by reading the weights, so each thread keeps what it can of its FOUR columns in registers. The state
// stays on chip too, and the inputs' sums are loaded before the GEMM to hide their latency.
#pragma once

#include "gpu/kernels/recurrent/cells.h"
#include "gpu/kernels/recurrent/rows.h"

// A thread's part of K is a few K fragments. The first ones stay in registers, and the rest stream through one more.
enum { K_FRAGMENT = PADDING, KEPT_FRAGMENTS = 2 };

typedef struct sequence_memory {
    four_terms hidden[THREADS / FOUR], parts[THREADS];
} sequence_memory;

typedef struct weight_columns {
    int first_fragment, fragments, parts, pitch;
    const GLOBAL char *weights;
    four_terms rows[KEPT_FRAGMENTS + 1][K_FRAGMENT];
} weight_columns;

INLINE four_terms load_weights(const weight_columns *s, isobit_type type, int fragment, int row) {
    return load_terms(type, s->weights + (fragment * K_FRAGMENT + row) * s->pitch, 0);
}

INLINE void load_columns(const gemm_job *gemm, isobit_type type, int direction, weight_columns *s) {
    const int fours = (int)gemm->columns / FOUR, all_fragments = (int)gemm->k / K_FRAGMENT;
    const int each = (all_fragments + THREADS / fours - 1) / (THREADS / fours);
    s->parts = (all_fragments + each - 1) / each;
    s->first_fragment = thread_index() / fours * each;
    s->fragments = min(each, all_fragments - s->first_fragment);
    s->pitch = (int)gemm->weights.pitch;
    s->weights = row_of(&gemm->weights, direction, s->first_fragment * K_FRAGMENT) +
                 thread_index() % fours * FOUR * size_of(type);
    EACH_FROM (fragment, 0, KEPT_FRAGMENTS + 1)
        EACH_FROM (row, 0, K_FRAGMENT)
            s->rows[fragment][row] = fragment < s->fragments ? load_weights(s, type, fragment, row) : zero_terms();
}

// If `replaced`, each row of weights is reloaded from the fragment `next` as soon as it has been used.
INLINE four_terms add_fragment(weight_columns *s, isobit_type type, int place, const LOCAL four_terms *hidden,
                               bool replaced, int next, four_terms sums) {
    EACH_FROM (row, 0, K_FRAGMENT) {
        sums = add_products(type, sums, hidden[row / FOUR].of[row % FOUR], s->rows[place][row]);
        if (replaced) s->rows[place][row] = load_weights(s, type, next, row);
    }
    return sums;
}

// Successive steps go through the streamed fragments in opposite orders. So each starts with the one that is still in
// registers, and then those that are still in cache.
INLINE four_terms sum_columns(weight_columns *s, isobit_type type, bool downward, const LOCAL sequence_memory *shared) {
    const LOCAL four_terms *hidden = shared->hidden + s->first_fragment * (K_FRAGMENT / FOUR);
    const int way = downward ? -1 : 1;
    four_terms sums = zero_terms();
    int fragment = downward ? s->fragments - 1 : KEPT_FRAGMENTS;
    NO_UNROLL
    for (int left = s->fragments - KEPT_FRAGMENTS - 1; left > 0; left--, fragment += way)
        sums =
            add_fragment(s, type, KEPT_FRAGMENTS, hidden + fragment * (K_FRAGMENT / FOUR), true, fragment + way, sums);
    EACH_FROM (place, 0, KEPT_FRAGMENTS + 1)
        if (place < s->fragments)
            sums =
                add_fragment(s, type, place, hidden + (place < KEPT_FRAGMENTS ? place : fragment) * (K_FRAGMENT / FOUR),
                             false, 0, sums);
    return sums;
}

INLINE void add_recurrent_sums(const steps_job *job, const weight_columns *s, const LOCAL sequence_memory *shared,
                               unit *u) {
    const int columns = (int)job->stages[0].gemm.columns, width = job->stages[0].width,
              first = job->preacts - GATES_OF(job->cell);
    const LOCAL term *parts = (const LOCAL term *)shared->parts + thread_index();
    NO_UNROLL
    for (int part = 0; part < s->parts; part++)
        EACH_FROM (preact, 0, MAX_PREACTS)
            if (preact >= first && preact < job->preacts)
                u->preact[preact] += as_vec(parts[part * columns + (preact - first) * width]);
}

INLINE void load_preacts(const steps_job *job, work_item s, int row, unit *u) {
    EACH_FROM (preact, 0, MAX_PREACTS)
        if (preact < job->preacts) u->preact[preact] = get(&job->values, s, row, job->at.preacts + preact * s.width);
}

// The preacts, and every state but the last, are stored only for a tape.
INLINE void finish_unit(const steps_job *job, work_item s, unit *u, LOCAL sequence_memory *shared) {
    const unit_state next = step_of((int)job->cell, usual_rules(), *u);
    u->hidden = s.padding ? 0.0f : next.hidden;
    u->cell = next.cell;
    shared->hidden[s.column / FOUR].of[s.column % FOUR] = as_bits(u->hidden);
    put(&job->values, s, s.row, job->at.output, next.hidden);
    if (!job->taped && s.next < job->carried) return;
    put(&job->values, s, s.next, job->at.hidden, next.hidden);
    if (HAS_CELL_STATE(job->cell)) put(&job->values, s, s.next, job->at.cell, next.cell);
    EACH_FROM (preact, 0, MAX_PREACTS)
        if (preact < job->preacts) put(&job->values, s, s.row, job->at.preacts + preact * s.width, u->preact[preact]);
}

INLINE void take_sequence(const steps_job *job, isobit_type type, LOCAL sequence_memory *shared) {
    const stage *only = &job->stages[0];
    const int directions = only->gemm.directions, place = block_index() / directions;
    work_item s = {(int)(block_index() % directions), thread_index(), only->width, place, 0,
                   thread_index() >= only->units};
    const bool has_unit = s.column < s.width;
    await_earlier_work();
    weight_columns weights;
    load_columns(&only->gemm, type, s.direction, &weights);
    unit u = zero_unit();
    if (has_unit) {
        u.hidden = get(&job->values, s, s.row, job->at.hidden);
        if (HAS_CELL_STATE(job->cell)) u.cell = get(&job->values, s, s.row, job->at.cell);
        shared->hidden[s.column / FOUR].of[s.column % FOUR] = as_bits(u.hidden);
    }
    for (int step = 1; s.row < job->carried; step++, s.row = s.next) {
        s.next = start_of(&job->offsets, step) + place;
        if (s.next >= start_of(&job->offsets, step + 1)) s.next = job->carried + place;
        block_barrier();
        if (has_unit) load_preacts(job, s, s.row, &u);
        shared->parts[thread_index()] = sum_columns(&weights, type, step % 2 == 0, shared);
        block_barrier();
        if (has_unit) add_recurrent_sums(job, &weights, shared, &u);
        if (has_unit) finish_unit(job, s, &u, shared);
    }
}
