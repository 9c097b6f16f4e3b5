// A block that has one sequence to itself, and takes all its steps forward. The layer has one stage, the usual rules
// and floating-point weights. The form is its cell.
//
// A step is as fast as the weights can be read, so each thread keeps what it can of its FOUR columns in registers. The
// state stays on chip too, and the inputs' sums are asked for before the product.
#pragma once

#include "gpu/kernels/recurrent/cells.h"
#include "gpu/kernels/recurrent/rows.h"

// A thread's part of the depth is a few *strips*. It keeps the first ones, and the rest pass through one more.
enum { STRIP = PADDING, KEPT_STRIPS = 2 };

typedef struct sequence_memory {
    four_terms hidden[THREADS / FOUR], parts[THREADS];
} sequence_memory;

typedef struct column_share {
    int first_strip, strips, parts, pitch;
    const GLOBAL char *weights;
    four_terms rows[KEPT_STRIPS + 1][STRIP];
} column_share;

INLINE four_terms load_weights(const column_share *s, isobit_type type, int strip, int row) {
    return load_terms(type, s->weights + (strip * STRIP + row) * s->pitch, 0);
}

INLINE void take_share(const product_job *product, isobit_type type, int direction, column_share *s) {
    const int fours = (int)product->columns / FOUR, all_strips = (int)product->depth / STRIP;
    const int each = (all_strips + THREADS / fours - 1) / (THREADS / fours);
    s->parts = (all_strips + each - 1) / each;
    s->first_strip = thread_index() / fours * each;
    s->strips = min(each, all_strips - s->first_strip);
    s->pitch = (int)product->weights.pitch;
    s->weights =
        row_of(&product->weights, direction, s->first_strip * STRIP) + thread_index() % fours * FOUR * size_of(type);
    EACH_FROM (strip, 0, KEPT_STRIPS + 1)
        EACH_FROM (row, 0, STRIP)
            s->rows[strip][row] = strip < s->strips ? load_weights(s, type, strip, row) : zero_terms();
}

// Each row makes way for that of the strip `next` as soon as it is used, unless `replaced` is false.
INLINE four_terms add_strip(column_share *s, isobit_type type, int place, const LOCAL four_terms *hidden, bool replaced,
                            int next, four_terms sums) {
    EACH_FROM (row, 0, STRIP) {
        sums = add_products(type, sums, hidden[row / FOUR].of[row % FOUR], s->rows[place][row]);
        if (replaced) s->rows[place][row] = load_weights(s, type, next, row);
    }
    return sums;
}

// Steps go through the passing strips up and down by turns. So each starts with the one that is still in registers, and
// then those that are still in cache.
INLINE four_terms sum_columns(column_share *s, isobit_type type, bool downward, const LOCAL sequence_memory *shared) {
    const LOCAL four_terms *hidden = shared->hidden + s->first_strip * (STRIP / FOUR);
    const int way = downward ? -1 : 1;
    four_terms sums = zero_terms();
    int strip = downward ? s->strips - 1 : KEPT_STRIPS;
    NO_UNROLL
    for (int left = s->strips - KEPT_STRIPS - 1; left > 0; left--, strip += way)
        sums = add_strip(s, type, KEPT_STRIPS, hidden + strip * (STRIP / FOUR), true, strip + way, sums);
    EACH_FROM (place, 0, KEPT_STRIPS + 1)
        if (place < s->strips)
            sums = add_strip(s, type, place, hidden + (place < KEPT_STRIPS ? place : strip) * (STRIP / FOUR), false, 0,
                             sums);
    return sums;
}

INLINE void add_recurrent_sums(const steps_job *job, const column_share *s, const LOCAL sequence_memory *shared,
                               unit *u) {
    const int columns = (int)job->stages[0].product.columns, width = job->stages[0].width,
              first = job->slots - GATES_OF(job->cell);
    const LOCAL term *parts = (const LOCAL term *)shared->parts + thread_index();
    NO_UNROLL
    for (int part = 0; part < s->parts; part++)
        EACH_FROM (slot, 0, MAX_PREACTS)
            if (slot >= first && slot < job->slots)
                u->slot[slot] += as_vec(parts[part * columns + (slot - first) * width]);
}

INLINE void load_slots(const steps_job *job, site s, int row, unit *u) {
    EACH_FROM (slot, 0, MAX_PREACTS)
        if (slot < job->slots) u->slot[slot] = get(&job->values, s, row, job->at.slots + slot * s.width);
}

// Only a tape needs the slots, and any state but the last.
INLINE void finish_unit(const steps_job *job, site s, unit *u, LOCAL sequence_memory *shared) {
    const unit_state next = step_of((int)job->cell, usual_rules(), *u);
    u->hidden = s.padding ? 0.0f : next.hidden;
    u->cell = next.cell;
    shared->hidden[s.column / FOUR].of[s.column % FOUR] = as_bits(u->hidden);
    put(&job->values, s, s.row, job->at.output, next.hidden);
    if (!job->taped && s.next < job->carried) return;
    put(&job->values, s, s.next, job->at.hidden, next.hidden);
    if (HAS_CELL_STATE(job->cell)) put(&job->values, s, s.next, job->at.cell, next.cell);
    EACH_FROM (slot, 0, MAX_PREACTS)
        if (slot < job->slots) put(&job->values, s, s.row, job->at.slots + slot * s.width, u->slot[slot]);
}

INLINE void take_sequence(const steps_job *job, isobit_type type, LOCAL sequence_memory *shared) {
    const stage *only = &job->stages[0];
    const int directions = only->product.directions, place = block_index() / directions;
    site s = {(int)(block_index() % directions), thread_index(), only->width, place, 0, thread_index() >= only->units};
    const bool has_unit = s.column < s.width;
    await_earlier_work();
    column_share weights;
    take_share(&only->product, type, s.direction, &weights);
    unit u = zero_unit();
    if (has_unit) {
        u.hidden = get(&job->values, s, s.row, job->at.hidden);
        if (HAS_CELL_STATE(job->cell)) u.cell = get(&job->values, s, s.row, job->at.cell);
        shared->hidden[s.column / FOUR].of[s.column % FOUR] = as_bits(u.hidden);
    }
    for (int step = 1; s.row < job->carried; step++, s.row = s.next) {
        s.next = start_of(&job->when, step) + place;
        if (s.next >= start_of(&job->when, step + 1)) s.next = job->carried + place;
        block_barrier();
        if (has_unit) load_slots(job, s, s.row, &u);
        shared->parts[thread_index()] = sum_columns(&weights, type, step % 2 == 0, shared);
        block_barrier();
        if (has_unit) add_recurrent_sums(job, &weights, shared, &u);
        if (has_unit) finish_unit(job, s, &u, shared);
    }
}
