// Winograd's F(2×2, 3×3), which takes 16 products for four outputs where the plain convolution takes 36.
#include "cpu/kernels/winograd.h"
#include "graph/build.h"

// With fewer channels the transforms cost what the products save. The weights grow by 16/9, so larger ones would take
// longer to read, and too much memory.
enum { FEWEST_CHANNELS = 16, MOST_PAIRS_OF_CHANNELS = 1 << 16 };

bool isobit_suits_winograd(const graph *g, value weights, int64_t groups, const window *w) {
    for (int axis = 0; axis < w->axes; axis++)
        if (w->along[axis].taps != 3 || w->along[axis].stride != 1 || w->along[axis].dilation != 1) return false;
    return w->axes == 2 && groups == 1 && weights.type == ISOBIT_F32 && g->precision == ISOBIT_F32 &&
           is_constant(weights) && imin(weights.shape[0], weights.shape[1]) >= FEWEST_CHANNELS &&
           weights.shape[0] * weights.shape[1] <= MOST_PAIRS_OF_CHANNELS && !skips_pass(g, "winograd");
}

// G·taps along an axis.
static value to_points(graph *g, value taps, int axis) {
    const value first = sliced(taps, axis, 0, 1), middle = sliced(taps, axis, 1, 1), last = sliced(taps, axis, 2, 1);
    const value ends = add(g, first, last), half = real(g, 0.5);
    const value points[] = {first, mul(g, add(g, ends, middle), half), mul(g, sub(g, ends, middle), half), last};
    return isobit_concat(g, points, COUNT_OF(points), axis);
}

void isobit_convolve_winograd(graph *g, value y, value padded, value weights, value bias, const window *w) {
    enum { POINT_IN_EVERY_OUTPUT = WINOGRAD_INPUTS + 1 };
    const int64_t outputs = weights.shape[0], inputs = weights.shape[1];
    const value taps = isobit_row_major(g, isobit_transposed(g, weights, DIMS(2, 3, 0, 1)));
    const value points =
        isobit_reshaped(g, to_points(g, to_points(g, taps, 1), 0), DIMS(WINOGRAD_POINTS, outputs, inputs));
    const value biases = is_present(bias) ? isobit_new_value(g, ISOBIT_F32, DIMS(WINOGRAD_POINTS, outputs)) : bias;
    if (is_present(bias))
        isobit_pad_into(g, biases, unsqueezed(g, bias, 0), DIMS(POINT_IN_EVERY_OUTPUT, 0), real(g, 0));
    EMIT(g, winograd, mul_sat(count_of(y), 4 * inputs), y, padded, isobit_pack(g, points, biases, ISOBIT_F32),
         .first_output = {w->along[0].first_output, w->along[1].first_output});
}
