#include "cpu/targets.h"

extern const cpu_kernels isobit_kernels_portable;

static bool always(void) { return true; }

#if defined(WITH_AVX)
#include <cpuid.h>

extern const cpu_kernels isobit_kernels_avx2, isobit_kernels_avx512, isobit_kernels_avx512vnni;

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
extern const cpu_kernels isobit_kernels_neon, isobit_kernels_neondot;

#ifdef __linux__
#include <sys/auxv.h>

static bool has_dotprod(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(__ARM_FEATURE_DOTPROD)
static bool has_dotprod(void) { return true; }
#else
static bool has_dotprod(void) { return false; }
#endif

#elif defined(WITH_RVV)
#include <sys/auxv.h>

extern const cpu_kernels isobit_kernels_rvv128, isobit_kernels_rvv256, isobit_kernels_rvv512;

// Some kernels set the V bit for the draft Vector 0.7.1, whose encodings differ. The draft has no tail and mask
// policies, so asking for them sets `vill`, the sign bit of `vtype`. Unlike riscv_hwprobe, this test works on every
// kernel.
static bool has_vector_1_0(void) {
    if (!(getauxval(AT_HWCAP) >> ('V' - 'A') & 1)) return false;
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
#endif

static const cpu_target targets[] = {
#if defined(WITH_AVX)
    {"avx512vnni", has_avx512vnni, &isobit_kernels_avx512vnni},
    {"avx512", has_avx512, &isobit_kernels_avx512},
    {"avx2", has_avx2, &isobit_kernels_avx2},
#elif defined(WITH_NEON)
    {"neondot", has_dotprod, &isobit_kernels_neondot},
    {"neon", always, &isobit_kernels_neon},
#elif defined(WITH_RVV)
    {"rvv", has_rvv512, &isobit_kernels_rvv512},
    {"rvv", has_rvv256, &isobit_kernels_rvv256},
    {"rvv", has_rvv128, &isobit_kernels_rvv128},
#endif
    {"portable", always, &isobit_kernels_portable},
};

const cpu_target *isobit_usable_target(int index) {
    for (const cpu_target *next = targets; next < targets + COUNT_OF(targets); next++)
        if (next->runs_here() && index-- == 0) return next;
    return NULL;
}
