// Reporting errors. A function that can fail returns an isobit_status, and its callers pass that on with TRY.
#pragma once

#include "core/compiler.h"

#include <isobit/status.h>

// Records the message for isobit_last_error and returns the status.
EXPORTED COLD_PRINTF(2) isobit_status isobit_private_fail(isobit_status status, const char *format, ...);

#define FAIL(status, ...) (isobit_private_fail(status, __VA_ARGS__), status)

#define TRY(call)                             \
    do {                                      \
        const isobit_status tried = (call);   \
        if (tried != ISOBIT_OK) return tried; \
    } while (0)

#define REQUIRE(condition, ...)                                          \
    do {                                                                 \
        if (!(condition)) return FAIL(ISOBIT_BAD_ARGUMENT, __VA_ARGS__); \
    } while (0)
