// The CPU back end.
#pragma once

#include "core/backend.h"

extern const backend isobit_cpu_backend;

// A context of one thread on the named target, which has no scratch and never changes. NULL asks for $ISOBIT_TARGET, or
// else the best.
isobit_status isobit_cpu_context(const char *target, const isobit_context **context);
