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

INLINE float get(const matrices *rows, work_item item, int row, int part) {
    return floats_of(rows, item.direction, row)[part + item.column];
}

INLINE void put(const matrices *rows, work_item item, int row, int part, float x) {
    floats_of(rows, item.direction, row)[part + item.column] = item.padding ? 0.0f : x;
}

INLINE unit load_unit(const steps_job *job, work_item item) {
    unit u = zero_unit();
    EACH_FROM (preact, 0, MAX_PREACTS)
        if (preact < job->preacts)
            u.preact[preact] = get(&job->values, item, item.row, job->at.preacts + preact * item.width);
    if (HAS_CELL_STATE(job->cell)) u.cell = get(&job->values, item, item.row, job->at.cell);
    if (!HAS_CELL_STATE(job->cell)) u.hidden = get(&job->values, item, item.row, job->at.hidden);
    if (job->rules[0].attends) u.attention = floats_of(&job->values, item.direction, item.row)[job->at.attention];
    EACH_FROM (which, 0, PEEPHOLES)
        if (job->rules[0].peepholes) u.peephole[which] = get(&job->peepholes, item, which, 0);
    return u;
}

INLINE void emit(const steps_job *job, work_item item, float hidden) {
    put(&job->values, item, item.row, job->at.output, hidden);
    put(&job->values, item, item.next, job->at.hidden, hidden);
}

INLINE void step_unit(const steps_job *job, stage_formula formula, cell_rules rules, work_item item) {
    if (formula == PROJECTION_STAGE) {
        unit product = zero_unit();
        product.preact[0] = get(&job->values, item, item.row, job->at.output);
        emit(job, item, projection_step(product).hidden);
        return;
    }
    const unit u = load_unit(job, item);
    const unit_state next = step_of(formula == RESET_STAGE ? GRU_RESET_FORMULA : (int)job->cell, rules, u);
    if (HAS_CELL_STATE(job->cell)) put(&job->values, item, item.next, job->at.cell, next.cell);
    if (formula == RESET_STAGE || job->projected) {
        put(&job->values, item, item.row, job->at.inner, next.hidden);
    } else {
        emit(job, item, next.hidden);
    }
}

INLINE float output_gradient(const steps_job *job, work_item item) {
    return get(&job->gradients, item, item.row, job->at.output) + get(&job->gradients, item, item.next, job->at.hidden);
}

INLINE void backward_projection(const steps_job *job, work_item item) {
    put(&job->gradients, item, item.row, job->at.output, output_gradient(job, item));
    put(&job->gradients, item, item.row, job->at.hidden, 0.0f);
}

// This and backward_cell also restore the inner value, which the weights' gradients need and the tape does not keep.
INLINE void backward_reset(const steps_job *job, cell_rules rules, work_item item) {
    const matrices *gradients = &job->gradients;
    const unit u = load_unit(job, item);
    const state_gradient next = {get(gradients, item, item.row, job->at.inner), 0.0f, 0.0f};
    const unit d = gru_reset_gradient(rules, u, next);
    put(gradients, item, item.row, job->at.hidden, get(gradients, item, item.row, job->at.hidden) + d.hidden);
    put(gradients, item, item.row, job->at.preacts + GRU_RESET * item.width, d.preact[GRU_RESET]);
    put(&job->values, item, item.row, job->at.inner, gru_reset_step(rules, u).hidden);
}

INLINE void backward_cell(const steps_job *job, cell_rules rules, work_item item) {
    const matrices *gradients = &job->gradients;
    const unit u = load_unit(job, item);
    const state_gradient next = {
        job->projected ? get(gradients, item, item.row, job->at.inner) : output_gradient(job, item),
        HAS_CELL_STATE(job->cell) ? get(gradients, item, item.next, job->at.cell) : 0.0f, 0.0f};
    const unit d = gradient_of(job->cell, rules, u, next);
    EACH_FROM (preact, 0, MAX_PREACTS)
        if (preact < job->preacts)
            put(gradients, item, item.row, job->at.preacts + preact * item.width, d.preact[preact]);
    EACH_FROM (which, 0, PEEPHOLES)
        if (rules.peepholes)
            put(gradients, item, item.row, job->at.preacts + (MAX_PREACTS + which) * item.width, d.peephole[which]);
    if (rules.attends) put(gradients, item, item.row, job->at.preacts + job->preacts * item.width, d.attention);
    if (HAS_CELL_STATE(job->cell)) put(gradients, item, item.row, job->at.cell, d.cell);
    if (job->projected) {
        put(&job->values, item, item.row, job->at.inner, lstm_step(rules, u).hidden);
    } else {
        put(gradients, item, item.row, job->at.hidden, d.hidden);
    }
}

INLINE void backward_unit(const steps_job *job, stage_formula formula, cell_rules rules, work_item item) {
    if (formula == PROJECTION_STAGE) {
        backward_projection(job, item);
    } else if (formula == RESET_STAGE) {
        backward_reset(job, rules, item);
    } else {
        backward_cell(job, rules, item);
    }
}
