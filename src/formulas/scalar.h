// `vec` as one float: for scalar code, and for each thread of a GPU. The headers of cpu/simd define the same names over
// vectors.
#pragma once

#include "core/compiler.h"

#ifdef __OPENCL_C_VERSION__
#define FOR_FLOAT(function) function
#else
#include <math.h>
#include <string.h>
#define FOR_FLOAT(function) function##f
#endif

#if defined(__CUDACC__) && !defined(FORMULA)
#define FORMULA static __device__ __forceinline__
#elif !defined(FORMULA)
#define FORMULA static inline
#endif

typedef float vec;
typedef uint32_t vec_bits;
typedef int vec_mask;

FORMULA vec vec_splat(float x) { return x; }
FORMULA vec_bits bits_splat(uint32_t x) { return x; }
FORMULA vec vec_from_signed(vec_bits x) { return (float)(int32_t)x; }

#ifdef __OPENCL_C_VERSION__
FORMULA vec_bits as_bits(vec x) { return as_uint(x); }
FORMULA vec as_vec(vec_bits bits) { return as_float(bits); }
#else
FORMULA vec_bits as_bits(vec x) {
    vec_bits bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

FORMULA vec as_vec(vec_bits bits) {
    vec x;
    memcpy(&x, &bits, sizeof x);
    return x;
}
#endif

FORMULA vec vec_select(vec_mask mask, vec yes, vec no) { return mask ? yes : no; }
FORMULA vec_bits bits_select(vec_mask mask, vec_bits yes, vec_bits no) { return mask ? yes : no; }
FORMULA bool any_bit(vec_bits x, uint32_t bits) { return x & bits; }
FORMULA vec_bits bits_lookup(const uint32_t entries[8], vec_bits index) { return entries[index]; }
FORMULA vec vec_sqrt(vec x) { return FOR_FLOAT(sqrt)(x); }
FORMULA vec vec_floor(vec x) { return FOR_FLOAT(floor)(x); }
FORMULA vec vec_rint(vec x) { return FOR_FLOAT(rint)(x); }
FORMULA vec vec_abs(vec x) { return FOR_FLOAT(fabs)(x); }
FORMULA vec at_most(vec x, float limit) { return limit < x ? limit : x; }
FORMULA vec at_least(vec x, float limit) { return limit > x ? limit : x; }

// The fmaf of MinGW's and WASI's C libraries rounds twice.
#if (defined(__MINGW32__) || defined(__wasm__)) && !defined(__FP_FAST_FMAF)
#include "formulas/software_fma.h"
FORMULA vec vec_fma(vec a, vec b, vec c) { return software_fma(a, b, c); }
#else
FORMULA vec vec_fma(vec a, vec b, vec c) { return FOR_FLOAT(fma)(a, b, c); }
#endif
