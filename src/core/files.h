// Reading files, on any system.
#pragma once

#include "core/os.h"

isobit_status isobit_read_file(const char *path, int64_t offset, int64_t bytes, void *to);

// Finds the file that `neighbour` names by a relative path. With all links followed, it must lie beneath the folder of
// `neighbour`, or beneath that of the file which `neighbour` links to, as in a download cache.
isobit_status isobit_find_beside(const char *neighbour, const char *relative, char found[OS_PATH_BYTES]);
