// Running tasks.
#pragma once

#include "core/context.h"

// Calls task(work, i) for each i in [0, count), each in the default floating-point mode, and waits for them all. All
// floating-point arithmetic of the back end happens inside a task. A lone task may itself call this again. There
// may be fewer threads than tasks: see backoff.h.
void isobit_run_tasks(const isobit_context *context, int count, isobit_task task, void *work);

// How many tasks are worth starting for `work`, if a task should get at least `least`.
static inline int tasks_for(const isobit_context *context, int64_t work, int64_t least) {
    return context->threads == 1 ? 1 : (int)iclamp(work / least, 1, context->threads);
}

// Waking another thread costs about as much as streaming this many elements through a kernel.
enum { ELEMENTS_WORTH_A_THREAD = 16384 };
