// Counting this thread's calls of malloc, and making one of them fail.
#pragma once

#include "fixture/fixture.h"

typedef struct allocation_count {
    int made, live;
    int64_t largest; // In bytes.
} allocation_count;

// Skips the test if this build cannot do that.
void require_counting(fixture *t);

// `failing` is the number of the allocation that fails, from 1, or 0 for none.
void start_counting(int failing);
allocation_count stop_counting(void);
