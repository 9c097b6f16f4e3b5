#include "core/backend.h"
#include "core/check.h"
#include "core/os.h"

#include <stdlib.h>

enum { MAX_THREADS = 1024 };

isobit_status isobit_check_context(const isobit_context *context) {
    REQUIRE(context, "context is NULL; expected one from isobit_context_create");
    return ISOBIT_OK;
}

isobit_status isobit_private_context_create(const char *version, const isobit_context *prototype,
                                            const isobit_context_options *options, isobit_context **context) {
    if (strcmp(version, ISOBIT_VERSION) != 0)
        return FAIL(ISOBIT_UNSUPPORTED, "the GPU library is version %.20s; expected libisobit's " ISOBIT_VERSION,
                    version);
    REQUIRE(context, "context is NULL; expected somewhere to put the new context");
    isobit_context_options chosen = isobit_context_defaults();
    TRY(isobit_read_options("options", options, &chosen));
    REQUIRE(!chosen.allocator.allocate == !chosen.allocator.release,
            "options.allocator has only one of allocate and release; expected both or neither");

    isobit_context made = *prototype;
    made.parallel_for = chosen.parallel_for;
    if (chosen.allocator.allocate) made.allocator = chosen.allocator;
    TRY(isobit_context_set_threads(&made, chosen.threads));

    isobit_context *kept = malloc(sizeof made);
    if (!kept) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a context");
    *kept = made;
    *context = kept;
    return ISOBIT_OK;
}

void isobit_context_destroy(isobit_context *context) {
    if (!context) return;
    (void)isobit_scratch_fix(context, NULL, 0);
    if (context->backend->close) context->backend->close(context);
    free(context);
}

isobit_status isobit_context_set_threads(isobit_context *context, int threads) {
    TRY(isobit_check_context(context));
    REQUIRE(threads >= 0 && threads <= MAX_THREADS, "threads is %d; expected 0 to %d", threads, MAX_THREADS);
    REQUIRE(threads || !context->parallel_for.run, "threads is 0; expected a count to go with the parallel-for");
    context->threads = threads ? threads : (int)imin(isobit_os_default_threads(), MAX_THREADS);
    return ISOBIT_OK;
}

int isobit_context_threads(const isobit_context *context) { return context ? context->threads : 1; }
