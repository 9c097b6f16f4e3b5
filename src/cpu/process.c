#include "cpu/process.h"
#include "api/common.h"
#include "cpu/cgroup.h"
#include "cpu/read_file.h"

#include <isobit/context.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#ifdef _OPENMP
#include <omp.h>
#endif

static bool forked;
static int processors = 1;

static void note_fork(void) { forked = true; }

// Linux keeps the answer among the flags that are the ninth field of this file. The second field is a name in
// parentheses, which may itself hold any character.
static bool forked_before_load(void) {
    enum { NAME_FIELD = 2, FLAGS_FIELD = 9, PF_FORKNOEXEC = 0x40 };
    char text[256];
    char *rest = read_file("/proc/self/stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    for (int field = NAME_FIELD; field < FLAGS_FIELD; field++) (void)strsep(&rest, " ");
    return rest && strtoll(rest, NULL, 10) & PF_FORKNOEXEC;
}

// This cannot wait for the first call. The host program may start threads and fork before it, or pin its caller to one
// processor.
__attribute__((constructor)) static void inspect_process(void) {
    forked = forked_before_load();
    (void)pthread_atfork(NULL, NULL, note_fork);
#ifdef _OPENMP
    processors = omp_get_num_procs();
#else
    processors = (int)larger(sysconf(_SC_NPROCESSORS_ONLN), 1);
#endif
}

bool isobit_is_forked(void) { return forked; }

// Threads that race here store the same quota.
int isobit_usable_threads(void) {
    static atomic_int quota;
    if (forked) return 1;
    if (!quota) quota = isobit_cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    return (int)smaller(processors, quota);
}
