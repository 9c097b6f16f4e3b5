// bfloat16 math and conversions. Results must have exactly the right bits.
#include "reference/bf16.h"
#include "check/check.h"
#include "fixture/bf16.h"
#include "fixture/number.h"

#include <math.h>
#include <stdio.h>

enum { UNARY_FUNCTIONS = ISOBIT_BF16_ADD, BINARY_FUNCTIONS = ISOBIT_BF16_FMA - ISOBIT_BF16_ADD, SIGN = 0x8000 };

typedef struct operands {
    isobit_bf16 x, y, z;
} operands;

// clang-format off
#define UNARY_CASE(constant, name) case ISOBIT_BF16_##constant: return isobit_bf16_##name(of.x);
#define BINARY_CASE(constant, name) case ISOBIT_BF16_##constant: return isobit_bf16_##name(of.x, of.y);
// clang-format on

static isobit_bf16 scalar_result(isobit_bf16_function function, operands of) {
    switch (function) {
        EACH_BF16_UNARY(UNARY_CASE)
        EACH_BF16_BINARY(BINARY_CASE)
    case ISOBIT_BF16_FABS: return isobit_bf16_fabs(of.x);
    case ISOBIT_BF16_ISNAN: return isobit_bf16_isnan(of.x);
    default: return isobit_bf16_fma(of.x, of.y, of.z);
    }
}

// A vector of elements that lie `pitch` bytes apart, copied as bits: a double would not keep a NaN's.
static array *from_bits(fixture *t, isobit_type type, const void *bits, size_t pitch, int count) {
    array *a = new_array(t, type, SHAPE(count), DENSE);
    const size_t size = (size_t)isobit_type_size(type);
    for (size_t i = 0; i < (size_t)count; i++) memcpy(a->host + i * size, (const char *)bits + i * pitch, size);
    if (!is_cpu(t->device)) t->device->driver->copy(a->view.data, a->skipped, a->host, 0, a->bytes);
    return a;
}

static isobit_bf16 bits_at(const array *a, int64_t i) {
    if (a->view.type == ISOBIT_U8) return (uint8_t)a->host[i];
    isobit_bf16 bits;
    memcpy(&bits, a->host + 2 * i, sizeof bits);
    return bits;
}

static array *map_list(fixture *t, isobit_bf16_function function, const operands *list, int count) {
    const isobit_bf16 *const columns[] = {&list->x, &list->y, &list->z};
    bf16_fixture n = {t, function, .result = new_array(t, bf16_result_type(function), SHAPE(count), DENSE)};
    for (int i = 0; i < isobit_bf16_function_operands(function); i++)
        n.views[i] = from_bits(t, ISOBIT_BF16, columns[i], sizeof *list, count)->view;
    CALL(t, run_bf16(&n));
    fetch(t, n.result);
    return n.result;
}

static void expect_result(fixture *t, isobit_bf16_function function, const char *how, operands of, int found,
                          int right) {
    EXPECT(t, found == right, "%s(0x%04X, 0x%04X, 0x%04X) is 0x%04X %s; expected 0x%04X",
           isobit_bf16_function_name(function), of.x, of.y, of.z, found, how, right);
}

// Checks the tensor function and the scalar one.
static array *check_list(fixture *t, isobit_bf16_function function, const operands *list, int count) {
    array *result = map_list(t, function, list, count);
    isobit_bf16 *scalars = take_memory(t, count, sizeof *scalars);
    begin_call(t);
    for (int i = 0; i < count; i++) scalars[i] = scalar_result(function, list[i]);
    end_call(t, ISOBIT_OK);
    for (int i = 0; i < count; i++) {
        const operands of = list[i];
        const int found = bits_at(result, i);
        const int right = needs_reference(t) ? reference_bf16(function, of.x, of.y, of.z) : found;
        expect_result(t, function, "in a tensor", of, found, right);
        expect_result(t, function, "as a scalar", of, scalars[i], right);
    }
    return result;
}

