#include "core/os.h"
#include "core/cgroup.h"
#include "core/integers.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/mman.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif

// A recurrent step reads all its weights once, and in small pages large weights would not fit the TLB.
void *isobit_os_allocate(void *user, size_t bytes) {
    (void)user;
    char *memory = malloc(bytes);
#ifdef MADV_HUGEPAGE
    const size_t huge = 2 << 20, skipped = -(uintptr_t)memory % huge;
    if (memory && bytes >= 2 * huge) (void)madvise(memory + skipped, (bytes - skipped) / huge * huge, MADV_HUGEPAGE);
#endif
    return memory;
}

void isobit_os_release(void *user, void *memory) {
    (void)user;
    free(memory);
}

const char *isobit_private_environment(const char *name) { return getenv(name); }

int64_t isobit_os_nanoseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// Without stdio, which allocates and locks.
bool isobit_os_read_text(const char *path, char *text, size_t size) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    const ssize_t length = read(file, text, size - 1);
    (void)close(file);
    if (length <= 0) return false;
    text[length] = '\0';
    return true;
}

unsigned long isobit_os_hardware_capabilities(void) {
#ifdef __linux__
    return getauxval(AT_HWCAP);
#else
    return 0;
#endif
}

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

#ifdef _OPENMP
static void openmp_for(void *user, int count, isobit_task task, void *work) {
    (void)user;
#pragma omp parallel for num_threads(count) schedule(static, 1)
    for (int index = 0; index < count; index++) task(work, index);
}

isobit_parallel_for isobit_os_thread_pool(void) { return (isobit_parallel_for){forked ? NULL : openmp_for, NULL}; }
int isobit_os_default_threads(void) { return (int)imin(omp_get_max_threads(), isobit_usable_threads()); }

#else
isobit_parallel_for isobit_os_thread_pool(void) { return (isobit_parallel_for){NULL, NULL}; }
int isobit_os_default_threads(void) { return 1; }
#endif
