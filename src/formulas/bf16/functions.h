// Lists of the bfloat16 functions.
#pragma once

#include <isobit/constants.h>

enum { MAX_OPERANDS = 3, BF16_FUNCTIONS = ISOBIT_BF16_FMA + 1 };

// Each function's constant and name, for code that must be compiled once a function. fabs and isnan, which
// only look at bits, are not counted among the unary ones.
// clang-format off
#define EACH_BF16_UNARY(X) \
    X(CEIL, ceil) X(COS, cos) X(EXP, exp) X(EXP10, exp10) X(EXP2, exp2) X(FLOOR, floor) X(LOG, log) \
    X(LOG10, log10) X(LOG2, log2) X(RINT, rint) X(RSQRT, rsqrt) X(SIGMOID, sigmoid) X(SIN, sin) X(SQRT, sqrt) \
    X(TANH, tanh) X(TRUNC, trunc)
#define EACH_BF16_BINARY(X) X(ADD, add) X(SUB, sub) X(MUL, mul) X(DIV, div) X(FMIN, fmin) X(FMAX, fmax)
#define EACH_BF16_FUNCTION(X) EACH_BF16_UNARY(X) X(FABS, fabs) X(ISNAN, isnan) EACH_BF16_BINARY(X) X(FMA, fma)
// clang-format on