// The second time, a NaN among each eight inputs sends them all through the formula's general form.
static void every_input(fixture *t, int function) {
    enum { MIXED = BF16_VALUES + BF16_VALUES / 7 + 1 };
    operands *list = take_memory(t, MIXED, sizeof *list);
    for (int x = 0; x < BF16_VALUES; x++) list[x].x = (isobit_bf16)x;
    const array *in_order = check_list(t, function, list, BF16_VALUES);
    for (int i = 0; i < MIXED; i++) list[i].x = i % 8 ? (isobit_bf16)(i - i / 8 - 1) : BF16_NAN;
    const array *mixed = map_list(t, function, list, MIXED);
    for (int i = 0; i < MIXED; i++)
        expect_result(t, function, "beside a NaN", list[i], bits_at(mixed, i), bits_at(in_order, list[i].x));
}

// Any sign and fraction, with an exponent field near `exponent`.
static isobit_bf16 draw_near(fixture *t, int exponent, int reach) {
    const int field = (int)iclamp(exponent + draw(t, -reach, reach), 0, 254);
    return (isobit_bf16)((draw_bits(t) & 0x807F) | (unsigned)field << 7);
}

// Operands come in runs of similar size, so that whole vectors take the short form and the general one, on both sides
// of each limit between the two.
static void sampled_pairs(fixture *t, int index) {
    enum { RUN = 32, COUNT = 512 * RUN };
    operands *list = take_memory(t, COUNT, sizeof *list);
    for (int run = 0; run < COUNT / RUN; run++) {
        const int exponent = run / 2, other = run % 2 ? draw(t, 0, 254) : exponent, reach = draw(t, 0, 9);
        for (operands *next = list + run * RUN; next < list + (run + 1) * RUN; next++) {
            next->x = draw_near(t, exponent, reach);
            next->y = draw_near(t, other, reach);
        }
    }
    check_list(t, ISOBIT_BF16_ADD + index, list, COUNT);
}

static const isobit_bf16 special_sizes[] = {0,      1,      3,      0x7F,   0x80,   0x3F00,
                                            0x3F80, 0x4000, 0x7F7F, 0x7F80, 0x7F81, 0x7FFF};

enum { SPECIALS = 2 * COUNT_OF(special_sizes) };

static isobit_bf16 special(int index) { return special_sizes[index % SPECIALS / 2] | (index % 2 ? SIGN : 0); }

static void special_operands(fixture *t, int index) {
    const isobit_bf16_function function = ISOBIT_BF16_ADD + index;
    const int count = SPECIALS * SPECIALS * (function == ISOBIT_BF16_FMA ? SPECIALS : 1);
    operands *list = take_memory(t, count, sizeof *list);
    for (int i = 0; i < count; i++)
        list[i] = (operands){special(i), special(i / SPECIALS), special(i / SPECIALS / SPECIALS)};
    check_list(t, function, list, count);
}

typedef enum fma_kind { PRODUCT_TIES, SUM_TIES, CANCELS, OVERFLOWS, UNDERFLOWS, ANY_ADDEND, FMA_KINDS } fma_kind;

// The product's exponent field is near `exponent`, which may lie outside the type's range.
static operands draw_factors(fixture *t, int exponent, bool moderate) {
    const int first =
        moderate ? (exponent + 127) / 2 : draw(t, (int)imax(exponent - 127, 0), (int)imin(exponent + 127, 254));
    operands of = {draw_near(t, first, 1), 0, 0};
    of.y = draw_near(t, exponent + 127 - first, 1);
    return of;
}

static operands draw_fma(fixture *t, fma_kind kind, bool moderate) {
    const int exponent = kind == OVERFLOWS    ? 254
                         : kind == UNDERFLOWS ? draw(t, -10, 2)
                         : moderate           ? draw(t, 120, 160)
                                              : draw(t, 0, 254);
    operands of = draw_factors(t, exponent, moderate);
    const int pick = draw(t, 0, 2);
    switch (kind) {
    case PRODUCT_TIES: // Half of the odd multiples of 1.5 are ties, which an addend breaks however small it is.
        of.x |= 1;
        of.y = (of.y & 0xFF80) | 0x40;
        of.z = draw_near(t, exponent - 25, moderate ? 15 : 200);
        if (one_in(t, 8)) of.z &= SIGN;
        break;
    case SUM_TIES: // Powers of two, or 151 · 217 = 2¹⁵ − 1 and 145 · 226 = 2¹⁵ + 2, at about half the addend's ulp.
        of.x = (of.x & 0xFF80) | (const isobit_bf16[]){0, 151 - 128, 145 - 128}[pick];
        of.y = (of.y & 0xFF80) | (const isobit_bf16[]){0, 217 - 128, 226 - 128}[pick];
        of.z = draw_near(t, exponent + 8, 1);
        break;
    case CANCELS: of.z = (isobit_bf16)((reference_bf16(ISOBIT_BF16_MUL, of.x, of.y, 0) ^ SIGN) + draw(t, -1, 1)); break;
    case ANY_ADDEND: of.z = draw_near(t, exponent, moderate ? 20 : 254); break;
    default: of.z = draw_near(t, exponent, 3); break;
    }
    return of;
}

