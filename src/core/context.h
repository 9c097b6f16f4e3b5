// How an operation gets its context, its scratch and its back end's routine.
#pragma once

#include "core/backend.h"

// Points a NULL `*context` at `stand_in`, set up for one call on the calling thread.
isobit_status isobit_resolve_context(isobit_context **context, isobit_context *stand_in);

// The scratch that an operation needs. Fails if the back end refuses the problem.
isobit_status isobit_scratch_need(const isobit_context *context, operation which, const void *problem, int64_t *bytes);

typedef isobit_status (*scratch_user)(const isobit_context *context, const void *work, char *scratch);

// Calls `use` with that much aligned scratch, or only notes the need if the context is measuring.
isobit_status isobit_with_scratch(isobit_context *context, int64_t bytes, scratch_user use, const void *work);

// The two together, for a call that is a single problem.
isobit_status isobit_execute(isobit_context *context, operation which, const void *problem);

isobit_status isobit_allocate(const isobit_allocator *allocator, const char *purpose, int64_t bytes, void **memory);

// Hands a size to the caller, unless it has overflowed.
isobit_status isobit_report_size(const char *purpose, int64_t size, size_t *bytes);
