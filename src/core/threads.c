#include "core/threads.h"
#include "core/float_mode.h"
#include "core/os.h"

#include <stdatomic.h>

static void run_task(isobit_task task, void *work, int index) {
    const float_mode callers = current_float_mode();
    const bool foreign = !is_default_float_mode(&callers);
    if (foreign) set_default_float_mode();
    task(work, index);
    if (foreign) set_float_mode(&callers);
}

typedef struct region {
    isobit_task task;
    void *work;
    int tasks, threads;
    _Atomic int64_t busy; // Nanoseconds, summed over the threads.
} region;

// A thread gets the same tasks in each region, and so finds its part of the weights in its cache.
static void run_thread(void *work, int thread) {
    region *shared = work;
    const int64_t start = isobit_os_nanoseconds();
    for (int index = thread; index < shared->tasks; index += shared->threads)
        run_task(shared->task, shared->work, index);
    atomic_fetch_add_explicit(&shared->busy, isobit_os_nanoseconds() - start, memory_order_relaxed);
}

// Returns false if it is better to run the tasks on the calling thread.
static bool run_in_parallel(const isobit_context *context, int count, isobit_task task, void *work) {
    const isobit_parallel_for pool = context->parallel_for.run ? context->parallel_for : isobit_os_thread_pool();
    if (!pool.run) return false;
    backoff *state = (backoff *)&context->backoff; // Only contexts of one thread are const, and each serves one caller.
    const int64_t start = isobit_os_nanoseconds();
    region shared = {task, work, count, allowed_threads(state, (int)imin(count, context->threads), start), 0};
    if (shared.threads == 1) return false;
    pool.run(pool.user, shared.threads, run_thread, &shared);
    const int64_t end = isobit_os_nanoseconds();
    note_region(state, shared.threads, shared.busy, start, end);
    return true;
}

void isobit_run_tasks(const isobit_context *context, int count, isobit_task task, void *work) {
    if (count > 1 && run_in_parallel(context, count, task, work)) return;
    for (int index = 0; index < count; index++) run_task(task, work, index);
}
