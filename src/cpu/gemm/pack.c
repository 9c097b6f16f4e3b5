// A panel is packed a block of K at a time, through f32 buffers on the stack.
#include "cpu/gemm/pack.h"
#include "cpu/elements.h"
#include "formulas/packing.h"
#include "formulas/quantisation.h"

enum { MAX_LANES = 16, BLOCK = 128 };

packed_matrix isobit_take_packed(const cpu_kernels *kernels, arena *memory, isobit_type type, int64_t n, int64_t k) {
    const int64_t stored_k = type == ISOBIT_I8 ? round_up(k, kernels->int8->dot_size) : k,
                  columns = padded_width(kernels, n);
    packed_matrix b = {.type = type,
                       .k = k,
                       .panels = columns >> TRAILING_ZEROS(kernels->lanes),
                       .panel_bytes = staggered(stored_k * kernels->lanes * isobit_type_size(type))};
    b.data = arena_take(memory, b.panels, b.panel_bytes);
    if (type != ISOBIT_I8) return b;
    b.scales = TAKE(memory, float, columns);
    b.column_sums = TAKE(memory, int32_t, columns);
    b.balance = TAKE(memory, float, columns ? padded_width(kernels, k) : 0);
    return b;
}

// [inputs][lanes]
typedef struct block {
    float values[BLOCK * MAX_LANES];
} block;

// `from` is one panel's outputs. Those that it lacks are zero.
static void read_block(const cpu_kernels *kernels, block *to, const isobit_tensor *from, range inputs) {
    const int lanes = kernels->lanes;
    const int64_t outputs = from->shape[0], start = inputs.first * pitch_of(from, 1);
    const element_rows by_output = {run_along(from, 1, start), pitch_of(from, 0)};
    if (is_dense(by_output.first)) {
        block rows;
        if (outputs < lanes || inputs.count < BLOCK) memset(&rows, 0, sizeof(float) * BLOCK * (size_t)lanes);
        isobit_move_rows(kernels, float_rows(rows.values, BLOCK), by_output, outputs, inputs.count);
        kernels->matrix->transpose((float_matrix){to->values, lanes}, (float_matrix){rows.values, BLOCK}, lanes,
                                   inputs.count);
        return;
    }
    if (outputs < lanes) memset(to, 0, sizeof *to);
    isobit_move_rows(kernels, float_rows(to->values, lanes),
                     (element_rows){run_along(from, 0, start), pitch_of(from, 1)}, inputs.count, outputs);
}

static void pack_floats(const cpu_kernels *kernels, packed_matrix panel, const isobit_tensor *from,
                        weight_rounding rounding) {
    const int lanes = kernels->lanes;
    for (int64_t index = 0; index < div_up(panel.k, BLOCK); index++) {
        const range inputs = block_of(panel.k, BLOCK, index);
        block read;
        read_block(kernels, &read, from, inputs);
        if (rounding.flushes) kernels->matrix->flush((float_matrix){read.values, 0}, 1, inputs.count * lanes);
        if (rounding.precision != panel.type) {
            uint16_t rounded[COUNT_OF(read.values)];
            isobit_move_elements(kernels, dense_run(rounded, rounding.precision), floats_at(read.values),
                                 inputs.count * lanes);
            isobit_move_elements(kernels, floats_at(read.values), dense_run(rounded, rounding.precision),
                                 inputs.count * lanes);
        }
        isobit_move_elements(kernels, run_from(dense_run(panel.data, panel.type), inputs.first * lanes),
                             floats_at(read.values), inputs.count * lanes);
    }
}

// Sets the panel's scales, and their inverses, which take each output's largest balanced weight to 127.
static void fit_scales(const cpu_kernels *kernels, packed_matrix panel, const isobit_tensor *from, float *inverses) {
    const int lanes = kernels->lanes;
    float largest[MAX_LANES] = {0};
    block read;
    for (int64_t k = 0; k < panel.k; k++) {
        if (k % BLOCK == 0) read_block(kernels, &read, from, block_of(panel.k, BLOCK, k / BLOCK));
        for (int lane = 0; lane < lanes; lane++) {
            const float size = fabsf(read.values[k % BLOCK * lanes + lane] / panel.balance[k]);
            largest[lane] = size > largest[lane] ? size : largest[lane];
        }
    }
    for (int lane = 0; lane < lanes; lane++) {
        inverses[lane] = int8_inverse_scale(largest[lane]);
        panel.scales[lane] = int8_scale(largest[lane]);
    }
}

