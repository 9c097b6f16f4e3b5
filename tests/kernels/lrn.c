// The steps of local response normalisation, with a window along the rows.
#include "cpu/kernels/lrn.h"
#include "harness.h"

enum { SUM, FORWARD, RATIO, GRADIENT };

typedef struct lrn_case {
    const lrn_kernels *kernels;
    int step;
    lrn_rows rows;
} lrn_case;

static void call_lrn(void *work) {
    const lrn_case *c = work;
    const lrn_kernel steps[] = {NULL, c->kernels->forward, c->kernels->ratio, c->kernels->gradient};
    if (c->step == SUM) {
        c->kernels->sum(c->rows.window, (void *)c->rows.result.data, c->rows.columns);
    } else {
        steps[c->step](&c->rows, (prefetch_rows[2]){0});
    }
}

static void test_lrn(fixture *t, const cpu_kernels *kernels, int step) {
    const int64_t columns = draw_size(t, 1024), taps = draw_size(t, step == SUM ? 40 : 5);
    lrn_case c = {kernels->lrn, step, {0.25f, t->timed || one_in(t, 2) ? 0.75f : 0.6f, 1, 1, columns, .stride = 0}};
    lrn_rows *r = &c.rows;
    r->x = draw_floats(t, 1, columns + taps + LRN_OVERHANG, 1).data;
    r->dy = draw_floats(t, 1, columns + LRN_OVERHANG, 1).data;
    r->scaled_dy = draw_floats(t, 1, columns + LRN_OVERHANG, 1).data;
    r->window = (lrn_window){r->x, 0, 1, taps, step != GRADIENT, .reach = (int32_t)taps / 2};
    if (step != SUM && one_in(t, 2)) r->window.period = (int32_t)(taps + draw_size(t, 100));
    r->result_type = step == SUM || step == RATIO || t->timed ? ISOBIT_F32 : draw_type(t);
    r->result = draw_matrix(t, r->result_type, 1, columns, step == SUM ? LRN_OVERHANG : 1);
    call_kernel(t, call_lrn, &c);
    hash_matrix(t, r->result_type, r->result, 1, columns);
    hash_floats(t, (float_matrix){r->scaled_dy, 0}, 1, columns);
}

const kernel_test lrn_tests[] = {
    {"lrn sum", test_lrn, SUM},
    {"lrn forward", test_lrn, FORWARD},
    {"lrn ratio", test_lrn, RATIO},
    {"lrn gradient", test_lrn, GRADIENT},
    {0},
};
