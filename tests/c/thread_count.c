// How many threads run: within a cgroup's quota, and backing off from stalls. The files and the times are made up.
#include "core/backoff.h"
#include "core/os/cgroup.h"
#include "tests.h"

#include <limits.h>
#include <stdio.h>

enum { MICROSECOND = 1000, MILLISECOND = 1000000, SECOND = 1000000000 };

#ifndef _WIN32
static const struct {
    int processors;
    const char *membership, *files[2][2];
} quotas[] = {
    {2, "0::/\n", {{"cpu.max", "200000 100000\n"}}},
    {1, "0::/\n", {{"cpu.max", "50000 100000\n"}}},
    {3, "0::/\n", {{"cpu.max", "175000 50000\n"}}},
    {INT_MAX, "0::/\n", {{"cpu.max", "max 100000\n"}}},
    {INT_MAX, "0::/\n", {{"cpu.max", "100000 0\n"}}},
    {INT_MAX, "0::/\n", {{0}}},
    {INT_MAX, "", {{"cpu.max", "200000 100000\n"}}},
    {4, "0::/pod/job\n", {{"pod/cpu.max", "400000 100000\n"}, {"pod/job/cpu.max", "max 100000\n"}}},
    {4, "0::/job\n", {{"cpu.max", "800000 100000\n"}, {"job/cpu.max", "400000 100000\n"}}},
    {3,
     "3:cpuset:/\n2:cpu,cpuacct:/job\n0::/\n",
     {{"cpu/job/cpu.cfs_quota_us", "300000\n"}, {"cpu/job/cpu.cfs_period_us", "100000\n"}}},
    {2, "1:cpu:/docker/f00d\n", {{"cpu/cpu.cfs_quota_us", "20000\n"}, {"cpu/cpu.cfs_period_us", "10000\n"}}},
    {INT_MAX, "1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
};

static int mounted; // The index of the quota whose files are there.

static bool read_made_up(const char *path, char *text, size_t size) {
    static const char mount[] = "/sys/fs/cgroup/";
    const char *found = strcmp(path, "/proc/self/cgroup") == 0 ? quotas[mounted].membership : NULL;
    for (int i = 0; i < COUNT_OF(quotas[0].files) && quotas[mounted].files[i][0]; i++)
        if (!strncmp(path, mount, strlen(mount)) && !strcmp(path + strlen(mount), quotas[mounted].files[i][0]))
            found = quotas[mounted].files[i][1];
    return found && snprintf(text, size, "%s", found) > 0;
}

static void cgroup_quota(fixture *t, int index) {
    mounted = index;
    const int found = isobit_cgroup_quota(read_made_up);
    EXPECT(t, found == quotas[index].processors, "quota %d is %d; expected %d", index, found, quotas[index].processors);
}
#endif

typedef struct machine {
    backoff state;
    int64_t now;
} machine;

// Runs regions of eight tasks, which stall for a time slice on more threads than there are idle processors. Returns the
// time taken, over the time on one thread.
static double simulate(machine *m, int idle_processors, int regions) {
    enum { TASKS = 8, WORK = 80 * MICROSECOND, TIME_SLICE = 4 * MILLISECOND };
    const int64_t start = m->now;
    for (int region = 0; region < regions; region++) {
        const int threads = allowed_threads(&m->state, TASKS, m->now);
        const int64_t taken = WORK / threads + (threads > idle_processors ? TIME_SLICE : 0);
        if (threads > 1) note_region(&m->state, threads, WORK, m->now, m->now + taken);
        m->now += taken;
    }
    return (double)(m->now - start) / regions / WORK;
}

static void backing_off(fixture *t, int index) {
    (void)index;
    machine m = {{0}, 0};
    EXPECT(t, simulate(&m, 8, 1000) == 0.125, "an idle machine was not used in full");
    simulate(&m, 1, 1);
    EXPECT(t, simulate(&m, 8, 1000) == 0.125, "one stall cost threads");
    EXPECT(t, simulate(&m, 1, 100000) < 1.05, "a busy machine was slower than one thread");
    EXPECT(t, simulate(&m, 5, 1000000) < 0.3, "a half-busy machine was not used");
    m.now += SECOND;
    EXPECT(t, simulate(&m, 8, 1000) == 0.125, "the threads did not come back");
}

const test_case thread_count_tests[] = {
#ifndef _WIN32
    {"thread count - a cgroup's quota", cgroup_quota, COUNT_OF(quotas), false},
#endif
    {"thread count - backing off", backing_off, 1, false},
    {0},
};
