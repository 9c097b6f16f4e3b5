// The kernels that only models use: maps, reductions, windows, Winograd's transforms and strided copies.
#include "cpu/kernels/map.h"
#include "cpu/kernels/reduce.h"
#include "cpu/kernels/winograd.h"
#include "formulas/order.h"
#include "formulas/scalar.h"
#include "harness.h"

#include <math.h>

typedef struct map_case {
    const map_kernels *kernels;
    map_program program;
    char *registers[MAP_REGISTERS];
    int64_t count;
} map_case;

static void call_map(void *work) {
    const map_case *c = work;
    c->kernels->run(&c->program, c->registers, c->count);
}

enum { EACH_OP, CHAIN };

// Any bits at all, or numbers of a usual size.
static char *draw_register(fixture *t, const cpu_kernels *kernels, int64_t count) {
    float *x = draw_floats(t, 1, count, kernels->lanes).data;
    for (int64_t i = 0; i < count && !t->timed; i++) {
        static const float special[] = {0, -0.0f, 1, -1, 2, 0.5f, INFINITY, -INFINITY, NAN, 0x1p-149f};
        const uint32_t bits = draw_bits(t);
        x[i] = ldexpf(x[i], draw(t, -3, 7));
        if (one_in(t, 8)) memcpy(&x[i], &bits, sizeof bits);
        if (one_in(t, 8)) x[i] = special[bits % COUNT_OF(special)];
    }
    return (char *)x;
}

static void run_program(fixture *t, map_case *c) {
    call_kernel(t, call_map, c);
    for (int i = 0; i < c->program.count; i++) {
        const isobit_type type =
            c->program.instructions[i].op == OP_FROM_I32 || c->program.instructions[i].op < OP_ADD_I32 ? ISOBIT_F32
                                                                                                       : ISOBIT_I32;
        hash_matrix(t, type, (matrix){c->registers[MAP_INPUTS + i], 0}, 1, c->count);
    }
}

static void test_map(fixture *t, const cpu_kernels *kernels, int variant) {
    map_case c = {kernels->map,
                  {.inputs = 3, variant == CHAIN ? (int)draw_size(t, MAP_INSTRUCTIONS) : 1},
                  .count = draw_size(t, MAP_TILE)};
    for (int i = 0; i < c.program.inputs; i++) c.registers[i] = draw_register(t, kernels, c.count);
    for (int i = 0; i < c.program.count; i++) c.registers[MAP_INPUTS + i] = draw_register(t, kernels, c.count);
    for (uint8_t op = 0; variant == EACH_OP && op <= (t->timed ? OP_IDENTITY : OP_FROM_I32); op++) {
        c.program.instructions[0] = (map_instruction){op, 0, 1, 2};
        run_program(t, &c);
    }
    if (variant == EACH_OP) return;
    // The ops on int32 are left out, since they would show the bits of a NaN.
    for (int i = 0; i < c.program.count; i++) {
        const uint8_t op = (uint8_t)draw(t, OP_ADD, OP_GELU), last = (uint8_t)(i ? MAP_INPUTS + i - 1 : 0);
        c.program.instructions[i] =
            (map_instruction){op, last, (uint8_t)draw(t, 0, 2), i > 1 ? (uint8_t)(last - 1) : 1};
    }
    run_program(t, &c);
}

typedef struct bytes_case {
    const map_kernels *kernels;
    uint8_t *from, *to;
    float *wide;
    bool is_signed;
    int64_t count;
} bytes_case;

static void call_bytes(void *work) {
    const bytes_case *c = work;
    c->kernels->widen(c->wide, c->from, c->is_signed, c->count);
    c->kernels->narrow(c->to, c->wide, c->count);
}

static void test_bytes(fixture *t, const cpu_kernels *kernels, int is_signed) {
    const int64_t count = draw_size(t, MAP_TILE);
    bytes_case c = {kernels->map,
                    (uint8_t *)take_guarded(t, (size_t)count),
                    (uint8_t *)take_guarded(t, (size_t)count),
                    draw_floats(t, 1, count, 1).data,
                    is_signed,
                    count};
    for (int64_t i = 0; i < count; i++) c.from[i] = (uint8_t)draw_bits(t);
    call_kernel(t, call_bytes, &c);
    for (int64_t i = 0; i < count; i++)
        EXPECT(t, c.wide[i] == (is_signed ? (int8_t)c.from[i] : c.from[i]) && c.to[i] == c.from[i], "byte %d changed",
               (int)i);
}

typedef struct rows_case {
    const reduce_kernels *kernels;
    map_op op;
    float *results;
    matrix x;
    int64_t rows, columns;
} rows_case;