static void constructed_fma(fixture *t, int index) {
    enum { COUNT = 4096 };
    operands *list = take_memory(t, COUNT, sizeof *list);
    for (int i = 0; i < COUNT; i++) list[i] = draw_fma(t, index / 2, index % 2);
    check_list(t, ISOBIT_BF16_FMA, list, COUNT);
}

static void double_rounding(fixture *t, int index) {
    (void)index;
    const operands of = {0x3F88, 0x3F88, 0x2B80};
    expect_result(t, ISOBIT_BF16_FMA, "", of, bits_at(check_list(t, ISOBIT_BF16_FMA, &of, 1), 0), 0x3F91);
}

static shape draw_shape(fixture *t) {
    if (one_in(t, 25)) return SHAPE(37, draw(t, 1400, 1500)); // Enough for three tasks.
    shape of = {.rank = draw(t, 0, 4)};
    for (int axis = 0; axis < of.rank; axis++) of.size[axis] = draw(t, 1, axis == of.rank - 1 ? 100 : 4);
    if (of.rank && one_in(t, 20)) of.size[0] = 0;
    return of;
}

// Operands in any layout, or broadcast from one element. The result may take the place of the first.
static void layouts(fixture *t, int index) {
    const isobit_bf16_function function = index % BF16_FUNCTIONS;
    const shape of = draw_shape(t);
    const bool dense = one_in(t, 3), in_place = function != ISOBIT_BF16_ISNAN && one_in(t, 3);
    (void)snprintf(t->subject, sizeof t->subject, "%s %s", isobit_bf16_function_name(function), name_shape(&of).text);
    bf16_fixture n = {.fixture = t, .function = function};
    for (int i = 0; i < isobit_bf16_function_operands(function); i++) {
        const bool broadcast = i > 0 && one_in(t, 4);
        const arrangement layout = dense ? DENSE : draw_arrangement(t);
        const array *operand = n.operands[i] = random_array(t, ISOBIT_BF16, broadcast ? SHAPE(1) : of, layout, 2, 3);
        n.views[i] = broadcast ? isobit_dense(operand->view.data, ISOBIT_BF16, of.rank, of.size) : operand->view;
        n.views[i].offset = operand->view.offset;
        if (broadcast) memset(n.views[i].strides, 0, sizeof n.views[i].strides);
    }
    const arrangement layout = dense ? DENSE : draw_arrangement(t);
    n.result = in_place ? n.operands[0] : new_array(t, bf16_result_type(function), of, layout);
    check_bf16(&n);
}

static array *convert(fixture *t, const array *x, isobit_type to) {
    array *y = new_array(t, to, SHAPE(x->count), DENSE);
    CALL(t, isobit_convert(t->context, &x->view, &y->view));
    fetch(t, y);
    return y;
}

static double scalar_conversion(isobit_type from, isobit_type to, const char *x) {
    float wide;
    uint16_t half;
    if (from == ISOBIT_F32) {
        memcpy(&wide, x, sizeof wide);
    } else {
        memcpy(&half, x, sizeof half);
    }
    if (to == ISOBIT_F32) return isobit_bf16_to_f32(half);
    if (to == ISOBIT_F16) return read_number(to, &(uint16_t){isobit_bf16_to_f16(half)});
    return bf16_value(from == ISOBIT_F32 ? isobit_bf16_from_f32(wide) : isobit_bf16_from_f16(half));
}

