// What the kernels of gpu/kernels need from their language, in the words of OpenCL C 1.2.
//
// Each program is one kernel in one variant. Its build options define WHICH, THREADS, JOB_BYTES and the
// members of VARIANT, long after the host's preprocessor has been through this text. So only late.h can ask about them.
//
// No branch may lead around a barrier and then join divergent code, even if all threads take it: PoCL 3 would send them
// all the way of the first. So an option that chooses between barriers belongs in the variant.
#pragma once

#define COMPILED_ON_DEMAND

#pragma OPENCL FP_CONTRACT OFF

#define uint8_t uchar
#define uint16_t ushort
#define uint32_t uint
#define uint64_t ulong
#define int8_t char
#define int16_t short
#define int32_t int
#define int64_t long

#define NULL 0

#define fabsf fabs
#define floorf floor
#define fmaf fma
#define rintf rint
#define sqrtf sqrt

#define GLOBAL __global
#define LOCAL __local
#define INLINE static inline __attribute__((always_inline))
#define FORMULA INLINE
#define LOOKUP_TABLE const
#define NO_UNROLL _Pragma("unroll 1")
#define UNROLL_BY_FOUR _Pragma("unroll 4")

#include "formulas/scalar.h"

#undef LIKELY // OpenCL C does not promise the builtin.
#define LIKELY(condition) (condition)

#include "formulas/rounding.h"
#include "gpu/jobs/kernel.h"

// This equals get_local_id(0), with which PoCL 5 and 6 miscompile the norms and recurrent layers.
INLINE int thread_index(void) { return (int)(get_global_id(0) % THREADS); }
INLINE uint32_t block_index(void) { return (uint32_t)get_group_id(0); }
INLINE uint32_t block_count(void) { return (uint32_t)get_num_groups(0); }
INLINE void block_barrier(void) { barrier(CLK_LOCAL_MEM_FENCE); }
INLINE void block_memory_barrier(void) { barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }

// Also a barrier. Only a kernel can declare local memory, so the caller lends a word that nobody reads after this.
INLINE bool block_any(bool condition, LOCAL void *spare) {
    volatile LOCAL int *any_holds = spare;
    block_barrier();
    if (thread_index() == 0) *any_holds = false;
    block_barrier();
    if (condition) atomic_or(any_holds, true);
    block_barrier();
    const bool answer = *any_holds;
    block_barrier();
    return answer;
}

// The native_ functions promise no accuracy at all. These are within 3 ulp, and little more than one instruction.
INLINE float hardware_exp(float x) { return exp2(x * 1.44269504f); }
INLINE float hardware_reciprocal(float x) { return 1.0f / x; }

INLINE int floor_log2(uint32_t x) { return 31 - clz(x); }
INLINE int64_t mul_wide(int32_t a, int32_t b) { return (int64_t)a * b; }
INLINE GLOBAL char *opaque_address(GLOBAL char *address) { return address; }

INLINE void opaque_words(uint32_t *words) {}

INLINE float f16_to_float(uint32_t bits) {
    const uint16_t narrow = (uint16_t)bits;
    return vload_half(0, (const half *)&narrow);
}

// Rounds to a 16-bit type. A NaN stays some NaN.
INLINE uint32_t narrow_two(isobit_type type, float low, float high) {
    if (type == ISOBIT_BF16) return round_to_bf16(low) | round_to_bf16(high) << 16;
    uint32_t both;
    vstore_half2_rte((float2)(low, high), 0, (half *)&both);
    return both;
}

INLINE void load_four_words(const GLOBAL char *at, uint32_t *words) {
    const uint4 four = *(const GLOBAL uint4 *)at;
    words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
}

INLINE void store_four_words(GLOBAL char *at, const uint32_t *words) {
    *(GLOBAL uint4 *)at = (uint4)(words[0], words[1], words[2], words[3]);
}

INLINE void prefetch_line(const GLOBAL char *at) {} // GPUs' drivers ignore OpenCL's own prefetch.
INLINE void await_earlier_work(void) {}             // The queue runs in order.

#define VARIANT ((variant){TYPE, VECTORISED, COLUMNS, PLAIN, ACTIVATION, FORM})

// A struct that is passed to a kernel may hold neither a pointer nor a bool. So a job comes as words, with an offset in
// place of each pointer, and the pointers' buffers follow it. An absent one is NULL.
#define BUFFER_PARAMETER(name, member) , GLOBAL char *name##_buffer
#define ADD_BUFFER(name, member) job.member = (GLOBAL void *)(name##_buffer + (int64_t)job.member);

#define KERNEL(job_type, pointers)                                                   \
    typedef char job_is_laid_out_as_on_host[sizeof(job_type) == JOB_BYTES ? 1 : -1]; \
    typedef struct job_words {                                                       \
        uint64_t word[JOB_BYTES / 8];                                                \
    } job_words;                                                                     \
    __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void entry(job_words words pointers(BUFFER_PARAMETER))

// Declares `job`.
#define OPEN_JOB(job_type, pointers) \
    const union {                    \
        job_words words;             \
        job_type job;                \
    } given = {words};               \
    job_type job = given.job;        \
    pointers(ADD_BUFFER)
