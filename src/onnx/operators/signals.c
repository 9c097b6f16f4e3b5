// DFT and STFT. A signal's last axis has its real part, and its imaginary part if it has one.
#include "onnx/operators.h"

static void expect_signal(graph *g, value x) {
    isobit_expect_type(g, "the signal", x, ISOBIT_F32);
    isobit_expect_rank(g, "the signal", x, 2, ISOBIT_MAX_RANK);
    CHECK(g, x.shape[x.rank - 1] == 1 || x.shape[x.rank - 1] == 2,
          "the signal has shape %s; expected a last axis of 1 or 2", SHAPE_TEXT(x));
}

// Cut or padded with zeros to [..., length, 2].
static value as_complex(graph *g, value x, int64_t length) {
    const value y =
        isobit_new_value(g, ISOBIT_F32, with_size(with_size(dims_of(x), x.rank - 1, 2), x.rank - 2, length));
    isobit_pad_into(g, y, x, (dims){.rank = x.rank}, real(g, 0));
    return y;
}

static value forward_transform(graph *g, value x, int64_t length, bool one_sided) {
    CHECK(g, !one_sided || x.shape[x.rank - 1] == 1, "onesided is set, but the signal is complex");
    const value y = isobit_fourier(g, as_complex(g, x, length), false);
    return one_sided ? sliced(y, y.rank - 2, 0, length / 2 + 1) : y;
}

// In the real part of the result, each frequency that is left out would add the same as its mirror image.
static value inverse_of_one_side(graph *g, value x, int64_t length) {
    const value frequency = along_axis(g, isobit_iota(g, length), 0, 2), twice = add(g, frequency, frequency),
                whole = integer(g, length);
    const value has_mirror = binary(g, OP_AND, less(g, integer(g, 0), twice), less(g, twice, whole));
    const value weight = add(g, isobit_cast(g, binary(g, OP_LESS_EQUAL, twice, whole), ISOBIT_F32),
                             isobit_cast(g, has_mirror, ISOBIT_F32));
    return sliced(isobit_fourier(g, mul(g, as_complex(g, x, length), weight), true), x.rank - 1, 0, 1);
}

static value lower_dft(graph *g, const invocation *op) {
    value x = input(op, 0);
    expect_signal(g, x);
    const bool inverse = int_attribute(op, "inverse", 0), one_sided = int_attribute(op, "onesided", 0);
    const int64_t given_axis = is_present(optional_input(op, 2))
                                   ? isobit_known_integer(op, "the axis", input(op, 2))
                                   : int_attribute(op, "axis", op->node->opset < 20 ? 1 : -2);
    const int axis = isobit_axis(op, given_axis, x.rank);
    CHECK(op, axis < x.rank - 1, "the axis is the last, which holds the real and imaginary parts");
    const int64_t usual_length = inverse && one_sided ? 2 * (x.shape[axis] - 1) : x.shape[axis];
    const int64_t length =
        is_present(optional_input(op, 1)) ? isobit_known_integer(op, "dft_length", input(op, 1)) : usual_length;
    CHECK(op, length > 0, "the transform's length is %" PRId64 "; expected 1 or more", length);

    x = moved(x, axis, x.rank - 2);
    if (!inverse) return moved(forward_transform(g, x, length, one_sided), x.rank - 2, axis);
    const value y = one_sided ? inverse_of_one_side(g, x, length) : isobit_fourier(g, as_complex(g, x, length), true);
    return moved(divide(g, y, real(g, (double)length)), x.rank - 2, axis);
}

static value lower_stft(graph *g, const invocation *op) {
    value x = input(op, 0);
    if (x.rank == 2) x = unsqueezed(g, x, 2); // PyTorch leaves out a real signal's last axis.
    expect_signal(g, x);
    isobit_expect_rank(g, "the signal", x, 3, 3);
    const value taper = optional_input(op, 2);
    const int64_t step = isobit_known_integer(op, "frame_step", input(op, 1));
    const int64_t length = is_present(optional_input(op, 3)) ? isobit_known_integer(op, "frame_length", input(op, 3))
                           : is_present(taper)               ? count_of(taper)
                                                             : x.shape[1];
    CHECK(op, step > 0 && length > 0 && length <= x.shape[1],
          "frames of %" PRId64 " samples, %" PRId64 " apart, do not fit a signal of %" PRId64, length, step,
          x.shape[1]);
    isobit_expect_shape(g, "the window", taper, DIMS(length));
    value frames = with_axis(g, stepped(x, 1, 0, (x.shape[1] - length) / step + 1, step), 2, length, x.strides[1]);
    isobit_check_dims(g, dims_of(frames));
    if (is_present(taper)) frames = mul(g, frames, along_axis(g, taper, 2, 4));
    return forward_transform(g, frames, length, int_attribute(op, "onesided", 1));
}

const onnx_operator isobit_onnx_signals[] = {
    {"DFT", lower_dft, 3, 1, .attributes = "axis inverse onesided"},
    {"STFT", lower_stft, 4, 1, .attributes = "onesided"},
    {0},
};
