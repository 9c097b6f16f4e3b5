#include "cpu/threads.h"
#include "cpu/backend.h"
#include "cpu/process.h"
#include "cpu/simd/float_mode.h"

#include <stdatomic.h>
#include <time.h>

static void run_task(isobit_task task, void *work, int index) {
    const float_mode callers = current_float_mode();
    const bool foreign = !is_default_float_mode(&callers);
    if (foreign) set_default_float_mode();
    task(work, index);
    if (foreign) set_float_mode(&callers);
}

#ifdef _OPENMP
#include <omp.h>

static void openmp_for(void *user, int count, isobit_task task, void *work) {
    (void)user;
#pragma omp parallel for num_threads(count) schedule(static, 1)
    for (int index = 0; index < count; index++) task(work, index);
}

int isobit_cpu_default_threads(void) { return (int)smaller(omp_get_max_threads(), isobit_usable_threads()); }
static isobit_parallel_for default_pool(void) {
    return (isobit_parallel_for){isobit_is_forked() ? NULL : openmp_for, NULL};
}

#else
int isobit_cpu_default_threads(void) { return 1; }
static isobit_parallel_for default_pool(void) { return (isobit_parallel_for){NULL, NULL}; }
#endif

static int64_t nanoseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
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
    const int64_t start = nanoseconds();
    for (int index = thread; index < shared->tasks; index += shared->threads)
        run_task(shared->task, shared->work, index);
    atomic_fetch_add_explicit(&shared->busy, nanoseconds() - start, memory_order_relaxed);
}

// Returns false if it is better to run the tasks on the calling thread.
static bool run_in_parallel(const isobit_context *context, int count, isobit_task task, void *work) {
    const isobit_parallel_for pool = context->parallel_for.run ? context->parallel_for : default_pool();
    if (!pool.run) return false;
    backoff *state = (backoff *)&context->backoff; // No context is defined const, and each serves one caller at a time.
    const int64_t start = nanoseconds();
    region shared = {task, work, count, allowed_threads(state, count, start), 0};
    if (shared.threads == 1) return false;
    pool.run(pool.user, shared.threads, run_thread, &shared);
    const int64_t end = nanoseconds();
    note_region(state, shared.threads, shared.busy, start, end);
    return true;
}

void isobit_run_tasks(const isobit_context *context, int count, isobit_task task, void *work) {
    if (count > 1 && run_in_parallel(context, count, task, work)) return;
    for (int index = 0; index < count; index++) run_task(task, work, index);
}
