// Refusals while a model is loaded or planned.
//
// Nearly every line there can meet bad input or run out of memory, and all that it has built belongs to a pool. So a
// refusal jumps straight out, and the code can read like the operators' definitions.
#pragma once

#include "core/status.h"

#include <setjmp.h>
#include <stdbool.h>

typedef struct failure {
    jmp_buf jump;
    isobit_status status;
    const char *node, *op_type; // What is being worked on, for the message. They may be NULL.
} failure;

// Returns the status of the refusal, if `body` makes one.
isobit_status isobit_catch_refusal(failure *on_failure, void (*body)(void *work), void *work);

// Within an attempt: returns whether `body` ends without a refusal. Only a lack of memory is passed on.
bool isobit_succeeds(failure *on_failure, void (*body)(void *work), void *work);

_Noreturn COLD_PRINTF(3) void isobit_refuse(failure *on_failure, isobit_status status, const char *format, ...);

// Puts the node in front of the last error's message.
isobit_status isobit_blame_node(isobit_status status, const char *node, const char *op_type);

// These take anything that has a member `on_failure`.
#define REFUSE(owner, ...) isobit_refuse((owner)->on_failure, ISOBIT_BAD_ARGUMENT, __VA_ARGS__)
#define UNSUPPORTED(owner, ...) isobit_refuse((owner)->on_failure, ISOBIT_UNSUPPORTED, __VA_ARGS__)
#define CHECK(owner, condition, ...) ((condition) ? (void)0 : REFUSE(owner, __VA_ARGS__))

static inline void refuse_on_error(failure *on_failure, isobit_status status) {
    if (status != ISOBIT_OK) isobit_refuse(on_failure, status, "%s", isobit_last_error());
}
