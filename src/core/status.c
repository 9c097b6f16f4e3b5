#include "core/status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[2048]; // Room for an OpenCL driver's log.

isobit_status isobit_private_fail(isobit_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(message, sizeof message, format, values);
    va_end(values);
    return status;
}

const char *isobit_last_error(void) { return message; }

const char *isobit_version(void) { return ISOBIT_VERSION; }
