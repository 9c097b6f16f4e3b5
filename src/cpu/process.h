// What the operating system says about this process's use of threads. isobit_usable_threads is here too.
#pragma once

#include <stdbool.h>

// Whether the process has forked and not called exec since. It may then have inherited a pool's record of its threads
// but not the threads, and would wait for them for ever.
bool isobit_is_forked(void);
