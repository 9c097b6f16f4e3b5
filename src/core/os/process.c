// Memory, the environment and the processor's features.
#include "core/os.h"

#include <stdlib.h>
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/mman.h>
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

void isobit_os_discard(void *memory, size_t bytes) {
#ifdef __linux__
    const size_t page = 64 << 10, skipped = -(uintptr_t)memory % page; // No system's pages are larger.
    if (bytes >= 2 * page) (void)madvise((char *)memory + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
#else
    (void)memory, (void)bytes;
#endif
}

const char *isobit_private_environment(const char *name) { return getenv(name); }

unsigned long isobit_os_hardware_capabilities(void) {
#ifdef __linux__
    return getauxval(AT_HWCAP);
#else
    return 0;
#endif
}
