// The floating-point mode: rounding, flushing of subnormals, and traps.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

typedef unsigned float_mode;

static inline float_mode current_float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(const float_mode *mode) { _mm_setcsr(*mode); }
static inline void set_default_float_mode(void) { _mm_setcsr(0x1F80); }

// The low six bits are status flags. Writing the register is slow, so it is worth asking first.
static inline bool is_default_float_mode(const float_mode *mode) { return (*mode & ~0x3FU) == 0x1F80; }

#elif defined(__aarch64__)
// FPCR. The status flags have a register of their own.
typedef uint64_t float_mode;

static inline float_mode current_float_mode(void) {
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void set_float_mode(const float_mode *mode) { __asm__ volatile("msr fpcr, %0" ::"r"(*mode) : "memory"); }
static inline void set_default_float_mode(void) { set_float_mode(&(float_mode){0}); }
static inline bool is_default_float_mode(const float_mode *mode) { return *mode == 0; }

#elif defined(__arm__) && defined(__ARM_FP)
// FPSCR, in which these bits are the controls.
typedef uint32_t float_mode;
enum { FPSCR_CONTROLS = 0x07F79F00 };

static inline float_mode current_float_mode(void) {
    float_mode mode;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(mode));
    return mode;
}

static inline void set_float_mode(const float_mode *mode) {
    __asm__ volatile("vmsr fpscr, %0" ::"r"(*mode) : "memory");
}
static inline void set_default_float_mode(void) { set_float_mode(&(float_mode){0}); }
static inline bool is_default_float_mode(const float_mode *mode) { return !(*mode & FPSCR_CONTROLS); }

#elif defined(__riscv_flen)
// The rounding mode is all there is: RISC-V neither flushes nor traps.
typedef unsigned long float_mode;

static inline float_mode current_float_mode(void) {
    float_mode mode;
    __asm__ volatile("frrm %0" : "=r"(mode));
    return mode;
}

static inline void set_float_mode(const float_mode *mode) { __asm__ volatile("fsrm %0" ::"r"(*mode) : "memory"); }
static inline void set_default_float_mode(void) { set_float_mode(&(float_mode){0}); }
static inline bool is_default_float_mode(const float_mode *mode) { return *mode == 0; }

#elif defined(__wasm__)
// There is only one mode.
typedef int float_mode;

static inline float_mode current_float_mode(void) { return 0; }
static inline void set_float_mode(const float_mode *mode) { (void)mode; }
static inline void set_default_float_mode(void) {}
static inline bool is_default_float_mode(const float_mode *mode) { return *mode == 0; }

#else
#include <fenv.h>

typedef fenv_t float_mode;

static inline float_mode current_float_mode(void) {
    float_mode mode;
    (void)fegetenv(&mode);
    return mode;
}

static inline void set_float_mode(const float_mode *mode) { (void)fesetenv(mode); }
static inline void set_default_float_mode(void) { (void)fesetenv(FE_DFL_ENV); }

// An fenv_t is opaque.
static inline bool is_default_float_mode(const float_mode *mode) {
    (void)mode;
    return false;
}
#endif
