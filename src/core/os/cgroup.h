// The CPU quota that Linux's control groups set on a process, as in a container.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// As isobit_os_read_text.
typedef bool text_reader(const char *path, char *text, size_t size);

// The quota in whole processors, rounded down but at least 1. INT_MAX if there is none.
int isobit_cgroup_quota(text_reader *read);
