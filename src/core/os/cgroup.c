#include "core/os/cgroup.h"
#include "core/integers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT = 4096 };

static bool read_setting(text_reader *read, const char *group, const char *name, char *text, size_t size) {
    char path[MAX_TEXT];
    return snprintf(path, sizeof path, "%s/%s", group, name) < MAX_TEXT && read(path, text, size);
}

// Version 2 has "QUOTA PERIOD" in one file, and version 1 has a file for each. No limit is "max" or -1.
static int64_t quota_of(text_reader *read, const char *group) {
    char text[64], *rest = text;
    const bool version_2 = read_setting(read, group, "cpu.max", text, sizeof text);
    if (!version_2 && !read_setting(read, group, "cpu.cfs_quota_us", text, sizeof text)) return INT_MAX;
    const int64_t quota = strtoll(text, version_2 ? &rest : NULL, 10);
    if (!version_2 && !read_setting(read, group, "cpu.cfs_period_us", text, sizeof text)) return INT_MAX;
    const int64_t period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 ? iclamp(quota / period, 1, INT_MAX) : INT_MAX;
}

// Every ancestor's quota applies too. And a container may have its own group mounted as the root, while its path is
// still the host's.
static int64_t least_quota(text_reader *read, const char *hierarchy, const char *path) {
    static const char mount[] = "/sys/fs/cgroup";
    char group[MAX_TEXT];
    if (snprintf(group, sizeof group, "%s%s%s/", mount, hierarchy, path) >= MAX_TEXT) return INT_MAX;
    int64_t least = INT_MAX;
    for (char *slash; (slash = strrchr(group + strlen(mount) + strlen(hierarchy), '/'));) {
        *slash = '\0';
        least = imin(least, quota_of(read, group));
    }
    return least;
}

static bool lists_cpu(char *controllers) {
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0) return true;
    return false;
}

// Each line is "NUMBER:CONTROLLERS:PATH". Version 2's names no controllers.
int isobit_cgroup_quota(text_reader *read) {
    char text[MAX_TEXT];
    int64_t least = INT_MAX;
    for (char *lines = read("/proc/self/cgroup", text, sizeof text) ? text : NULL; lines;) {
        char *line = strsep(&lines, "\n");
        (void)strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        const char *hierarchy = !line ? NULL : !*controllers ? "" : lists_cpu(controllers) ? "/cpu" : NULL;
        if (hierarchy) least = imin(least, least_quota(read, hierarchy, line));
    }
    return (int)least;
}
