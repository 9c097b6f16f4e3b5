// The CPU quota that Linux's control groups set on a process, as in a container.
#pragma once

// The quota in whole processors, rounded down but at least 1. INT_MAX if there is none. `membership` names a file like
// /proc/self/cgroup, and `mount` a directory like /sys/fs/cgroup.
int isobit_cgroup_quota(const char *membership, const char *mount);