static void call_rows(void *work) {
    const rows_case *c = work;
    c->kernels->rows(c->op, c->results, c->x, c->rows, c->columns);
}

static void test_rows(fixture *t, const cpu_kernels *kernels, int op) {
    const int64_t rows = draw_size(t, 19), columns = draw_size(t, t->timed || one_in(t, 2) ? SUM_BLOCK : 70);
    rows_case c = {
        kernels->reduce, op, draw_floats(t, 1, rows, 1).data, draw_matrix(t, ISOBIT_F32, rows, columns, 1), rows,
        columns};
    call_kernel(t, call_rows, &c);
    for (int64_t row = 0; row < rows; row++) {
        const float *x = (const float *)row_at(c.x, row);
        double plain = x[0];
        for (int64_t i = 1; i < columns; i++)
            plain = op == OP_ADD ? plain + x[i] : op == OP_MAX ? fmax(plain, x[i]) : fmin(plain, x[i]);
        EXPECT(t, fabs(c.results[row] - plain) <= (op == OP_ADD ? 1e-4 : 0), "row %d is %g; expected %g", (int)row,
               c.results[row], plain);
    }
    hash_floats(t, (float_matrix){c.results, 0}, 1, rows);
}

typedef struct windows_case {
    const reduce_kernels *kernels;
    window_rows job;
} windows_case;

static void call_windows(void *work) {
    const windows_case *c = work;
    c->kernels->windows(&c->job);
}

static void test_windows(fixture *t, const cpu_kernels *kernels, int weighted) {
    enum { MAX_TAPS = 9 };
    const int64_t rows = draw_size(t, 22), channels = draw_size(t, 64), taps = draw_size(t, MAX_TAPS),
                  dilation = draw_size(t, 2);
    int64_t offsets[MAX_TAPS];
    windows_case c = {kernels->reduce, {.rows = rows, channels, taps, .tap_offsets = offsets}};
    window_rows *job = &c.job;
    job->y = draw_matrix(t, ISOBIT_F32, rows, channels, 1);
    job->x = draw_matrix(t, ISOBIT_F32, rows + (taps - 1) * dilation, channels, kernels->lanes);
    for (int64_t tap = 0; tap < taps; tap++) offsets[tap] = tap * dilation * job->x.pitch;
    if (weighted) job->weights = draw_matrix(t, ISOBIT_F32, taps, channels, kernels->lanes);
    if (weighted) job->bias = draw_matrix(t, ISOBIT_F32, 1, channels, kernels->lanes).data;
    call_kernel(t, call_windows, &c);
    for (int64_t i = 0; i < rows * channels; i++) {
        const int64_t row = i / channels, channel = i % channels;
        float plain = weighted ? ((const float *)job->bias)[channel] : -INFINITY;
        for (int64_t tap = 0; tap < taps; tap++) {
            const float x = ((const float *)row_at(job->x, row + tap * dilation))[channel];
            plain = weighted ? vec_fma(x, ((const float *)row_at(job->weights, tap))[channel], plain) : fmaxf(plain, x);
        }
        EXPECT(t, ((const float *)job->y.data)[i] == plain, "element %d is not the plain chain's", (int)i);
    }
}

typedef struct winograd_case {
    const winograd_kernels *kernels;
    pixel_grid x, y;
    float_matrix points;
    int64_t channels;
} winograd_case;

static pixel_grid draw_grid(fixture *t, int side, int64_t channels, int padding) {
    const matrix pixels = draw_matrix(t, ISOBIT_F32, (int64_t)side * side, channels, padding);
    pixel_grid grid = {pixels.data, .rows = {0}};
    for (int64_t i = 0; i < side; i++) grid.rows[i] = i * side * pixels.pitch, grid.columns[i] = i * pixels.pitch;
    return grid;
}

static float pixel(const pixel_grid *grid, int row, int column, int64_t channel) {
    return ((const float *)(grid->data + grid->rows[row] + grid->columns[column]))[channel];
}

static void call_winograd(void *work) {
    const winograd_case *c = work;
    const range all = {0, WINOGRAD_OUTPUTS};
    c->kernels->transform_input(c->points, &c->x, c->channels);
    c->kernels->transform_output(&c->y, all, all, c->points, &(pixel_grid){0}, (isobit_activation){0}, c->channels);
}

