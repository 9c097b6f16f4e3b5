// A user's kernel, in what C, C++, CUDA and OpenCL C have in common. Each x meets four values of y and z.
#pragma once

#include <isobit/bf16_inline.h>

// The formulas have these names too.
#define SIGN_BIT 1
typedef struct vec {
    int horner;
} vec;

enum { USER_THREADS = 4 << 16, USER_RESULTS = 28 };

// clang-format off
#define APPLY_ALL(F, thread, all_results) { \
    const isobit_bf16 x = (isobit_bf16)(thread), noise = (isobit_bf16)((thread) * 0x9E3779B9U >> 13); \
    const isobit_bf16 y = (thread) >> 17 ? noise : (isobit_bf16)(x ^ (noise & 0x81FFU)); \
    const isobit_bf16 z = (isobit_bf16)(F##mul(x, y) ^ (noise * 0x6B43U & ((thread) >> 16 & 1U ? 0xFFFFU : 0x8003U))); \
    const union { unsigned bits; float value; } wide = {(unsigned)x << 16 | y}; \
    const isobit_bf16 found[USER_RESULTS] = { \
        F##ceil(x), F##cos(x), F##exp(x), F##exp10(x), F##exp2(x), F##fabs(x), F##floor(x), F##isnan(x), F##log(x), \
        F##log10(x), F##log2(x), F##rint(x), F##rsqrt(x), F##sigmoid(x), F##sin(x), F##sqrt(x), F##tanh(x), \
        F##trunc(x), F##add(x, y), F##sub(x, y), F##mul(x, y), F##div(x, y), F##fmin(x, y), F##fmax(x, y), \
        F##fma(x, y, z), F##from_f32(wide.value), F##from_f16(x), F##to_f16(F##from_f32(F##to_f32(x)))}; \
    for (unsigned r = 0; r < USER_RESULTS; r++) (all_results)[(thread) * USER_RESULTS + r] = found[r]; \
}
// clang-format on
