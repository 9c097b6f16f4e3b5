// Resize, one axis after another. Planning works out each output's taps and their weights, which leaves gathers and
// fmas.
#include "onnx/operators.h"

enum { NEAREST, LINEAR, CUBIC };
enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_CROP_AND_RESIZE,
    TF_HALF_PIXEL_FOR_NN
};
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL };

typedef struct resampler {
    int mode, coordinates, rounding;
    bool antialias, exclude_outside;
    double cubic_a;
} resampler;

typedef struct resized_axis {
    int64_t inputs, outputs;
    double scale;
    double start, end; // Of the region of interest.
} resized_axis;

// Where an output lies among the inputs.
static double source_of(const resampler *r, const resized_axis *a, int64_t output) {
    const double x = (double)output, last = (double)a->inputs - 1, length = a->scale * (double)a->inputs;
    switch (r->coordinates) {
    case HALF_PIXEL_SYMMETRIC: return (last + 1) / 2 * (1 - (double)a->outputs / length) + (x + 0.5) / a->scale - 0.5;
    case PYTORCH_HALF_PIXEL: return a->outputs > 1 ? (x + 0.5) / a->scale - 0.5 : 0;
    case ALIGN_CORNERS: return a->outputs > 1 ? x * last / (double)(a->outputs - 1) : 0;
    case ASYMMETRIC: return x / a->scale;
    case TF_CROP_AND_RESIZE:
        return last * (a->start + (a->end - a->start) * (a->outputs > 1 ? x / (double)(a->outputs - 1) : 0.5));
    case TF_HALF_PIXEL_FOR_NN: return (x + 0.5) / a->scale;
    default: return (x + 0.5) / a->scale - 0.5;
    }
}

static int64_t floor_of(double x) {
    const int64_t whole = fabs(x) < 0x1p60 ? (int64_t)x : 0;
    return whole - (x < (double)whole);
}

// The position is rounded to f32 first, so that one which is meant to be whole or a half is exactly that.
static int64_t nearest_to(const resampler *r, double position) {
    const double x = (float)position;
    return r->rounding == PREFER_FLOOR  ? -floor_of(0.5 - x)
           : r->rounding == PREFER_CEIL ? floor_of(x + 0.5)
           : r->rounding == FLOOR       ? floor_of(x)
                                        : -floor_of(-x);
}

// Keys's cubic, or a triangle.
static double filter_at(const resampler *r, double distance) {
    const double x = fabs(distance), a = r->cubic_a;
    if (r->mode == LINEAR) return x < 1 ? 1 - x : 0;
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

// [taps][outputs]
typedef struct tap_table {
    int64_t taps, *index;
    float *weight;
    uint8_t *is_outside; // For each output.
} tap_table;

static void weigh_taps(const resampler *r, const resized_axis *a, double stretch, int64_t output, double position,
                       tap_table *t) {
    const int64_t first = floor_of(position) + 1 - t->taps / 2;
    double total = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t tap = 0; tap < t->taps; tap++) {
            const int64_t place = first + tap, inside = iclamp(place, 0, a->inputs - 1);
            const double weight =
                r->exclude_outside && place != inside ? 0 : filter_at(r, ((double)place - position) * stretch);
            if (pass == 0) total += weight;
            t->index[tap * a->outputs + output] = inside;
            t->weight[tap * a->outputs + output] = (float)(total != 0 ? weight / total : 0);
        }
    }
}

static tap_table find_taps(graph *g, const resampler *r, const resized_axis *a) {
    const double stretch = r->antialias && a->scale < 1 ? a->scale : 1; // Shrinking widens the filter.
    tap_table t = {.taps = r->mode == NEAREST ? 1 : 2 * iclamp(-floor_of(-r->mode / stretch), 1, MAX_ELEMENTS)};
    const int64_t count = mul_sat(t.taps, a->outputs);
    isobit_charge_planning(g, 32 * count);
    t.index = NEW(&g->memory, int64_t, count);
    t.weight = NEW(&g->memory, float, count);
    t.is_outside = NEW(&g->memory, uint8_t, a->outputs);
    for (int64_t output = 0; output < a->outputs; output++) {
        const double position = source_of(r, a, output);
        t.is_outside[output] =
            r->coordinates == TF_CROP_AND_RESIZE && (position < 0 || position > (double)a->inputs - 1);
        if (r->mode == NEAREST) {
            t.index[output] = iclamp(nearest_to(r, position), 0, a->inputs - 1);
        } else {
            weigh_taps(r, a, stretch, output, position, &t);
        }
    }
    return t;
}

static value resize_axis(graph *g, const resampler *r, value x, int axis, const resized_axis *a, value *is_outside) {
    const tap_table t = find_taps(g, r, a);
    const dims outputs = DIMS(a->outputs);
    value y = NO_VALUE;
    for (int64_t tap = 0; tap < t.taps; tap++) {
        const value taken = isobit_take(g, x, axis, isobit_literal(g, ISOBIT_I64, outputs, t.index + tap * a->outputs));
        const value weight =
            along_axis(g, isobit_literal(g, ISOBIT_F32, outputs, t.weight + tap * a->outputs), axis, x.rank);
        y = r->mode == NEAREST ? taken : tap ? multiply_add(g, taken, weight, y) : mul(g, taken, weight);
    }
    if (r->coordinates == TF_CROP_AND_RESIZE)
        *is_outside = binary(g, OP_OR, *is_outside,
                             along_axis(g, isobit_literal(g, ISOBIT_BOOL, outputs, t.is_outside), axis, x.rank));
    return y;
}

