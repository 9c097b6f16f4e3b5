// The threads that the operating system and OpenMP offer.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for affinity.
#include "core/integers.h"
#include "core/os.h"
#include "core/os/cgroup.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#if defined(__wasi__)
int isobit_usable_threads(void) { return 1; }

#elif defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#define yield_processor SwitchToThread
enum { forked = false };

int isobit_usable_threads(void) { return (int)imax(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1); }

#else
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#define yield_processor sched_yield
static bool forked; // And has not called exec since.
static int processors = 1;

static void note_fork(void) { forked = true; }

// Linux keeps the answer among the flags that are the ninth field of this file. The second field is a name in
// parentheses, which may itself hold any character.
static bool forked_before_load(void) {
    enum { NAME_FIELD = 2, FLAGS_FIELD = 9, PF_FORKNOEXEC = 0x40 };
    char text[256];
    char *rest = isobit_os_read_text("/proc/self/stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    for (int field = NAME_FIELD; field < FLAGS_FIELD; field++) (void)strsep(&rest, " ");
    return rest && strtoll(rest, NULL, 10) & PF_FORKNOEXEC;
}

// This cannot wait for the first call. The host program may start threads and fork before it, or pin its caller to one
// processor.
RUN_AT_LOAD static void inspect_process(void) {
    forked = forked_before_load();
    (void)pthread_atfork(NULL, NULL, note_fork);
#ifdef _OPENMP
    processors = omp_get_num_procs();
#else
    processors = (int)imax(sysconf(_SC_NPROCESSORS_ONLN), 1);
#endif
}

// Threads that race here store the same quota.
int isobit_usable_threads(void) {
    static atomic_int quota;
    if (forked) return 1;
    if (!quota) quota = isobit_cgroup_quota(isobit_os_read_text);
    return (int)imin(processors, quota);
}
#endif

#ifdef _OPENMP
#ifdef __linux__
static int current_processor(void) { return sched_getcpu(); }

// If the calling thread is on that processor, moves it to another that it may use. Its affinity ends as it began.
static void leave_processor(int processor) {
    cpu_set_t allowed;
    if (processor != current_processor() || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    cpu_set_t others = allowed;
    CPU_CLR(processor, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) (void)sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static int current_processor(void) { return 0; }
static void leave_processor(int processor) { (void)processor; }
#endif

// In a virtual machine an idle processor looks taken, so Linux often wakes a sleeping worker on the caller's. The
// caller would then spin at the barrier for a whole time slice. Instead it yields, and the worker moves away.
static void openmp_for(void *user, int count, isobit_task task, void *work) {
    (void)user;
    const int callers = current_processor();
    atomic_int started = 0;
#pragma omp parallel num_threads(count)
    {
        const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
        if (thread > 0) leave_processor(callers);
        started++;
        for (int index = thread; index < count; index += threads) task(work, index);
        while (thread == 0 && started < threads) (void)yield_processor();
    }
}

isobit_parallel_for isobit_os_thread_pool(void) { return (isobit_parallel_for){forked ? NULL : openmp_for, NULL}; }
int isobit_os_default_threads(void) { return (int)imin(omp_get_max_threads(), isobit_usable_threads()); }

#else
isobit_parallel_for isobit_os_thread_pool(void) { return (isobit_parallel_for){NULL, NULL}; }
int isobit_os_default_threads(void) { return 1; }
#endif
