// What the kernels of gpu/kernels need from their language, in CUDA's words.
#pragma once

#include "formulas/scalar.h"
#include "gpu/jobs/kernel.h"

#define INLINE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define UNROLL_BY_FOUR _Pragma("unroll 4")

enum { THREADS = MAX_BLOCK_THREADS };

INLINE int thread_index(void) { return threadIdx.x; }
INLINE uint32_t block_index(void) { return blockIdx.x; }
INLINE uint32_t block_count(void) { return gridDim.x; }
INLINE void block_barrier(void) { __syncthreads(); }
INLINE void block_memory_barrier(void) { __syncthreads(); } // Also orders the block's accesses to global memory.
INLINE bool block_any(bool condition, void *) { return __syncthreads_or(condition); } // Also a barrier.

// Approximations, for formulas whose bounds allow them. They flush subnormals, which saves most of their cost.
INLINE float hardware_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float hardware_exp(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
    return x;
}

INLINE float hardware_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE int floor_log2(uint32_t x) { return 31 - __clz(x); }

// A 32 × 32 → 64-bit multiply. The compiler would spend five instructions on it where `a` is a constant.
INLINE int64_t mul_wide(int32_t a, int32_t b) {
    int64_t wide;
    asm("mul.wide.s32 %0, %1, %2;" : "=l"(wide) : "r"(a), "r"(b));
    return wide;
}

// Hides how an address was computed, so that the compiler keeps it rather than recomputing it for each access.
INLINE char *opaque_address(char *address) {
    asm("" : "+l"(address));
    __builtin_assume(__isGlobal(address));
    return address;
}

// Has an index computed here, and then kept. The compiler would otherwise compute it afresh for each use.
template <class T> INLINE T pinned(T index) {
    if constexpr (sizeof(T) == 8) asm volatile("" : "+l"(index));
    if constexpr (sizeof(T) == 4) asm volatile("" : "+r"(index));
    return index;
}

// Hides four words' values, so that the compiler cannot reuse what it has already computed from them.
INLINE void opaque_words(uint32_t *words) {
    asm volatile("" : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]));
}

INLINE float f16_to_float(uint32_t bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((uint16_t)bits));
    return x;
}

// Rounds to a 16-bit type. A NaN stays some NaN.
INLINE uint32_t narrow_two(isobit_type type, float low, float high) {
    uint32_t both;
    if (type == ISOBIT_BF16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    if (type != ISOBIT_BF16) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}

INLINE void load_four_words(const char *at, uint32_t *words) {
    const uint4 four = *(const uint4 *)at;
    words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
}

INLINE void store_four_words(char *at, const uint32_t *words) {
    __stwb((uint4 *)at, make_uint4(words[0], words[1], words[2], words[3]));
}

// Into the L2 cache, which every SM shares. So it may even come before await_earlier_work.
INLINE void prefetch_line(const char *at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// Every kernel calls this before it loads or stores. On Hopper a kernel is launched while the one before it still runs
// (programmatic dependent launch), which hides the cost of the launch and of computing indices.
INLINE void await_earlier_work(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The instance of a kernel template whose first two arguments are a variant's type and whether it is vectorised.
#define FOR_VARIANT(v, kernel, ...)                                                 \
    ((v).type == ISOBIT_F32    ? FOR_PACKING(v, kernel, ISOBIT_F32, ##__VA_ARGS__)  \
     : (v).type == ISOBIT_BF16 ? FOR_PACKING(v, kernel, ISOBIT_BF16, ##__VA_ARGS__) \
                               : FOR_PACKING(v, kernel, ISOBIT_F16, ##__VA_ARGS__))
#define FOR_PACKING(v, kernel, type, ...)                             \
    ((v).vectorised ? (const void *)kernel<type, true, ##__VA_ARGS__> \
                    : (const void *)kernel<type, false, ##__VA_ARGS__>)

// The instance of a kernel template whose first argument is a floating-point type.
#define FOR_TYPE(type, kernel, ...)                                             \
    ((type) == ISOBIT_F32    ? (const void *)kernel<ISOBIT_F32, ##__VA_ARGS__>  \
     : (type) == ISOBIT_BF16 ? (const void *)kernel<ISOBIT_BF16, ##__VA_ARGS__> \
                             : (const void *)kernel<ISOBIT_F16, ##__VA_ARGS__>)
