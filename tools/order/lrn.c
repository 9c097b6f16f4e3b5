#include "order/lrn.h"
#include "formulas/lrn.h"
#include "formulas/order.h"
#include "reference/lrn.h"

// The taps of one element's window along one axis: `before` it, itself, and `after` it.
typedef struct taps {
    int64_t before, after, size, stride;
    bool squared;
} taps;

static float sum_taps(taps w, const float *terms, int64_t element) {
    const int64_t at = element / w.stride % w.size;
    float total = 0;
    for (int64_t first = -w.before; first <= w.after; first += LRN_CHAIN) {
        float chain = 0;
        for (int64_t tap = first; tap < first + LRN_CHAIN && tap <= w.after; tap++) {
            const float term = at + tap >= 0 && at + tap < w.size ? terms[element + tap * w.stride] : 0;
            chain = w.squared ? vec_fma(term, term, chain) : chain + term;
        }
        total += chain;
    }
    return total;
}

static float *sum_along(fixture *t, taps w, const float *terms, int64_t count) {
    float *sums = take_floats(t, count);
    for (int64_t i = 0; i < count; i++) sums[i] = sum_taps(w, terms, i);
    return sums;
}

static float *sum_windows(fixture *t, lrn_window_shape w, const shape *of, const float *terms, bool squared) {
    const int64_t count = product_of(of, 0, of->rank);
    float *sums = NULL;
    for (int axis = w.first_axis; axis < w.end_axis; axis++) {
        const int64_t size = of->size[axis];
        const taps along = {imin(w.before, size - 1), imin(w.after, size - 1), size, product_of(of, axis + 1, of->rank),
                            squared && !sums};
        if (along.before + along.after > 0) sums = sum_along(t, along, sums ? sums : terms, count);
    }
    return sums ? sums : sum_along(t, (taps){0, 0, 1, 1, squared}, terms, count);
}

static lrn_constants constants_of(const isobit_lrn_options *o, lrn_window_shape w) {
    return (lrn_constants){(float)w.scale, (float)o->beta, (float)o->k};
}

float *order_lrn(fixture *t, const isobit_lrn_options *o, const shape *of, const float *x) {
    const lrn_window_shape w = lrn_window_of(o, of);
    const lrn_constants constants = constants_of(o, w);
    float *y = sum_windows(t, w, of, x, true);
    for (int64_t i = 0; i < product_of(of, 0, of->rank); i++)
        y[i] = lrn_scale(x[i], lrn_base(constants, y[i]), constants.beta);
    return y;
}

float *order_lrn_backward(fixture *t, const isobit_lrn_options *o, const shape *of, const float *x, const float *dy) {
    const lrn_window_shape w = lrn_window_of(o, of);
    const lrn_constants constants = constants_of(o, w);
    const int64_t count = product_of(of, 0, of->rank);
    const float *squares = sum_windows(t, w, of, x, true);
    float *dx = take_floats(t, count), *ratios = take_floats(t, count);
    for (int64_t i = 0; i < count; i++) {
        const float base = lrn_base(constants, squares[i]);
        dx[i] = lrn_scale(dy[i], base, constants.beta);
        ratios[i] = x[i] == 0 && dy[i] == 0 ? 0 : lrn_ratio(dx[i], x[i], base);
    }
    const float *sums = sum_windows(t, mirrored(w), of, ratios, false);
    for (int64_t i = 0; i < count; i++) dx[i] = lrn_gradient(constants, dx[i], x[i], sums[i]);
    return dx;
}
