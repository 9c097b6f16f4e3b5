#include "cpu/backend.h"
#include "core/os.h"
#include "cpu/routines.h"
#include "cpu/targets.h"

#include <stdatomic.h>
#include <stdio.h>

const char *isobit_target_name(int index) {
    const cpu_target *found = index >= 0 ? isobit_usable_target(index) : NULL;
    return found ? found->name : NULL;
}

static isobit_status find_target(const char *asked_by, const char *name, const cpu_target **found) {
    char names[64] = "";
    for (int index = 0; (*found = isobit_usable_target(index)); index++) {
        if (!name || !*name || strcmp(name, (*found)->name) == 0) return ISOBIT_OK;
        const size_t used = strlen(names);
        (void)snprintf(names + used, sizeof names - used, "%s%s", index ? ", " : "", (*found)->name);
    }
    return FAIL(ISOBIT_UNSUPPORTED, "%s is \"%.40s\"; expected a target that this processor runs: %s", asked_by, name,
                names);
}

// Asking the processor is slow under a hypervisor, so the answer is kept. Threads that race here store the same one.
static isobit_status default_target(const cpu_target **found) {
    static const cpu_target *_Atomic kept;
    *found = atomic_load_explicit(&kept, memory_order_relaxed);
    if (*found) return ISOBIT_OK;
    TRY(find_target("ISOBIT_TARGET", isobit_os_environment("ISOBIT_TARGET"), found));
    atomic_store_explicit(&kept, *found, memory_order_relaxed);
    return ISOBIT_OK;
}

static const backend cpu_backend = {
    .name = "CPU",
    .packed_size = isobit_cpu_packed_size,
    .has_linear_layers = true,
    .chunk_rows = 1024,
    .routines =
        {
            [OPERATION_NORM] = &isobit_cpu_norm,
            [OPERATION_NORM_MERGE] = &isobit_cpu_norm_merge,
            [OPERATION_LRN] = &isobit_cpu_lrn,
            [OPERATION_CONVERT] = &isobit_cpu_convert,
            [OPERATION_BF16] = &isobit_cpu_bf16,
            [OPERATION_PACK] = &isobit_cpu_pack,
            [OPERATION_LAYER] = &isobit_cpu_layer,
            [OPERATION_LAYER_BACKWARD] = &isobit_cpu_layer_backward,
        },
};

isobit_status isobit_cpu_context(const char *name, isobit_context *context) {
    const cpu_target *chosen;
    TRY(name ? find_target("options.target", name, &chosen) : default_target(&chosen));
    *context = (isobit_context){.backend = &cpu_backend,
                                .device = chosen->kernels,
                                .name = chosen->name,
                                .threads = 1,
                                .allocator = {isobit_os_allocate, isobit_os_release, NULL}};
    return ISOBIT_OK;
}