static void take_scales(const cpu_kernels *kernels, packed_matrix panel, const isobit_tensor *given, float *inverses) {
    for (int lane = 0; lane < kernels->lanes; lane++) inverses[lane] = 1;
    if (is_given(given)) isobit_move_floats(kernels, GATHER, given, (range){0, given->shape[0]}, inverses);
    for (int lane = 0; lane < kernels->lanes; lane++) panel.scales[lane] = given_scale(inverses[lane]);
}

// Stores the integers that some outputs have for input k.
static inline void put_integers(const cpu_kernels *kernels, packed_matrix panel, int64_t k, const int8_t *from,
                                int64_t pitch, int64_t outputs) {
    const int64_t dot_size = kernels->int8->dot_size;
    int8_t *to = (int8_t *)panel.data + (k & -dot_size) * kernels->lanes + (k & (dot_size - 1));
    for (int64_t lane = 0; lane < outputs; lane++) panel.column_sums[lane] += to[lane * dot_size] = from[lane * pitch];
}

static void quantise_panel(const cpu_kernels *kernels, packed_matrix panel, const isobit_tensor *from,
                           const float *inverses) {
    const int lanes = kernels->lanes;
    block read;
    for (int64_t k = 0; k < panel.k; k++) {
        if (k % BLOCK == 0) read_block(kernels, &read, from, block_of(panel.k, BLOCK, k / BLOCK));
        int8_t integers[MAX_LANES];
        for (int lane = 0; lane < lanes; lane++) {
            float weight = quantise_weight(read.values[k % BLOCK * lanes + lane], panel.balance[k], inverses[lane]);
            if (isnan(weight)) panel.scales[lane] = NAN, weight = 0;
            integers[lane] = (int8_t)weight;
        }
        put_integers(kernels, panel, k, integers, 1, lanes);
    }
}

static void pack_integers(const cpu_kernels *kernels, packed_matrix panel, const scaled_matrix *from) {
    const isobit_tensor *weights = &from->weights;
    float inverses[MAX_LANES];
    if (is_given(&from->scale) || weights->type == ISOBIT_I8) {
        take_scales(kernels, panel, &from->scale, inverses);
    } else {
        fit_scales(kernels, panel, weights, inverses);
    }
    memset(panel.column_sums, 0, (size_t)kernels->lanes * sizeof *panel.column_sums);
    memset(panel.data, 0, (size_t)panel.panel_bytes);
    if (weights->type != ISOBIT_I8) {
        quantise_panel(kernels, panel, weights, inverses);
        return;
    }
    for (int64_t k = 0; k < panel.k; k++)
        put_integers(kernels, panel, k, (const int8_t *)origin_of(weights) + k * weights->strides[1],
                     weights->strides[0], weights->shape[0]);
}

static bool is_dense_f32(const isobit_tensor *weights) {
    return weights->type == ISOBIT_F32 && (weights->strides[0] == 1 || weights->strides[1] == 1);
}

static void pack_dense_f32(const cpu_kernels *kernels, packed_matrix to, const isobit_tensor *from, bool flushes) {
    const bool transposes = from->strides[1] == 1;
    const int64_t pitch = pitch_of(from, !transposes);
    for (int64_t panel = 0; panel < to.panels; panel++) {
        const range outputs = block_of(from->shape[0], kernels->lanes, panel);
        kernels->matrix->pack_panel((float *)(to.data + panel * to.panel_bytes),
                                    (matrix){origin_of(from) + outputs.first * pitch_of(from, 0), pitch}, transposes,
                                    (int)outputs.count, to.k, flushes);
    }
}

