// Packing. A panel is made a block of inputs at a time, through f32 buffers on the stack.
#include "cpu/gemm/matrix.h"
#include "formulas/scalar.h"

#include "formulas/packing.h"
#include "formulas/quantisation.h"

enum { MAX_LANES = 16, BLOCK = 128 };

// [inputs][lanes]
typedef struct block {
    float values[BLOCK * MAX_LANES];
} block;

static void read_integers(block *to, int lanes, const isobit_tensor *from, range inputs) {
    for (int64_t output = 0; output < from->shape[0]; output++) {
        const element_run row = run_from(run_along(from, 1, output * pitch_of(from, 0)), inputs.first);
        for (int64_t k = 0; k < inputs.count; k++)
            to->values[k * lanes + output] = *(const int8_t *)run_from(row, k).data;
    }
}

// `from` is one panel's outputs. Those that it lacks are zero.
static void read_block(const cpu_kernels *kernels, block *to, const isobit_tensor *from, range inputs) {
    const int lanes = kernels->product->lanes;
    const int64_t outputs = from->shape[0], start = inputs.first * pitch_of(from, 1);
    const element_rows by_output = {run_along(from, 1, start), pitch_of(from, 0)};
    if (from->type != ISOBIT_I8 && is_dense(by_output.first)) {
        block rows;
        if (outputs < lanes || inputs.count < BLOCK) memset(&rows, 0, sizeof(float) * BLOCK * (size_t)lanes);
        isobit_move_rows(kernels, float_rows(rows.values, BLOCK), by_output, outputs, inputs.count);
        kernels->product->transpose((float_matrix){to->values, lanes}, (float_matrix){rows.values, BLOCK}, lanes,
                                    inputs.count);
        return;
    }
    if (outputs < lanes) memset(to, 0, sizeof *to);
    if (from->type == ISOBIT_I8) {
        read_integers(to, lanes, from, inputs);
    } else {
        isobit_move_rows(kernels, float_rows(to->values, lanes),
                         (element_rows){run_along(from, 0, start), pitch_of(from, 1)}, inputs.count, outputs);
    }
}

static void pack_floats(const cpu_kernels *kernels, packed_matrix panel, const isobit_tensor *from) {
    const int lanes = kernels->product->lanes;
    for (int64_t index = 0; index < div_up(panel.depth, BLOCK); index++) {
        const range inputs = block_of(panel.depth, BLOCK, index);
        block read;
        read_block(kernels, &read, from, inputs);
        kernels->product->flush((float_matrix){read.values, 0}, 1, inputs.count * lanes);
        isobit_move_elements(kernels, run_from(dense_run(panel.data, panel.type), inputs.first * lanes),
                             floats_at(read.values), inputs.count * lanes);
    }
}

// Sets the panel's steps, and the scales that take each output's largest balanced weight to 127.
static void fit_scales(const cpu_kernels *kernels, packed_matrix panel, const isobit_tensor *from, float *scales) {
    const int lanes = kernels->product->lanes;
    float largest[MAX_LANES] = {0};
    block read;
    for (int64_t k = 0; k < panel.depth; k++) {
        if (k % BLOCK == 0) read_block(kernels, &read, from, block_of(panel.depth, BLOCK, k / BLOCK));
        for (int lane = 0; lane < lanes; lane++)
            largest[lane] = fmaxf(largest[lane], fabsf(read.values[k % BLOCK * lanes + lane] / panel.balance[k]));
    }
    for (int lane = 0; lane < lanes; lane++) {
        scales[lane] = int8_inverse_scale(largest[lane]);
        panel.steps[lane] = int8_scale(largest[lane]);
    }
}

static void take_scales(const cpu_kernels *kernels, packed_matrix panel, const isobit_tensor *given, float *scales) {
    for (int lane = 0; lane < kernels->product->lanes; lane++) scales[lane] = 1;
    isobit_move_floats(kernels, GATHER, given, (range){0, given->shape[0]}, scales);
    for (int lane = 0; lane < kernels->product->lanes; lane++) panel.steps[lane] = given_scale(scales[lane]);
}

static void pack_integers(const cpu_kernels *kernels, packed_matrix panel, const scaled_matrix *from) {
    const int lanes = kernels->product->lanes, together = kernels->integer->dot_depth;
    float scales[MAX_LANES];
    if (is_given(&from->scale)) {
        take_scales(kernels, panel, &from->scale, scales);
    } else {
        fit_scales(kernels, panel, &from->weights, scales);
    }
    memset(panel.totals, 0, (size_t)lanes * sizeof *panel.totals);
    memset(panel.data, 0, (size_t)panel.panel_bytes);
    block read;
    for (int64_t k = 0; k < panel.depth; k++) {
        if (k % BLOCK == 0) read_block(kernels, &read, &from->weights, block_of(panel.depth, BLOCK, k / BLOCK));
        int8_t *integers = (int8_t *)panel.data + k / together * lanes * together + k % together;
        for (int64_t lane = 0; lane < lanes; lane++) {
            float weight = read.values[k % BLOCK * lanes + lane];
            if (from->weights.type != ISOBIT_I8) weight = quantise_weight(weight, panel.balance[k], scales[lane]);
            if (isnan(weight)) panel.steps[lane] = NAN, weight = 0;
            integers[lane * together] = (int8_t)weight;
            panel.totals[lane] += (int32_t)weight;
        }
    }
}

void isobit_pack_matrix(const cpu_kernels *kernels, packed_matrix to, const scaled_matrix *from) {
    const int lanes = kernels->product->lanes;
    for (int64_t index = 0; index < to.panels; index++) {
        const range outputs = block_of(from->weights.shape[0], lanes, index);
        const packed_matrix panel = packed_part(kernels, to, (range){outputs.first, lanes});
        const scaled_matrix part = {slice_of(&from->weights, 0, outputs), slice_of(&from->scale, 0, outputs)};
        if (to.type == ISOBIT_I8) {
            pack_integers(kernels, panel, &part);
        } else {
            pack_floats(kernels, panel, &part.weights);
        }
    }
}

void isobit_pack_transposed(const cpu_kernels *kernels, packed_matrix to, packed_matrix from) {
    const int lanes = kernels->product->lanes;
    const int64_t row_bytes = lanes * (int64_t)sizeof(float);
    for (int64_t source = 0; source < from.panels; source++) {
        const element_run panel = dense_run(from.data + source * from.panel_bytes, from.type);
        const range outputs = block_of(to.depth, lanes, source);
        for (int64_t target = 0; target < to.panels; target++) {
            const range inputs = block_of(from.depth, lanes, target);
            float square[MAX_LANES * MAX_LANES], turned[COUNT_OF(square)];
            if (inputs.count < lanes) memset(square, 0, sizeof square);
            isobit_move_elements(kernels, floats_at(square), run_from(panel, inputs.first * lanes),
                                 inputs.count * lanes);
            kernels->product->transpose((float_matrix){turned, lanes}, (float_matrix){square, lanes}, lanes, lanes);
            memcpy(to.data + target * to.panel_bytes + outputs.first * row_bytes, turned,
                   (size_t)(outputs.count * row_bytes));
        }
    }
}
