// Every extension of C that the library uses, apart from each instruction set's intrinsics and each GPU's language.
// A new compiler needs only this file.
#pragma once

// OpenCL C has no standard headers, and its prelude defines what kernels use of these.
#ifndef __OPENCL_C_VERSION__
#include <stdbool.h>
#include <stdint.h>
#endif

// Visible outside the shared library, for the GPU libraries. It does not make a name public.
#if defined(ISOBIT_BUILDING_STATIC) || defined(_WIN32)
#define EXPORTED
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#define NOINLINE __attribute__((noinline))
#define MAYBE_UNUSED __attribute__((unused))
#define ALWAYS_INLINE __attribute__((always_inline))
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define RUN_AT_LOAD __attribute__((constructor))

// To GCC on Windows, plain `printf` means Microsoft's old formats, though MinGW supplies the standard ones.
#if defined(_WIN32) && !defined(__clang__)
#define COLD_PRINTF(format_index) __attribute__((cold, format(gnu_printf, format_index, (format_index) + 1)))
#else
#define COLD_PRINTF(format_index) __attribute__((cold, format(printf, format_index, (format_index) + 1)))
#endif

// In a GPU's kernel. Its prelude defines hardware_exp and the like, and subnormals cost nothing there.
#if defined(__CUDACC__) || defined(__OPENCL_C_VERSION__)
#define ON_GPU
#endif

// Marks a helper that CUDA kernels call too.
#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define IS_KNOWN(condition) (__builtin_constant_p(condition) && (condition)) // To hold, when it is compiled.
#define ASSUME_ALIGNED(pointer, bytes) __builtin_assume_aligned(pointer, bytes)
#define UNROLL_FULLY _Pragma("GCC unroll 32")

// States what a kernel requires of its caller. Builds without NDEBUG stop the program if it does not hold.
#ifdef NDEBUG
#define ASSERT(condition) ((void)sizeof(condition))
#else
#define ASSERT(condition) ((condition) ? (void)0 : __builtin_trap())
#endif

// Hides how an index or a pointer moves. Otherwise compilers give each address made from it a register of its own, set
// them all up before every short loop, and run out of registers.
#define OPAQUE(variable) __asm__("" : "+r"(variable))

#define SCHEDULING_BARRIER() __asm__ volatile("")

// Hints, which take an integer because the address may lie outside any array.
#define PREFETCH_TO_L2(address) __builtin_prefetch((const void *)(uintptr_t)(address), 0, 2)
#define PREFETCH_FOR_WRITE(address) __builtin_prefetch((const void *)(uintptr_t)(address), 1)

// The first two need an argument that is not 0.
#define TRAILING_ZEROS(x) __builtin_ctzll(x)
#define FLOOR_LOG2(x) (63 - __builtin_clzll(x))
#define POPCOUNT(x) __builtin_popcountll(x)
#define MULTIPLY_OVERFLOWS(a, b, product) __builtin_mul_overflow(a, b, product)

// Vectors with C's operators, lane by lane.
#define VECTOR_OF_BYTES(bytes) __attribute__((vector_size(bytes)))
#define CONVERT_VECTOR(x, type) __builtin_convertvector(x, type)
