// The CPU back end, as the interface sees it.
#pragma once

#include "core/backend.h"

// Sets up a context of one thread on the named target. NULL asks for $ISOBIT_TARGET, or else the best.
isobit_status isobit_cpu_context(const char *target, isobit_context *context);
