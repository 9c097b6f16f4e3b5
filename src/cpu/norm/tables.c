#include "cpu/norm/tables.h"
#include "formulas/norm_tables.h"

void isobit_move_table_row(const group_statistics *at, transfer way, const isobit_tensor *table, int row,
                           float *lines) {
    const element_run own = run_from(run_along(table, 1, row * pitch_of(table, 0)), at->groups.first);
    const element_run firsts = {(char *)lines, ISOBIT_F32, at->group_lines * (int64_t)sizeof(float)};
    isobit_move_elements(at->kernels, way == GATHER ? firsts : own, way == GATHER ? own : firsts, at->groups.count);
}

static void move_mean(const group_statistics *at, transfer way, const isobit_tensor *table) {
    isobit_move_table_row(at, way, table, ISOBIT_SAVED_MEAN, at->lines->mean);
    isobit_move_table_row(at, way, table, ISOBIT_SAVED_REMAINDER, at->lines->remainder);
}

static void move_saved(const group_statistics *at, transfer way) {
    move_mean(at, way, at->problem->statistics);
    isobit_move_table_row(at, way, at->problem->statistics, ISOBIT_SAVED_INVERSE_DEVIATION, at->lines->rstd);
}

void isobit_load_saved(const group_statistics *at) {
    move_saved(at, GATHER);
    at->kernels->statistics->take_saved(at->lines, at->groups.count * at->group_lines, at->group_lines);
}

void isobit_load_running(const group_statistics *at, epsilon eps) {
    isobit_move_floats(at->kernels, GATHER, at->problem->mean, at->groups, at->lines->mean);
    isobit_move_floats(at->kernels, GATHER, at->problem->variance, at->groups, at->spare[0]);
    at->kernels->statistics->take_given(at->lines, at->spare[0], at->groups.count, eps);
}

void isobit_store_saved(const group_statistics *at) {
    if (at->problem->statistics) move_saved(at, SCATTER);
}

void isobit_store_moments(const group_statistics *at, const measurement *measured, float count) {
    const isobit_tensor *moments = at->problem->moments;
    if (!moments) return;
    move_mean(at, SCATTER, moments);
    at->kernels->statistics->find_spread(at->spare[0], true, at->lines, measured);
    isobit_move_table_row(at, SCATTER, moments, MOMENTS_DEVIATION, at->spare[0]);
    for (int64_t i = 0; i < at->groups.count; i++) at->spare[0][i] = count;
    isobit_move_table_row(at, SCATTER, moments, MOMENTS_COUNT, at->spare[0]);
}

static void update(const group_statistics *at, const isobit_tensor *running, const float *measured, float factor) {
    const double momentum = at->problem->momentum;
    isobit_move_floats(at->kernels, GATHER, running, at->groups, at->spare[0]);
    at->kernels->statistics->update_running(at->spare[0], (float)(1 - momentum), measured, (float)momentum * factor,
                                            at->groups.count);
    isobit_move_floats(at->kernels, SCATTER, running, at->groups, at->spare[0]);
}

void isobit_update_running(const group_statistics *at, const measurement *measured, float count) {
    const norm_problem *p = at->problem;
    if (p->mean && count != 0) update(at, p->mean, at->lines->mean, 1);
    if (!p->variance || count == 0) return;
    at->kernels->statistics->find_spread(at->spare[1], false, at->lines, measured);
    update(at, p->variance, at->spare[1], bessel_factor(count, p->unbiased));
}
