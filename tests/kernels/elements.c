// The kernels that take each element by itself.
#include "formulas/bf16/functions.h"
#include "harness.h"

typedef struct rows_job {
    const cpu_kernels *kernels;
    int variant;
    int64_t rows, columns;
    isobit_type to_type, from_type;
    matrix to, from;
} rows_job;

enum { SCATTER_FLOATS, CONVERT, TRANSPOSE, FLUSH, COPY, ADD, GATHER_ROWS, ACTIVATE_RELU, ACTIVATE_GELU };

static float_matrix floats_of(matrix m) { return (float_matrix){(void *)m.data, m.pitch / (int64_t)sizeof(float)}; }

static void call_rows(void *work) {
    const rows_job *j = work;
    const matrix_kernels *k = j->kernels->matrix;
    const float_matrix to = floats_of(j->to), from = floats_of(j->from);
    const isobit_activation f = {j->variant == ACTIVATE_RELU ? ISOBIT_RELU : ISOBIT_GELU, 0, 0};
    switch (j->variant) {
    case SCATTER_FLOATS: j->kernels->element->scatter_floats(j->to, NULL, j->from, j->rows, j->columns); break;
    case CONVERT: j->kernels->element->convert(j->to, j->to_type, j->from, j->from_type, j->rows, j->columns); break;
    case TRANSPOSE: k->transpose(to, from, j->rows, j->columns); break;
    case FLUSH: k->flush(to, j->rows, j->columns); break;
    case COPY: k->copy(to, from, j->rows, j->columns); break;
    case GATHER_ROWS: k->gather(to, j->from, NULL, j->rows, j->columns, true); break;
    case ADD: k->add(to, from, j->rows, j->columns); break;
    default: k->activate(to, from, f, j->rows, j->columns); break;
    }
}

static void test_rows(fixture *t, const cpu_kernels *kernels, int variant) {
    rows_job j = {kernels, variant, draw_size(t, 16), 0, ISOBIT_F32, ISOBIT_F32, {0}, {0}};
    j.columns = draw_size(t, 256);
    if (variant == CONVERT) j.from_type = draw_type(t);
    if (variant == CONVERT) j.to_type = draw_type(t);
    const int padding = variant <= CONVERT ? 1 : kernels->lanes;
    j.to = draw_matrix(t, j.to_type, j.rows, j.columns, padding);
    j.from = draw_matrix(t, j.from_type, j.rows, j.columns, variant >= GATHER_ROWS ? 1 : padding);
    if (variant == FLUSH) floats_of(j.to).data[j.columns - 1] = 0x1p-130f;
    if (variant == GATHER_ROWS) memcpy(j.from.data, &(float){0x1p-130f}, sizeof(float));
    call_kernel(t, call_rows, &j);
    hash_matrix(t, j.to_type, j.to, j.rows, j.columns);
}

static void test_transpose(fixture *t, const cpu_kernels *kernels, int variant) {
    rows_job j = {kernels, variant, .rows = 16 * draw_size(t, 4)};
    j.columns = 16 * draw_size(t, 4);
    j.to = draw_matrix(t, ISOBIT_F32, j.columns, j.rows, 1);
    j.from = draw_matrix(t, ISOBIT_F32, j.rows, j.columns, 1);
    call_kernel(t, call_rows, &j);
    hash_matrix(t, ISOBIT_F32, j.to, j.columns, j.rows);
}

static void call_bf16(void *work) {
    const rows_job *j = work;
    j->kernels->bf16->map(j->variant, j->to.data, row_at(j->from, 0), row_at(j->from, 1), row_at(j->from, 2),
                          j->columns);
}

static void test_bf16(fixture *t, const cpu_kernels *kernels, int function) {
    rows_job j = {kernels, function, .columns = STRIP * draw_size(t, 32)};
    j.to = draw_matrix(t, ISOBIT_BF16, 1, j.columns, 1);
    j.from = draw_matrix(t, ISOBIT_BF16, 3, j.columns, 1);
    call_kernel(t, call_bf16, &j);
    hash_matrix(t, ISOBIT_BF16, j.to, 1, j.columns);
}

#define BF16_TEST(constant, name) {"bf16 " #name, test_bf16, ISOBIT_BF16_##constant},

const kernel_test element_tests[] = {{"element scatter_floats", test_rows, SCATTER_FLOATS},
                                     {"element convert", test_rows, CONVERT},
                                     {"matrix transpose", test_transpose, TRANSPOSE},
                                     {"matrix flush", test_rows, FLUSH},
                                     {"matrix copy", test_rows, COPY},
                                     {"matrix gather", test_rows, GATHER_ROWS},
                                     {"matrix add", test_rows, ADD},
                                     {"matrix activate relu", test_rows, ACTIVATE_RELU},
                                     {"matrix activate gelu", test_rows, ACTIVATE_GELU},
                                     EACH_BF16_FUNCTION(BF16_TEST){0}};
