// A stage's formula for one unit of one row, forward and backward.
#pragma once

#include "formulas/cell.h"
#include "gpu/kernels/recurrent/terms.h"

typedef struct site {
    int direction, column, width;
    int row;
    int next;     // The row that has the state after this step.
    bool padding; // Such a unit writes zeros, since a product will read them.
} site;

INLINE float get(const matrices *rows, site s, int row, int part) {
    return floats_of(rows, s.direction, row)[part + s.column];
}

INLINE void put(const matrices *rows, site s, int row, int part, float x) {
    floats_of(rows, s.direction, row)[part + s.column] = s.padding ? 0.0f : x;
}

INLINE unit load_unit(const steps_job *job, site s) {
    unit u = zero_unit();
    EACH_FROM (slot, 0, MAX_PREACTS)
        if (slot < job->slots) u.preact[slot] = get(&job->values, s, s.row, job->at.slots + slot * s.width);
    if (HAS_CELL_STATE(job->cell)) u.cell = get(&job->values, s, s.row, job->at.cell);
    if (!HAS_CELL_STATE(job->cell)) u.hidden = get(&job->values, s, s.row, job->at.hidden);
    EACH_FROM (which, 0, PEEPHOLES)
        if (job->rules[0].peepholes) u.peephole[which] = get(&job->peepholes, s, which, 0);
    return u;
}

INLINE void emit(const steps_job *job, site s, float hidden) {
    put(&job->values, s, s.row, job->at.output, hidden);
    put(&job->values, s, s.next, job->at.hidden, hidden);
}

INLINE void step_unit(const steps_job *job, stage_formula formula, cell_rules rules, site s) {
    if (formula == PROJECTION_STAGE) {
        emit(job, s, get(&job->values, s, s.row, job->at.output));
        return;
    }
    const unit u = load_unit(job, s);
    const unit_state next = step_of(formula == RESET_STAGE ? GRU_RESET_FORMULA : (int)job->cell, rules, u);
    if (HAS_CELL_STATE(job->cell)) put(&job->values, s, s.next, job->at.cell, next.cell);
    if (formula == RESET_STAGE || job->projected) {
        put(&job->values, s, s.row, job->at.inner, next.hidden);
    } else {
        emit(job, s, next.hidden);
    }
}

INLINE float output_gradient(const steps_job *job, site s) {
    return get(&job->gradients, s, s.row, job->at.output) + get(&job->gradients, s, s.next, job->at.hidden);
}

INLINE void unwind_projection(const steps_job *job, site s) {
    put(&job->gradients, s, s.row, job->at.output, output_gradient(job, s));
    put(&job->gradients, s, s.row, job->at.hidden, 0.0f);
}

// This and unwind_cell also restore the inner value, which the weights' gradients need and the tape does not keep.
INLINE void unwind_reset(const steps_job *job, cell_rules rules, site s) {
    const matrices *gradients = &job->gradients;
    const unit u = load_unit(job, s);
    const state_gradient next = {get(gradients, s, s.row, job->at.inner), 0.0f, 0.0f};
    const unit d = gru_reset_gradient(rules, u, next);
    put(gradients, s, s.row, job->at.hidden, get(gradients, s, s.row, job->at.hidden) + d.hidden);
    put(gradients, s, s.row, job->at.slots + GRU_RESET * s.width, d.preact[GRU_RESET]);
    put(&job->values, s, s.row, job->at.inner, gru_reset_step(rules, u).hidden);
}

INLINE void unwind_cell(const steps_job *job, cell_rules rules, site s) {
    const matrices *gradients = &job->gradients;
    const unit u = load_unit(job, s);
    const state_gradient next = {job->projected ? get(gradients, s, s.row, job->at.inner) : output_gradient(job, s),
                                 HAS_CELL_STATE(job->cell) ? get(gradients, s, s.next, job->at.cell) : 0.0f, 0.0f};
    const unit d = gradient_of(job->cell, rules, u, next);
    EACH_FROM (slot, 0, MAX_PREACTS)
        if (slot < job->slots) put(gradients, s, s.row, job->at.slots + slot * s.width, d.preact[slot]);
    EACH_FROM (which, 0, PEEPHOLES)
        if (rules.peepholes)
            put(gradients, s, s.row, job->at.slots + (MAX_PREACTS + which) * s.width, d.peephole[which]);
    if (HAS_CELL_STATE(job->cell)) put(gradients, s, s.row, job->at.cell, d.cell);
    if (job->projected) {
        put(&job->values, s, s.row, job->at.inner, lstm_step(rules, u).hidden);
    } else {
        put(gradients, s, s.row, job->at.hidden, d.hidden);
    }
}

INLINE void unwind_unit(const steps_job *job, stage_formula formula, cell_rules rules, site s) {
    if (formula == PROJECTION_STAGE) {
        unwind_projection(job, s);
    } else if (formula == RESET_STAGE) {
        unwind_reset(job, rules, s);
    } else {
        unwind_cell(job, rules, s);
    }
}
