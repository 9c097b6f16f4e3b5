// The instruction sets that the kernels were compiled for, and the choice among them.
#include "cpu/backend.h"
#include "cpu/kernels/table.h"
#include "cpu/simd/features.h"

#include <stdatomic.h>
#include <stdio.h>

extern const cpu_kernels isobit_kernels_avx512vnni, isobit_kernels_avx512, isobit_kernels_avx2, isobit_kernels_neondot,
    isobit_kernels_neon, isobit_kernels_vfpv4, isobit_kernels_rvv512, isobit_kernels_rvv256, isobit_kernels_rvv128,
    isobit_kernels_wasmfma, isobit_kernels_wasm, isobit_kernels_portable;

static MAYBE_UNUSED bool always(void) { return true; }

typedef struct cpu_target {
    bool (*runs_here)(void);
    isobit_context context;
} cpu_target;

#define TARGET(target_name, test, kernels)                                             \
    {                                                                                  \
        test, {                                                                        \
            &isobit_cpu_backend, &(kernels), target_name, .threads = 1, .allocator = { \
                isobit_os_allocate,                                                    \
                isobit_os_release,                                                     \
                NULL                                                                   \
            }                                                                          \
        }                                                                              \
    }

// The best comes first.
static const cpu_target targets[] = {
#if defined(WITH_AVX)
    TARGET("avx512vnni", has_avx512vnni, isobit_kernels_avx512vnni),
    TARGET("avx512", has_avx512, isobit_kernels_avx512),
    TARGET("avx2", has_avx2, isobit_kernels_avx2),
#elif defined(WITH_NEON)
    TARGET("neondot", has_dotprod, isobit_kernels_neondot),
    TARGET("neon", always, isobit_kernels_neon),
#elif defined(WITH_VFP)
    TARGET("vfpv4", has_vfpv4, isobit_kernels_vfpv4),
#elif defined(WITH_RVV)
    TARGET("rvv", has_rvv512, isobit_kernels_rvv512),
    TARGET("rvv", has_rvv256, isobit_kernels_rvv256),
    TARGET("rvv", has_rvv128, isobit_kernels_rvv128),
#endif
// A WebAssembly module has one target, to be small, and because an engine refuses it whole for an unknown instruction.
#if defined(WITH_RELAXED_SIMD)
    TARGET("wasmfma", has_fused_madd, isobit_kernels_wasmfma),
#elif defined(__wasm__)
    TARGET("wasm", always, isobit_kernels_wasm),
#else
    TARGET("portable", always, isobit_kernels_portable),
#endif
};

// Counts those that this processor runs. NULL past the last.
static const isobit_context *usable_target(int index) {
    for (const cpu_target *next = targets; next < targets + COUNT_OF(targets); next++)
        if (next->runs_here() && index-- == 0) return &next->context;
    return NULL;
}

const char *isobit_target_name(int index) {
    const isobit_context *found = index >= 0 ? usable_target(index) : NULL;
    return found ? found->name : NULL;
}

static isobit_status find_target(const char *asked_by, const char *name, const isobit_context **found) {
    char names[64] = "";
    for (int index = 0; (*found = usable_target(index)); index++) {
        if (!name || !*name || strcmp(name, (*found)->name) == 0) return ISOBIT_OK;
        const size_t used = strlen(names);
        (void)snprintf(names + used, sizeof names - used, "%s%s", index ? ", " : "", (*found)->name);
    }
    if (!*names)
        return FAIL(ISOBIT_UNSUPPORTED, "this engine does not fuse multiply-adds; expected the build for wasm");
    return FAIL(ISOBIT_UNSUPPORTED, "%s is \"%.40s\"; expected a target that this processor runs: %s", asked_by, name,
                names);
}

// Asking the processor is slow under a hypervisor, so the answer is kept. Threads that race here store the same one.
static isobit_status default_target(const isobit_context **found) {
    static const isobit_context *_Atomic kept;
    *found = atomic_load_explicit(&kept, memory_order_relaxed);
    if (*found) return ISOBIT_OK;
    TRY(find_target("ISOBIT_TARGET", isobit_private_environment("ISOBIT_TARGET"), found));
    atomic_store_explicit(&kept, *found, memory_order_relaxed);
    return ISOBIT_OK;
}

isobit_status isobit_cpu_context(const char *target, const isobit_context **context) {
    return target ? find_target("options.target", target, context) : default_target(context);
}
