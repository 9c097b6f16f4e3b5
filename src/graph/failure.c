#include "graph/failure.h"

#include <stdarg.h>
#include <stdio.h>

enum { MESSAGE_BYTES = 1792 };

isobit_status isobit_catch_refusal(failure *on_failure, void (*body)(void *work), void *work) {
    // In a library from dlopen, a thread's message is allocated at its first use, and a failure to do so aborts.
    const char *volatile message = isobit_last_error();
    (void)message;
    on_failure->status = ISOBIT_OK;
    if (setjmp(on_failure->jump) == 0) body(work);
    return on_failure->status;
}

bool isobit_succeeds(failure *on_failure, void (*body)(void *work), void *work) {
    const failure outer = *on_failure;
    const isobit_status status = isobit_catch_refusal(on_failure, body, work);
    *on_failure = outer;
    if (status != ISOBIT_OUT_OF_MEMORY) return status == ISOBIT_OK;
    on_failure->status = status;
    longjmp(on_failure->jump, 1);
}

isobit_status isobit_blame_node(isobit_status status, const char *node, const char *op_type) {
    if (!op_type) return status;
    char cause[MESSAGE_BYTES];
    (void)snprintf(cause, sizeof cause, "%s", isobit_last_error());
    return FAIL(status, "%.40s node \"%.150s\": %s", op_type, node, cause);
}

void isobit_refuse(failure *on_failure, isobit_status status, const char *format, ...) {
    char cause[MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    on_failure->status = isobit_blame_node(FAIL(status, "%s", cause), on_failure->node, on_failure->op_type);
    longjmp(on_failure->jump, 1);
}