// NULL if it is absent or empty, which exporters write for the same thing.
static const float *known_floats(const invocation *op, int index, const char *name, int64_t count) {
    const value x = optional_input(op, index);
    if (!is_present(x) || is_empty(x)) return NULL;
    isobit_expect_shape(op->g, name, x, DIMS(count));
    return isobit_elements(op->g, x, ISOBIT_F32, name);
}

static void take_sizes(const invocation *op, integers sizes, int count, resized_axis *axes) {
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    const int policy = isobit_choice(op, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    CHECK(op, sizes.count == count, "it has no scales, and %" PRId64 " sizes; expected %d of either", sizes.count,
          count);
    double common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < count; i++) {
        axes[i].outputs = sizes.at[i];
        axes[i].scale = (double)sizes.at[i] / (double)imax(axes[i].inputs, 1);
        if (policy == NOT_LARGER ? axes[i].scale < common : axes[i].scale > common) common = axes[i].scale;
    }
    for (int i = 0; policy != STRETCH && i < count; i++) {
        axes[i].scale = common;
        axes[i].outputs = floor_of(common * (double)axes[i].inputs + 0.5);
    }
}

// Before opset 11, the scales are the second input.
static void read_axes(const invocation *op, const resampler *r, int count, resized_axis *axes) {
    const bool is_old = op->node->opset < 11;
    const float *scales = known_floats(op, is_old ? 1 : 2, "scales", count);
    const float *region = r->coordinates == TF_CROP_AND_RESIZE ? known_floats(op, 1, "roi", 2 * (int64_t)count) : NULL;
    for (int i = 0; i < count; i++) {
        axes[i].start = region ? region[i] : 0;
        axes[i].end = region ? region[count + i] : 1;
        if (!scales) continue;
        CHECK(op, scales[i] > 0x1p-40f && scales[i] < 0x1p20f, "a scale is %g; expected a positive number under 2^20",
              (double)scales[i]);
        axes[i].scale = scales[i];
        axes[i].outputs = floor_of(scales[i] * (float)axes[i].inputs);
    }
    if (!scales) take_sizes(op, isobit_integers(op, "sizes", 3), count, axes);
}

static resampler read_resampler(const invocation *op) {
    resampler r = {isobit_choice(op, "mode", "nearest linear cubic"),
                   isobit_choice(op, "coordinate_transformation_mode",
                                 "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
                                 "tf_crop_and_resize tf_half_pixel_for_nn"),
                   isobit_choice(op, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"),
                   int_attribute(op, "antialias", 0),
                   int_attribute(op, "exclude_outside", 0),
                   float_attribute(op, "cubic_coeff_a", -0.75f)};
    if (op->node->opset < 11) r.coordinates = ASYMMETRIC;
    return r;
}

static value lower_resize(graph *g, const invocation *op) {
    const value x = input(op, 0);
    resampler r = read_resampler(op);
    const integers chosen = isobit_integers(op, "axes", NO_INPUT);
    const int count = chosen.at ? POPCOUNT(isobit_axes(op, chosen, x.rank)) : x.rank;
    CHECK(op, !chosen.at || count == chosen.count, "an axis is given twice");
    int places[ISOBIT_MAX_RANK];
    resized_axis axes[ISOBIT_MAX_RANK];
    for (int i = 0; i < count; i++) {
        places[i] = isobit_axis(op, chosen.at ? chosen.at[i] : i, x.rank);
        axes[i] = (resized_axis){.inputs = x.shape[places[i]]};
    }
    read_axes(op, &r, count, axes);

    value y = r.mode == NEAREST ? x : isobit_cast(g, x, ISOBIT_F32), is_outside = isobit_scalar(g, ISOBIT_BOOL, 0);
    for (int i = count - 1; i >= 0; i--) {
        const resized_axis *a = &axes[i];
        isobit_check_dims(g, with_size(dims_of(y), places[i], a->outputs));
        CHECK(op, a->inputs > 0 || a->outputs == 0, "an empty axis cannot be enlarged");
        if (op->node->opset < 11) r.rounding = a->scale < 1 ? CEIL : FLOOR;
        if (a->outputs == 0) y = sliced(y, places[i], 0, 0);
        if (a->outputs > 0 && (a->scale != 1 || a->start != 0 || a->end != 1))
            y = resize_axis(g, &r, y, places[i], a, &is_outside);
    }
    if (r.coordinates == TF_CROP_AND_RESIZE)
        y = where(g, is_outside, isobit_scalar(g, y.type, float_attribute(op, "extrapolation_value", 0)), y);
    if (y.type != x.type)
        UNSUPPORTED(op, "it interpolates %s; expected floats, or the mode \"nearest\"", isobit_type_name(x.type));
    return y;
}

const onnx_operator isobit_onnx_resizing[] = {
    {"Resize", lower_resize, 4, 1,
     .attributes = "mode coordinate_transformation_mode nearest_mode antialias exclude_outside cubic_coeff_a "
                   "extrapolation_value axes keep_aspect_ratio_policy"},
    {"Upsample", lower_resize, 2, 1, "mode", .oldest_opset = 9},
    {0},
};
