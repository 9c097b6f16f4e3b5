// Memory from a context's allocator: scratch, and packed weights.
#pragma once

#include "core/backend.h"

// Hands a size to the caller, unless it has overflowed. `purpose` is for the message.
isobit_status isobit_report_size(const char *purpose, int64_t size, size_t *bytes);

isobit_status isobit_allocate(const isobit_allocator *allocator, const char *purpose, int64_t bytes, void **memory);

// Runs a plan on the scratch of its context, which grows if it must. A plan for the NULL context allocates its own.
isobit_status isobit_run_with_scratch(const isobit_plan *plan);