void isobit_pack_matrix(const cpu_kernels *kernels, packed_matrix to, const scaled_matrix *from,
                        weight_rounding rounding) {
    const int lanes = kernels->lanes;
    if (to.k > 0 && to.panels > 0 && rounding.precision == ISOBIT_F32 && is_dense_f32(&from->weights)) {
        pack_dense_f32(kernels, to, &from->weights, rounding.flushes);
        return;
    }
    for (int64_t index = 0; index < to.panels; index++) {
        const range outputs = block_of(from->weights.shape[0], lanes, index);
        const packed_matrix panel = packed_columns(kernels, &to, (range){outputs.first, lanes});
        const scaled_matrix part = {slice_of(&from->weights, 0, outputs), slice_of(&from->scale, 0, outputs)};
        if (to.type == ISOBIT_I8) {
            pack_integers(kernels, panel, &part);
        } else {
            pack_floats(kernels, panel, &part.weights, rounding);
        }
    }
}

void isobit_pack_transposed(const cpu_kernels *kernels, packed_matrix to, packed_matrix from) {
    const int lanes = kernels->lanes;
    const int64_t row_bytes = lanes * (int64_t)sizeof(float);
    for (int64_t source = 0; source < from.panels; source++) {
        const element_run panel = dense_run(from.data + source * from.panel_bytes, from.type);
        const range outputs = block_of(to.k, lanes, source);
        for (int64_t target = 0; target < to.panels; target++) {
            const range inputs = block_of(from.k, lanes, target);
            char *place = to.data + target * to.panel_bytes + outputs.first * row_bytes;
            if (from.type == ISOBIT_F32 && inputs.count == lanes && outputs.count == lanes) {
                kernels->matrix->transpose((float_matrix){(float *)place, lanes},
                                           (float_matrix){(float *)panel.data + inputs.first * lanes, lanes}, lanes,
                                           lanes);
                continue;
            }
            float square[MAX_LANES * MAX_LANES], transposed[COUNT_OF(square)];
            if (inputs.count < lanes) memset(square, 0, sizeof square);
            isobit_move_elements(kernels, floats_at(square), run_from(panel, inputs.first * lanes),
                                 inputs.count * lanes);
            kernels->matrix->transpose((float_matrix){transposed, lanes}, (float_matrix){square, lanes}, lanes, lanes);
            memcpy(place, transposed, (size_t)(outputs.count * row_bytes));
        }
    }
}

// A panel from some column on, as rows of elements that each hold a lane's part of one iteration.
static element_rows lanes_from(const cpu_kernels *kernels, const packed_matrix *b, int64_t column) {
    const int size = b->type == ISOBIT_I8 ? kernels->int8->dot_size : isobit_type_size(b->type);
    const isobit_type type = size == 4 ? ISOBIT_F32 : size == 2 ? ISOBIT_F16 : ISOBIT_I8;
    const element_run panel = dense_run(b->data + column / kernels->lanes * b->panel_bytes, type);
    return (element_rows){run_from(panel, column % kernels->lanes), (int64_t)kernels->lanes * size};
}

void isobit_join_columns(const cpu_kernels *kernels, packed_matrix to, packed_matrix from, int parts, int64_t columns) {
    const int64_t lanes = kernels->lanes, width = padded_width(kernels, columns), last = (to.panels - 1) * lanes;
    const bool int8 = to.type == ISOBIT_I8;
    memset(to.data + (to.panels - 1) * to.panel_bytes, 0, (size_t)to.panel_bytes);
    if (int8) {
        memcpy(to.balance, from.balance, (size_t)padded_width(kernels, to.k) * sizeof *to.balance);
        memset(to.scales + last, 0, (size_t)lanes * sizeof *to.scales);
        memset(to.column_sums + last, 0, (size_t)lanes * sizeof *to.column_sums);
    }
    for (int64_t target = 0, count = 0; target < parts * columns; target += count) {
        const int64_t own = target % columns, source = target / columns * width + own;
        count = imin(columns - own, lanes - imax(source % lanes, target % lanes));
        isobit_move_rows(kernels, lanes_from(kernels, &to, target), lanes_from(kernels, &from, source),
                         int8 ? div_up(to.k, kernels->int8->dot_size) : to.k, count);
        if (!int8) continue;
        memcpy(to.scales + target, from.scales + source, (size_t)count * sizeof *to.scales);
        memcpy(to.column_sums + target, from.column_sums + source, (size_t)count * sizeof *to.column_sums);
    }
}