// With no product between them, the two transforms convolve with the taps (1, 0, 1) along each axis.
static void test_winograd(fixture *t, const cpu_kernels *kernels, int variant) {
    (void)variant;
    static const int both[WINOGRAD_OUTPUTS][WINOGRAD_INPUTS] = {{1, 0, 1, 0}, {0, 1, 0, 1}}; // Aᵀ·Bᵀ
    const int64_t channels = draw_size(t, 64);
    winograd_case c = {kernels->winograd, .channels = channels};
    c.x = draw_grid(t, WINOGRAD_INPUTS, channels, kernels->lanes);
    c.y = draw_grid(t, WINOGRAD_OUTPUTS, channels, 1);
    c.points = draw_floats(t, WINOGRAD_POINTS, channels, kernels->lanes);
    call_kernel(t, call_winograd, &c);
    for (int64_t i = 0; i < channels * WINOGRAD_OUTPUTS * WINOGRAD_OUTPUTS; i++) {
        const int row = (int)(i % WINOGRAD_OUTPUTS), column = (int)(i / WINOGRAD_OUTPUTS % WINOGRAD_OUTPUTS);
        const int64_t channel = i / WINOGRAD_OUTPUTS / WINOGRAD_OUTPUTS;
        double plain = 0;
        for (int at = 0; at < WINOGRAD_POINTS; at++) {
            const int down = at / WINOGRAD_INPUTS, across = at % WINOGRAD_INPUTS;
            plain += both[row][down] * both[column][across] * (double)pixel(&c.x, down, across, channel);
        }
        EXPECT(t, fabs(pixel(&c.y, row, column, channel) - plain) < 1e-5, "channel %d is wrong", (int)channel);
    }
    hash_floats(t, c.points, WINOGRAD_POINTS, channels);
}

// A matrix of any strides, in memory that ends with its last element.
typedef struct strided {
    matrix rows;
    int64_t step;
    float *memory;
    int64_t count;
} strided;

static strided draw_strided(fixture *t, int64_t rows, int64_t columns, bool transposed, int64_t spacing) {
    const int64_t inner = transposed ? rows : columns, outer = transposed ? columns : rows;
    const int64_t stride = inner * iabs(spacing) + draw(t, 0, 1), reach = (inner - 1) * iabs(spacing),
                  count = (outer - 1) * stride + reach + 1;
    float *memory = draw_floats(t, 1, count, 1).data;
    return (strided){{(char *)(memory + (spacing < 0 ? reach : 0)), 4 * (transposed ? spacing : stride)},
                     4 * (transposed ? stride : spacing),
                     memory,
                     count};
}

typedef struct copy_case {
    const element_kernels *kernels;
    strided to, from;
    int64_t rows, columns;
} copy_case;

static void call_copy(void *work) {
    const copy_case *c = work;
    c->kernels->copy_words(c->to.rows, c->to.step, c->from.rows, c->from.step, c->rows, c->columns);
}

enum { TRANSPOSING, ANY_STRIDES };

static void test_copy_words(fixture *t, const cpu_kernels *kernels, int variant) {
    const int64_t rows = draw_size(t, 48), columns = draw_size(t, 48);
    const bool any = variant == ANY_STRIDES, writes_columns = one_in(t, 3),
               reads_columns = any ? one_in(t, 2) : !writes_columns;
    copy_case c = {kernels->element, .rows = rows, columns};
    c.to = draw_strided(t, rows, columns, writes_columns, any ? (int64_t[]){1, 1, 2, -1}[draw(t, 0, 3)] : 1);
    c.from = draw_strided(t, rows, columns, reads_columns, any ? draw(t, -1, 3) : 1);
    const size_t bytes = (size_t)c.to.count * sizeof(float);
    char *expected = memcpy(take_memory(t, 1, bytes), c.to.memory, bytes);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            memcpy(expected + (row_at(c.to.rows, row) + column * c.to.step - (char *)c.to.memory),
                   row_at(c.from.rows, row) + column * c.from.step, 4);
    call_kernel(t, call_copy, &c);
    EXPECT(t, memcmp(expected, (char *)c.to.memory, bytes) == 0, "an element is wrong, or a gap was written");
}

const kernel_test model_tests[] = {
    {"map each op", test_map, EACH_OP},
    {"map chain", test_map, CHAIN},
    {"map int8", test_bytes, true},
    {"map uint8", test_bytes, false},
    {"reduce sum", test_rows, OP_ADD},
    {"reduce max", test_rows, OP_MAX},
    {"reduce min", test_rows, OP_MIN},
    {"window depthwise", test_windows, true},
    {"window max", test_windows, false},
    {"winograd", test_winograd, 0},
    {"copy_words transposing", test_copy_words, TRANSPOSING},
    {"copy_words any strides", test_copy_words, ANY_STRIDES},
    {0},
};
