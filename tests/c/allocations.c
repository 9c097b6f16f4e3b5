#include "allocations.h"

#include <stdlib.h>

static _Thread_local bool counting;
static _Thread_local int failing_number;
static _Thread_local allocation_count count;

void start_counting(int failing) {
    count = (allocation_count){0};
    failing_number = failing;
    counting = true;
}

allocation_count stop_counting(void) {
    counting = false;
    return count;
}

// Sanitizers bring a malloc of their own.
#if defined(__GLIBC__) && !defined(SANITIZED)
void require_counting(fixture *t) { (void)t; }

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__libc_malloc(size_t bytes);
void __libc_free(void *memory);
// NOLINTEND(bugprone-reserved-identifier)

__attribute__((visibility("default"))) void *malloc(size_t size) {
    if (counting && ++count.made == failing_number) return NULL;
    count.live += counting;
    if (counting) count.largest = imax(count.largest, (int64_t)size);
    return __libc_malloc(size);
}

__attribute__((visibility("default"))) void free(void *ptr) {
    count.live -= counting && ptr;
    __libc_free(ptr);
}
#else
void require_counting(fixture *t) { end_test(t, SKIPPED, "this build cannot count calls of malloc"); }
#endif
