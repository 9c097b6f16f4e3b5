// A stage's formula for one unit of one row, forward and backward.
#pragma once

#include "formulas/cell.h"
#include "gpu/jobs/steps.h"
#include "gpu/kernels/gemm/terms.h"

typedef struct work_item {
    int direction, column, width;
    int row;
    int next;     // The row that has the state after this step.
    bool padding; // Such a unit writes zeros, since a GEMM will read them.
} work_item;

INLINE float get(const matrices *rows, work_item s, int row, int part) {
    return floats_of(rows, s.direction, row)[part + s.column];
}

INLINE void put(const matrices *rows, work_item s, int row, int part, float x) {
    floats_of(rows, s.direction, row)[part + s.column] = s.padding ? 0.0f : x;
}

INLINE unit load_unit(const steps_job *job, work_item s) {
    unit u = zero_unit();
    EACH_FROM (preact, 0, MAX_PREACTS)
        if (preact < job->preacts) u.preact[preact] = get(&job->values, s, s.row, job->at.preacts + preact * s.width);
    if (HAS_CELL_STATE(job->cell)) u.cell = get(&job->values, s, s.row, job->at.cell);
    if (!HAS_CELL_STATE(job->cell)) u.hidden = get(&job->values, s, s.row, job->at.hidden);
    if (job->rules[0].attends) u.attention = floats_of(&job->values, s.direction, s.row)[job->at.attention];
    EACH_FROM (which, 0, PEEPHOLES)
        if (job->rules[0].peepholes) u.peephole[which] = get(&job->peepholes, s, which, 0);
    return u;
}

INLINE void emit(const steps_job *job, work_item s, float hidden) {
    put(&job->values, s, s.row, job->at.output, hidden);
    put(&job->values, s, s.next, job->at.hidden, hidden);
}

INLINE void step_unit(const steps_job *job, stage_formula formula, cell_rules rules, work_item s) {
    if (formula == PROJECTION_STAGE) {
        emit(job, s, flush_subnormal(get(&job->values, s, s.row, job->at.output)));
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

INLINE float output_gradient(const steps_job *job, work_item s) {
    return get(&job->gradients, s, s.row, job->at.output) + get(&job->gradients, s, s.next, job->at.hidden);
}

INLINE void backward_projection(const steps_job *job, work_item s) {
    put(&job->gradients, s, s.row, job->at.output, output_gradient(job, s));
    put(&job->gradients, s, s.row, job->at.hidden, 0.0f);
}

// This and backward_cell also restore the inner value, which the weights' gradients need and the tape does not keep.
INLINE void backward_reset(const steps_job *job, cell_rules rules, work_item s) {
    const matrices *gradients = &job->gradients;
    const unit u = load_unit(job, s);
    const state_gradient next = {get(gradients, s, s.row, job->at.inner), 0.0f, 0.0f};
    const unit d = gru_reset_gradient(rules, u, next);
    put(gradients, s, s.row, job->at.hidden, get(gradients, s, s.row, job->at.hidden) + d.hidden);
    put(gradients, s, s.row, job->at.preacts + GRU_RESET * s.width, d.preact[GRU_RESET]);
    put(&job->values, s, s.row, job->at.inner, gru_reset_step(rules, u).hidden);
}

INLINE void backward_cell(const steps_job *job, cell_rules rules, work_item s) {
    const matrices *gradients = &job->gradients;
    const unit u = load_unit(job, s);
    const state_gradient next = {job->projected ? get(gradients, s, s.row, job->at.inner) : output_gradient(job, s),
                                 HAS_CELL_STATE(job->cell) ? get(gradients, s, s.next, job->at.cell) : 0.0f, 0.0f};
    const unit d = gradient_of(job->cell, rules, u, next);
    EACH_FROM (preact, 0, MAX_PREACTS)
        if (preact < job->preacts) put(gradients, s, s.row, job->at.preacts + preact * s.width, d.preact[preact]);
    EACH_FROM (which, 0, PEEPHOLES)
        if (rules.peepholes)
            put(gradients, s, s.row, job->at.preacts + (MAX_PREACTS + which) * s.width, d.peephole[which]);
    if (rules.attends) put(gradients, s, s.row, job->at.preacts + job->preacts * s.width, d.attention);
    if (HAS_CELL_STATE(job->cell)) put(gradients, s, s.row, job->at.cell, d.cell);
    if (job->projected) {
        put(&job->values, s, s.row, job->at.inner, lstm_step(rules, u).hidden);
    } else {
        put(gradients, s, s.row, job->at.hidden, d.hidden);
    }
}

INLINE void backward_unit(const steps_job *job, stage_formula formula, cell_rules rules, work_item s) {
    if (formula == PROJECTION_STAGE) {
        backward_projection(job, s);
    } else if (formula == RESET_STAGE) {
        backward_reset(job, rules, s);
    } else {
        backward_cell(job, rules, s);
    }
}
