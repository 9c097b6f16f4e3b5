#include "cpu/targets.h"
#include "cpu/simd/features.h"

extern const cpu_kernels isobit_kernels_avx512vnni, isobit_kernels_avx512, isobit_kernels_avx2, isobit_kernels_neondot,
    isobit_kernels_neon, isobit_kernels_rvv512, isobit_kernels_rvv256, isobit_kernels_rvv128, isobit_kernels_portable;

static bool always(void) { return true; }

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
