// Asks the processor which instruction sets it has.
#pragma once

#include "core/os.h"

#if defined(WITH_AVX)
#include <cpuid.h>

static bool has_avx2(void) {
    unsigned version, brand, features, more_features;
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &version, &brand, &features, &more_features) && features & bit_F16C;
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512vnni(void) { return has_avx512() && __builtin_cpu_supports("avx512vnni"); }

#elif defined(WITH_NEON)
static bool has_dotprod(void) {
#ifdef __ARM_FEATURE_DOTPROD
    return true;
#else
    enum { HWCAP_DOTPROD = 1 << 20 };
    return isobit_os_hardware_capabilities() & HWCAP_DOTPROD;
#endif
}

#elif defined(WITH_VFP)
static bool has_vfpv4(void) {
    enum { HWCAP_VFPV4_WITH_32_REGISTERS = 1 << 16 | 1 << 19 };
    return (isobit_os_hardware_capabilities() & HWCAP_VFPV4_WITH_32_REGISTERS) == HWCAP_VFPV4_WITH_32_REGISTERS;
}

#elif defined(WITH_RVV)
// Some kernels set the V bit for the draft Vector 0.7.1, whose encodings differ. The draft has no tail and mask
// policies, so asking for them sets `vill`, the sign bit of `vtype`. Unlike riscv_hwprobe, this test works on every
// kernel.
static bool has_vector_1_0(void) {
    if (!(isobit_os_hardware_capabilities() >> ('V' - 'A') & 1)) return false;
    long vtype;
    __asm__ volatile(".option push\n"
                     ".option arch, +v\n"
                     "vsetvli %0, zero, e8, m1, ta, ma\n"
                     "csrr %0, vtype\n"
                     ".option pop"
                     : "=r"(vtype)
                     :
                     : "vl", "vtype");
    return vtype >= 0;
}

// The length of a vector register, or 0. Without the extension, reading `vlenb` would fault.
static unsigned long vector_bits(void) {
    unsigned long bytes = 0;
    if (has_vector_1_0()) __asm__ volatile("csrr %0, 0xC22" : "=r"(bytes));
    return 8 * bytes;
}

static bool has_rvv128(void) { return vector_bits() == 128; }
static bool has_rvv256(void) { return vector_bits() == 256; }
static bool has_rvv512(void) { return vector_bits() >= 512; }

#elif defined(WITH_RELAXED_SIMD)
#include <wasm_simd128.h>

// An engine chooses once whether its relaxed multiply-add is fused. Unfused, (1 + 2⁻²³)(1 − 2⁻²³) − 1 is zero.
__attribute__((target("relaxed-simd"))) static bool has_fused_madd(void) {
    volatile float step = 0x1p-23f;
    const v128_t sum =
        wasm_f32x4_relaxed_madd(wasm_f32x4_splat(1 + step), wasm_f32x4_splat(1 - step), wasm_f32x4_splat(-1));
    return wasm_f32x4_extract_lane(sum, 0) != 0;
}
#endif
