// Matrix products, as the GEMM takes them.
#include "cpu/gemm/tensors.h"
#include "graph/build.h"

value isobit_pack(graph *g, value b, value bias, isobit_type precision) {
    const int64_t n = b.shape[b.rank - 2], k = b.shape[b.rank - 1];
    const int64_t bytes = isobit_gemm_weights_bytes(kernels_of(g->context), precision, n, k);
    const value packed = isobit_new_value(g, ISOBIT_U8, joined(g, dims_between(b, 0, b.rank - 2), DIMS(bytes)));
    EMIT(g, matmul_pack, count_of(b), packed, b, bias, precision);
    return packed;
}

void isobit_contract(graph *g, value y, value a, value b, value bias, int batch_axes, isobit_type precision) {
    const dims batch = dims_between(b, 0, batch_axes);
    const int64_t n = b.shape[batch_axes], k = product_of(dims_between(b, batch_axes + 1, b.rank));
    const bool exact = b.type == ISOBIT_I8;
    isobit_expect_type(g, "a factor", a, ISOBIT_F32);
    if (!exact) isobit_expect_type(g, "a factor", b, ISOBIT_F32);
    isobit_expect_type(g, "the bias", bias, ISOBIT_F32);
    if (is_empty(y)) return;
    if (k == 0) {
        while (is_present(bias) && bias.rank < y.rank) bias = unsqueezed(g, bias, batch_axes);
        isobit_copy(g, y, is_present(bias) ? bias : zero_like(g, y));
        return;
    }
    if (exact && k > isobit_max_features(ISOBIT_I8))
        UNSUPPORTED(g, "an integer product has %" PRId64 " terms; expected at most %" PRId64, k,
                    isobit_max_features(ISOBIT_I8));
    precision = exact ? ISOBIT_I8 : is_constant(b) && k <= isobit_max_features(precision) ? precision : ISOBIT_F32;

    EMIT(g, matmul, mul_sat(count_of(y), k), y, a,
         isobit_pack(g, isobit_reshaped(g, b, joined(g, batch, DIMS(n, k))), bias, precision), .precision = precision);
}

static value integer_product(graph *g, value a, value b, int k_axes, value bias) {
    value y = isobit_reduce(g, OP_ADD, mul(g, a, b), axes_from(a.rank - k_axes, k_axes));
    y.rank -= k_axes;
    return is_present(bias) ? add(g, y, bias) : y;
}

// The axes in these sets, one set after another, and then those from `rest` on.
static value in_order(value x, const axis_set sets[3], int rest) {
    int order[ISOBIT_MAX_RANK], place = 0;
    for (int set = 0; set < 3; set++)
        for (int axis = 0; axis < rest; axis++)
            if (has_axis(sets[set], axis)) order[place++] = axis;
    for (; place < x.rank; place++) order[place] = place;
    return permuted(&x, order);
}

static value without_axes(value x, int first, int count) {
    while (count-- > 0) x = selected(x, first, 0);
    return x;
}

value isobit_product(graph *g, value a, value b, int k_axes, value bias) {
    enum { BATCH, M, N };
    const int outer = a.rank - k_axes;
    const dims k = dims_between(a, outer, a.rank);
    CHECK(g, same_dims(k, dims_between(b, outer, b.rank)), "the factors' inner sizes are %s and %s; expected the same",
          DIMS_TEXT(k), DIMS_TEXT(dims_between(b, outer, b.rank)));
    if (a.type != ISOBIT_F32) return integer_product(g, a, b, k_axes, bias);
    if (is_constant(a) && !is_constant(b) && b.type == ISOBIT_F32 && !is_present(bias))
        return isobit_product(g, b, a, k_axes, bias); // The constant factor is the one to pack.

    const dims shape = isobit_common_shape(g, dims_between(a, 0, outer), dims_between(b, 0, outer));
    axis_set sets[3] = {0};
    for (int axis = 0; axis < outer; axis++)
        sets[b.shape[axis] == 1 ? M : a.shape[axis] == 1 ? N : BATCH] |= 1U << axis;
    const int batch_axes = POPCOUNT(sets[BATCH]), m_axes = POPCOUNT(sets[M]), n_axes = POPCOUNT(sets[N]);

    // The result is dense in the GEMM's order of axes.
    value y = isobit_new_value(g, b.type == ISOBIT_I8 ? ISOBIT_I32 : ISOBIT_F32, shape);
    int64_t stride = 1;
    for (int set = N; set >= BATCH; set--)
        for (int axis = outer - 1; axis >= 0; axis--)
            if (has_axis(sets[set], axis)) y.strides[axis] = stride, stride *= imax(shape.at[axis], 1);
    if (is_empty(y)) return y;

    const value c = in_order(y, sets, outer);
    const dims n = DIMS(extent_of(&y, sets[N])), weights = joined(g, dims_between(c, 0, batch_axes), n);
    if (is_present(bias)) bias = in_order(isobit_broadcast(g, bias, dims_between(b, 0, outer)), sets, outer);
    a = without_axes(in_order(a, sets, outer), batch_axes + m_axes, n_axes);
    b = isobit_reshaped(g, in_order(b, sets, outer), joined(g, weights, k));
    isobit_contract(g, isobit_reshaped(g, c, joined(g, dims_between(c, 0, batch_axes + m_axes), n)), a, b,
                    isobit_reshaped(g, bias, weights), batch_axes, g->precision);
    return y;
}

value isobit_matmul(graph *g, value a, value b, value bias) {
    isobit_expect_rank(g, "a factor", a, 1, ISOBIT_MAX_RANK);
    isobit_expect_rank(g, "a factor", b, 1, ISOBIT_MAX_RANK);
    const bool has_m = a.rank > 1, has_n = b.rank > 1;
    if (has_n) b = moved(b, b.rank - 1, b.rank - 2);
    if (has_n) a = unsqueezed(g, a, a.rank - 1);
    if (has_m) b = unsqueezed(g, b, b.rank - 1 - has_n);
    while (a.rank < b.rank) a = unsqueezed(g, a, 0);
    while (b.rank < a.rank) b = unsqueezed(g, b, 0);
    return isobit_product(g, a, b, 1, bias);
}
