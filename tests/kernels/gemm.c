// The GEMM: its micro-kernels, and each thing that the loops around them add. Floats must also equal a plain chain.
#include "fixture/number.h"
#include "formulas/scalar.h"
#include "packing.h"

enum { F32, BF16, F16, INT8, ONE_ROW, FROM_ZERO, INDIRECT, LONG_K, EPILOGUE, SEGMENTS };
enum { SEGMENT_COUNT = 3 };

typedef struct gemm_case {
    gemm_context with;
    gemm problem;
    gemm_term term;
    gemm_epilogue epilogue;
    packed_matrix b;
    matrix weights;
    int64_t n;
} gemm_case;

static void call_gemm(void *work) {
    const gemm_case *c = work;
    isobit_gemm(&c->with, &c->problem);
}

static float expected_at(const gemm_case *c, int64_t row, int64_t column) {
    const float *a = c->term.a.data + (c->term.a_offsets ? c->term.a_offsets[row] : row * c->term.a.stride);
    const float bias = c->problem.initial.data[column];
    float sum = c->with.adds_initial_last ? 0 : bias;
    for (int64_t k = 0; k < c->b.k; k++) {
        const char *weight = row_at(c->weights, column) + k * isobit_type_size(c->b.type);
        const a_segments parts = c->term.segments;
        sum = vec_fma(a[parts.count ? parts.offsets[k / parts.length] + k % parts.length : k],
                      (float)read_number(c->b.type, weight), sum);
    }
    if (c->with.adds_initial_last) sum += bias;
    return c->problem.epilogue ? fmaxf(sum + *matrix_at(c->epilogue.residual, row, column).data, 0) : sum;
}

static const int64_t *draw_offsets(fixture *t, int64_t m, int64_t k) {
    int64_t *offsets = take_memory(t, m, sizeof *offsets);
    for (int64_t row = 0; row < m; row++) offsets[row] = draw(t, 0, (int)((m - 1) * k));
    return offsets;
}

static void test_gemm(fixture *t, const cpu_kernels *kernels, int variant) {
    const isobit_type type = variant == BF16   ? ISOBIT_BF16
                             : variant == F16  ? ISOBIT_F16
                             : variant == INT8 ? ISOBIT_I8
                                               : ISOBIT_F32;
    const int64_t m = variant == ONE_ROW ? 1 : variant == LONG_K ? 16 + draw_size(t, 8) : draw_size(t, 24);
    const int64_t n = draw_size(t, variant == LONG_K ? 32 : 160), piece = draw_size(t, 128);
    const int64_t k = variant == SEGMENTS ? SEGMENT_COUNT * piece : variant == LONG_K ? 1024 + piece : piece;
    gemm_case c = {{t->context, kernels, .reversed = one_in(t, 2), .adds_initial_last = variant == FROM_ZERO}, .n = n};
    c.weights = draw_matrix(t, type == ISOBIT_I8 ? ISOBIT_F32 : type, n, k, 1);
    c.b = pack_weights(t, kernels, type, c.weights, n, k);
    c.term = (gemm_term){.a = draw_floats(t, m, k, 1), .b = &c.b};
    const int64_t swapped[SEGMENT_COUNT] = {0, 2 * piece, piece};
    if (variant == SEGMENTS) c.term.segments = (a_segments){SEGMENT_COUNT, piece, swapped};
    if (variant == INDIRECT) c.term.a_offsets = draw_offsets(t, m, k);
    c.problem = (gemm){m, {draw_floats(t, 1, n, kernels->lanes).data, 0}, .terms = &c.term, .term_count = 1};
    const bool is_padded = variant == EPILOGUE || one_in(t, 2);
    float_matrix result = c.problem.c = draw_floats(t, m, n, is_padded ? kernels->lanes : 1);
    if (!is_padded) c.problem.missing_lanes = missing_lanes(kernels, n);
    if (variant == EPILOGUE) {
        result = draw_floats(t, m, n, 1);
        c.epilogue = (gemm_epilogue){n, {ISOBIT_RELU, 0, 0}, draw_floats(t, m, n, 1), float_rows(result.data, n), NULL};
        c.problem.epilogue = &c.epilogue;
    }
    arena sizing = {0};
    isobit_take_quantised(kernels, &sizing, m, k);
    c.with.quantised = isobit_take_quantised(kernels, &(arena){take_guarded(t, (size_t)sizing.used), 0}, m, k);

    call_kernel(t, call_gemm, &c);
    hash_floats(t, result, m, n);
    for (int64_t row = 0; type != ISOBIT_I8 && row < m; row++)
        for (int64_t column = 0; column < n; column++)
            EXPECT(t, *matrix_at(result, row, column).data == expected_at(&c, row, column),
                   "C[%d, %d] is not the chain's", (int)row, (int)column);
}

const kernel_test gemm_tests[] = {
    {"gemm f32", test_gemm, F32},
    {"gemm bf16", test_gemm, BF16},
    {"gemm f16", test_gemm, F16},
    {"gemm int8", test_gemm, INT8},
    {"gemm one row", test_gemm, ONE_ROW},
    {"gemm chains from zero", test_gemm, FROM_ZERO},
    {"gemm indirect rows", test_gemm, INDIRECT},
    {"gemm blocks of K", test_gemm, LONG_K},
    {"gemm epilogue", test_gemm, EPILOGUE},
    {"gemm segments", test_gemm, SEGMENTS},
    {0},
};