// Every 16-bit value. An f32 has every upper half, and a lower half at or beside a tie of the narrower type.
static void conversions(fixture *t, int index) {
    const isobit_type from = ISOBIT_F32 + index / 2, to = ISOBIT_F32 + (index / 2 + index % 2 + 1) % 3;
    uint32_t *bits = take_memory(t, BF16_VALUES, sizeof *bits);
    for (uint32_t i = 0; i < BF16_VALUES; i++) {
        const uint32_t tie = draw_bits(t) & (to == ISOBIT_BF16 ? 0x8000 : 0xF000);
        bits[i] = from == ISOBIT_F32 ? (i << 16) + tie + (uint32_t)draw(t, -1, 1) : i * 0x10001;
    }
    const array *x = from_bits(t, from, bits, sizeof *bits, BF16_VALUES), *y = convert(t, x, to);
    for (int64_t i = 0; i < BF16_VALUES && needs_reference(t); i++) {
        const char *element = x->host + i * isobit_type_size(from);
        const double right = round_to(to, read_number(from, element));
        expect_same_bits(t, "y", &y->values[i], &right, 1);
        if (to == ISOBIT_BF16) EXPECT(t, !isnan(right) || bits_at(y, i) == BF16_NAN, "a NaN is 0x%04X", bits_at(y, i));
        if (to == ISOBIT_BF16 || from == ISOBIT_BF16)
            expect_same_bits(t, "a scalar", &(double){scalar_conversion(from, to, element)}, &right, 1);
    }
}

static void conversion_layouts(fixture *t, int index) {
    const shape of = draw_shape(t);
    const array *x = random_array(t, ISOBIT_F32 + index % 3, of, draw_arrangement(t), 0, 100);
    array *y = new_array(t, ISOBIT_F32 + index / 3 % 3, of, draw_arrangement(t));
    CALL(t, isobit_convert(t->context, &x->view, &y->view));
    fetch(t, y);
    for (int64_t i = 0; i < x->count; i++) x->values[i] = round_to(y->view.type, x->values[i]);
    expect_same_bits(t, "y", y->values, x->values, x->count);
}

static void narrowing(fixture *t, int index) {
    static const uint32_t wide[] = {0x7F800001, 0x7FFFFFFF, 0x00400000, 0x3E89CCD5};
    static const isobit_bf16 right[] = {BF16_NAN, BF16_NAN, 0x0040, 0x3E8A};
    const isobit_bf16 found = bits_at(convert(t, from_bits(t, ISOBIT_F32, &wide[index], 0, 1), ISOBIT_BF16), 0);
    EXPECT(t, found == right[index], "0x%08X became 0x%04X; expected 0x%04X", wide[index], found, right[index]);
}

static void refusals(fixture *t, int index) {
    static const char *const causes[] = {"function is 25",
                                         "function is add, which is binary",
                                         "x is f16",
                                         "result is bf16; expected uint8",
                                         "result has shape [7]",
                                         "result overlaps x"};
    array *x = random_array(t, index == 2 ? ISOBIT_F16 : ISOBIT_BF16, SHAPE(8), DENSE, 0, 1);
    const double *before = copy_of_values(t, x);
    isobit_tensor in = x->view, out = x->view;
    if (index == 4) out = new_array(t, ISOBIT_BF16, SHAPE(7), DENSE)->view;
    if (index == 5) in.shape[0] = out.shape[0] = 7, out.offset += 2;
    const int function = index == 0   ? BF16_FUNCTIONS
                         : index == 1 ? ISOBIT_BF16_ADD
                         : index == 3 ? ISOBIT_BF16_ISNAN
                                      : ISOBIT_BF16_EXP;
    EXPECT(t, isobit_bf16_unary(t->context, function, &in, &out) != ISOBIT_OK, "the call was accepted");
    EXPECT(t, strstr(isobit_last_error(), causes[index]), "the error is \"%s\"", isobit_last_error());
    fetch(t, x);
    expect_same_bits(t, "x", x->values, before, x->count);
}

const test_case bf16_cases[] = {
    {"bf16 every input", every_input, UNARY_FUNCTIONS, false},
    {"bf16 sampled pairs", sampled_pairs, BINARY_FUNCTIONS, false},
    {"bf16 special operands", special_operands, BINARY_FUNCTIONS + 1, false},
    {"bf16 constructed fma", constructed_fma, 2 * FMA_KINDS, false},
    {"bf16 layouts", layouts, 4 * BF16_FUNCTIONS, false},
    {"bf16 refusals", refusals, 6, false},
    {"bf16 conversions", conversions, 6, false},
    {"bf16 conversion layouts", conversion_layouts, 36, false},
    {"bf16 trap: narrowing NaNs and subnormals", narrowing, 4, false},
    {"bf16 trap: double rounding", double_rounding, 1, false},
    {0},
};
