#include "reference/lrn.h"

lrn_window_shape lrn_window_of(const isobit_lrn_options *o, const shape *of) {
    lrn_window_shape w = {o->within_channel ? 2 : 1, o->within_channel ? of->rank : 2, (o->window - 1) / 2,
                          (o->window - 1) / 2, o->alpha};
    if (o->convention == ISOBIT_LRN_ONNX) w.after = o->window / 2;
    if (o->convention == ISOBIT_LRN_TORCH) w.before = o->window / 2;
    for (int axis = w.first_axis; axis < w.end_axis && o->convention != ISOBIT_LRN_TENSORFLOW; axis++)
        w.scale /= (double)o->window;
    return w;
}

// The sum of `terms` over the box around element `i`, along the axes from `axis` on.
static double box_sum(const lrn_window_shape *w, const shape *of, const double *terms, int64_t i, int axis) {
    if (axis == w->end_axis) return terms[i];
    const int64_t stride = product_of(of, axis + 1, of->rank), at = i / stride % of->size[axis];
    double sum = 0;
    for (int64_t step = -imin(w->before, at); step <= imin(w->after, of->size[axis] - 1 - at); step++)
        sum += box_sum(w, of, terms, i + step * stride, axis + 1);
    return sum;
}

static double *bases_of(fixture *t, const isobit_lrn_options *o, const shape *of, const double *x) {
    const lrn_window_shape w = lrn_window_of(o, of);
    const int64_t count = product_of(of, 0, of->rank);
    double *squares = take_doubles(t, count), *bases = take_doubles(t, count);
    for (int64_t i = 0; i < count; i++) squares[i] = x[i] * x[i];
    for (int64_t i = 0; i < count; i++) bases[i] = o->k + w.scale * box_sum(&w, of, squares, i, w.first_axis);
    return bases;
}

double *reference_lrn(fixture *t, const isobit_lrn_options *o, const shape *of, const double *x) {
    double *y = bases_of(t, o, of, x);
    for (int64_t i = 0; i < product_of(of, 0, of->rank); i++) y[i] = x[i] * pow(y[i], -o->beta);
    return y;
}

double *reference_lrn_backward(fixture *t, const isobit_lrn_options *o, const shape *of, const double *x,
                               const double *dy) {
    const lrn_window_shape w = lrn_window_of(o, of), reaching = mirrored(w);
    const int64_t count = product_of(of, 0, of->rank);
    double *terms = bases_of(t, o, of, x), *dx = take_doubles(t, count);
    for (int64_t i = 0; i < count; i++) {
        dx[i] = dy[i] * pow(terms[i], -o->beta);
        terms[i] = dx[i] * x[i] / terms[i];
    }
    for (int64_t i = 0; i < count; i++)
        dx[i] -= 2 * w.scale * o->beta * x[i] * box_sum(&reaching, of, terms, i, w.first_axis);
    return dx;
}
