#include "cpu/norm/staging.h"
#include "cpu/elements.h"
#include "cpu/kernels/quantise.h"

typedef struct window {
    char *sample;
    isobit_type type;
    const flat_axis *row_axis, *column_axis;
    range rows, columns;
} window;

static inline window window_on(const panel *at, const operand *view, area where) {
    char *sample = origin_of(view->tensor) + flat_offset(&view->samples, at->sample);
    const isobit_type type = view->tensor->type;
    where.lines.first += at->lines.first;
    where = area_in_memory(where, at->plan->problem->block);
    return at->plan->lines_are_rows ? (window){sample, type, &view->lines, &view->length, where.lines, where.length}
                                    : (window){sample, type, &view->length, &view->lines, where.length, where.lines};
}

static bool is_matrix(const window *w) {
    return w->column_axis->pitch[0] == isobit_type_size(w->type) &&
           flat_run(w->column_axis, w->columns.first) >= w->columns.count &&
           flat_run(w->row_axis, w->rows.first) >= w->rows.count;
}

static inline matrix in_place(const window *w) {
    return (matrix){w->sample + flat_offset(w->row_axis, w->rows.first) + flat_offset(w->column_axis, w->columns.first),
                    w->row_axis->pitch[0]};
}

static matrix dense_like(const window *w, char *buffer, isobit_type type) {
    return (matrix){buffer, w->columns.count * isobit_type_size(type)};
}

static void stage(const cpu_kernels *kernels, transfer way, const window *w, matrix copy) {
    for (int64_t row = 0; row < w->rows.count; row++)
        isobit_move_flat(kernels, way, w->sample + flat_offset(w->row_axis, w->rows.first + row), w->type,
                         w->column_axis, w->columns, dense_run(row_at(copy, row), w->type));
}

matrix isobit_open_operand(const panel *at, const thread_scratch *thread, const operand *view, int which, area where,
                           isobit_type type) {
    const cpu_kernels *kernels = at->plan->kernels;
    const window w = window_on(at, view, where);
    if (!at->plan->staged) return in_place(&w);

    const matrix own = is_matrix(&w) ? in_place(&w) : dense_like(&w, thread->staging[which], w.type);
    if (which < NORM_RESULT && !is_matrix(&w)) stage(kernels, GATHER, &w, own);
    if (w.type == type) return own;

    const matrix wide = dense_like(&w, thread->widened[which], ISOBIT_F32);
    if (which < NORM_RESULT && is_quantised(w.type)) {
        kernels->quantise->dequantise(wide, own, w.type, at->plan->problem->x_scale, w.rows.count, w.columns.count);
    } else if (which < NORM_RESULT) {
        kernels->element->convert(wide, ISOBIT_F32, own, w.type, w.rows.count, w.columns.count);
    }
    return wide;
}

void isobit_close_operand(const panel *at, const thread_scratch *thread, const pass *current, int which, area where,
                          isobit_type type) {
    const cpu_kernels *kernels = at->plan->kernels;
    const norm_problem *p = at->plan->problem;
    const window w = window_on(at, current->operand[which], where);
    const matrix own = is_matrix(&w) ? in_place(&w) : dense_like(&w, thread->staging[which], w.type);
    const matrix wide = dense_like(&w, thread->widened[which], ISOBIT_F32);
    if (is_quantised(w.type) && p->row_scales) {
        kernels->quantise->raise_largest(at->largest + where.lines.first, wide, w.rows.count, w.columns.count);
        if (current->only_measures) return;
        kernels->quantise->quantise_fitted(own, wide, at->largest + where.lines.first, w.rows.count, w.columns.count);
    } else if (is_quantised(w.type)) {
        kernels->quantise->quantise(own, w.type, wide, p->y_scale, w.rows.count, w.columns.count);
    } else if (w.type != type) {
        kernels->element->convert(own, w.type, wide, ISOBIT_F32, w.rows.count, w.columns.count);
    }
    if (!is_matrix(&w)) stage(kernels, SCATTER, &w, own);
}
