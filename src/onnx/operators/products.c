// MatMul, Gemm and Einsum.
#include "onnx/operators.h"

static value lower_matmul(graph *g, const invocation *op) {
    return isobit_matmul(g, input(op, 0), input(op, 1), NO_VALUE);
}

static value scaled(graph *g, value x, float factor) {
    return factor == 1 ? x : isobit_cast(g, mul(g, isobit_cast(g, x, ISOBIT_F32), real(g, factor)), x.type);
}

static value lower_gemm(graph *g, const invocation *op) {
    value a = input(op, 0), b = input(op, 1), c = optional_input(op, 2);
    const float alpha = float_attribute(op, "alpha", 1), beta = float_attribute(op, "beta", 1);
    isobit_expect_rank(g, "B", b, 2, 2);
    if (int_attribute(op, "transA", 0) && a.rank > 1) a = moved(a, a.rank - 1, a.rank - 2);
    if (int_attribute(op, "transB", 0)) b = moved(b, 1, 0);
    c = is_present(c) && beta != 0 ? scaled(g, c, beta) : NO_VALUE;
    if (alpha == 1 && c.rank <= 1 && is_constant(c)) return isobit_matmul(g, a, b, c);
    const value y = scaled(g, isobit_matmul(g, a, b, NO_VALUE), alpha);
    return is_present(c) ? add(g, y, isobit_broadcast(g, c, dims_of(y))) : y;
}

// A label is a letter's code. The axes of an ellipsis get 0, 1 and so on, counted from its end.
enum { LABELS = 128 };

static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

static int place_of(dims labels, int64_t label) {
    for (int axis = 0; axis < labels.rank; axis++)
        if (labels.at[axis] == label) return axis;
    return -1;
}

// Reads up to a comma, an arrow or the end. `rank` is the operand's. For the output it is −1 − the ellipsis's axes.
static dims read_labels(graph *g, const char **text, int rank) {
    dims before = {0}, after = {0};
    bool has_ellipsis = false;
    for (const char *c; *(c = *text) && *c != ',' && *c != '-'; ++*text) {
        dims *side = has_ellipsis ? &after : &before;
        if (is_letter(*c)) *side = joined(g, *side, DIMS(*c));
        if (is_letter(*c) || *c == ' ') continue;
        CHECK(g, !has_ellipsis && strncmp(c, "...", 3) == 0,
              "the equation has \"%.20s\"; expected letters and at most one \"...\"", c);
        has_ellipsis = true;
        *text += 2;
    }
    for (int label = (rank < 0 ? -1 - rank : rank - before.rank - after.rank) - 1; has_ellipsis && label >= 0; label--)
        before = joined(g, before, DIMS(label));
    CHECK(g, rank < 0 || before.rank + after.rank == rank, "the equation has %d axes for an operand of %d",
          before.rank + after.rank, rank);
    return joined(g, before, after);
}

static dims output_labels(graph *g, const char *text, const int uses[LABELS]) {
    int ellipsis = 0;
    while (uses[ellipsis]) ellipsis++;
    dims labels = {0};
    if (*text) {
        CHECK(g, text[0] == '-' && text[1] == '>', "the equation has another number of operands than the node");
        text += 2;
        labels = read_labels(g, &text, -1 - ellipsis);
        for (int axis = 0; axis < labels.rank; axis++)
            CHECK(g, !*text && uses[labels.at[axis]] && place_of(labels, labels.at[axis]) == axis,
                  "the equation's output has an unknown or repeated label");
        return labels;
    }
    while (ellipsis-- > 0) labels = joined(g, labels, DIMS(ellipsis));
    for (int label = 'A'; label < LABELS; label++)
        if (uses[label] == 1) labels = joined(g, labels, DIMS(label));
    return labels;
}

// A view with an axis for each wanted label. A repeated label is a diagonal, and a missing one has a size of 1.
static value arranged(graph *g, value x, dims own, dims wanted) {
    value y = x;
    y.rank = wanted.rank;
    for (int axis = 0; axis < wanted.rank; axis++) {
        const int first = place_of(own, wanted.at[axis]);
        y.shape[axis] = first < 0 ? 1 : x.shape[first];
        y.strides[axis] = 0;
        for (int other = 0; other < own.rank; other++) {
            if (own.at[other] != wanted.at[axis]) continue;
            CHECK(g, x.shape[other] == y.shape[axis], "a label is repeated on axes of different sizes");
            y.strides[axis] += x.strides[other];
        }
    }
    return y;
}

// Sums over the labels that are not wanted.
static value summed_to(graph *g, value x, dims own, dims wanted) {
    dims all = wanted;
    for (int axis = 0; axis < own.rank; axis++)
        if (place_of(all, own.at[axis]) < 0) all = joined(g, all, DIMS(own.at[axis]));
    value y = arranged(g, x, own, all);
    if (all.rank > wanted.rank) y = isobit_reduce(g, OP_ADD, y, axes_from(wanted.rank, all.rank - wanted.rank));
    y.rank = wanted.rank;
    return y;
}

static value lower_einsum(graph *g, const invocation *op) {
    const onnx_attribute *equation = isobit_required_attribute(op, "equation", STRING);
    const char *text = equation->count ? equation->strings[0] : "";
    if (op->node->inputs.count > 2) UNSUPPORTED(op, "it has %d operands; expected one or two", op->node->inputs.count);
    isobit_charge_planning(g, (int64_t)strlen(text));
    dims labels[2] = {{0}};
    int uses[LABELS] = {0};
    for (int i = 0; i < imax(op->node->inputs.count, 1); i++) {
        CHECK(op, i == 0 || *text++ == ',', "the equation has fewer operands than the node");
        labels[i] = read_labels(g, &text, input(op, i).rank);
        for (int axis = 0; axis < labels[i].rank; axis++) uses[labels[i].at[axis]]++;
    }
    const dims output = output_labels(g, text, uses);
    if (op->node->inputs.count == 1) return summed_to(g, input(op, 0), labels[0], output);

    dims all = output;
    for (int axis = 0; axis < labels[0].rank; axis++)
        if (place_of(all, labels[0].at[axis]) < 0 && place_of(labels[1], labels[0].at[axis]) >= 0)
            all = joined(g, all, DIMS(labels[0].at[axis]));
    value a = summed_to(g, input(op, 0), labels[0], all), b = summed_to(g, input(op, 1), labels[1], all);
    if (all.rank == output.rank) return mul(g, a, b);
    const dims k =
        isobit_common_shape(g, dims_between(a, output.rank, all.rank), dims_between(b, output.rank, all.rank));
    a = isobit_broadcast(g, a, joined(g, dims_between(a, 0, output.rank), k));
    b = isobit_broadcast(g, b, joined(g, dims_between(b, 0, output.rank), k));
    return isobit_product(g, a, b, k.rank, NO_VALUE);
}

const onnx_operator isobit_onnx_products[] = {
    {"MatMul", lower_matmul, 2, .max_outputs = 1},
    {"Gemm", lower_gemm, 3, 1, .attributes = "alpha beta transA transB"},
    {"Einsum", lower_einsum, ANY_NUMBER, 1, .attributes = "equation"},
    {0},
};
