#include "trial/trial.h"
#include "command.h"

#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct possession {
    void (*release)(void *thing);
    void *thing;
    struct possession *older;
} possession;

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) quit("out of memory for %zu bytes", count * size);
    return memory;
}

void possess(trial *t, void (*release)(void *thing), void *thing) {
    possession *newest = allocate(1, sizeof *newest);
    *newest = (possession){release, thing, t->possessions};
    t->possessions = newest;
}

void *take_memory(trial *t, int64_t count, size_t size) {
    void *memory = allocate((size_t)count, size);
    possess(t, free, memory);
    return memory;
}

typedef struct mapping {
    char *start;
    size_t bytes;
} mapping;

static void unmap(void *thing) {
    const mapping *pages = thing;
    (void)munmap(pages->start, pages->bytes);
}

char *take_guarded(trial *t, size_t bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE), usable = round_up((int64_t)bytes + 1, page);
    mapping *pages = take_memory(t, 1, sizeof *pages);
    pages->bytes = (size_t)(usable + 2 * page);
    pages->start = mmap(NULL, pages->bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages->start == MAP_FAILED || mprotect(pages->start + page, (size_t)usable, PROT_READ | PROT_WRITE) != 0)
        quit("out of memory for %zu bytes", bytes);
    possess(t, unmap, pages);
    return pages->start + page + (t->timed ? 0 : t->twisted ? 1 : (size_t)usable - bytes);
}

char *take_on_device(trial *t, size_t bytes) {
    if (is_cpu(t->device)) return take_guarded(t, bytes);
    char *memory = t->device->driver->allocate(bytes);
    if (!memory) conclude(t, SKIPPED, "the device cannot allocate %zu bytes", bytes);
    possess(t, t->device->driver->release, memory);
    return memory;
}

// Scratch and packed weights get guards and poison too.
static void *allocate_guarded(void *user, size_t bytes) { return memset(take_guarded(user, bytes), POISON, bytes); }
static void keep_until_the_end(void *user, void *memory) { (void)user, (void)memory; }

static void run_backwards(void *user, int count, isobit_task task, void *work) {
    (void)user;
    while (count-- > 0) task(work, count);
}

static void destroy_context(void *context) { isobit_context_destroy(context); }

static void create_context(trial *t) {
    isobit_context_options options = isobit_context_defaults();
    options.threads = t->twisted ? 3 : t->threads;
    if (t->twisted) options.parallel_for.run = run_backwards;
    if (is_cpu(t->device) && !t->timed) options.allocator = (isobit_allocator){allocate_guarded, keep_until_the_end, t};
    if (t->device->driver->create_context(t->device, &options, &t->context) != ISOBIT_OK)
        quit("%s", isobit_last_error());
    possess(t, destroy_context, t->context);
}

void run_trial(trial *t, void (*body)(trial *t, const void *work), const void *work) {
    create_context(t);
    if (setjmp(t->end) == 0) body(t, work);
    while (t->possessions) {
        possession *newest = t->possessions;
        t->possessions = newest->older;
        newest->release(newest->thing);
        free(newest);
    }
}

void conclude(trial *t, verdict outcome, const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(t->message, sizeof t->message, format, values);
    va_end(values);
    t->verdict = outcome;
    longjmp(t->end, 1);
}

// Audio hosts flush subnormals to zero, by bits that C has no name for. Returns whether they were set.
static bool set_flushing(bool flushing) {
    uint64_t mode = 0, bits = 0;
#if defined(__x86_64__)
    bits = 0x8040;
    mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)(flushing ? mode | bits : mode & ~bits));
#elif defined(__aarch64__)
    bits = 1 << 24;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    __asm__ volatile("msr fpcr, %0" : : "r"(flushing ? mode | bits : mode & ~bits));
#endif
    (void)flushing;
    return (mode & bits) == bits;
}

void begin_call(const trial *t) {
    if (!t->twisted) return;
    (void)fesetround(FE_UPWARD);
    set_flushing(true);
}

void end_call(trial *t, isobit_status status) {
    if (t->twisted) {
        const bool kept = set_flushing(false) && fegetround() == FE_UPWARD;
        (void)fesetround(FE_TONEAREST);
        EXPECT(t, kept, "the call changed the floating-point mode");
    }
    EXPECT(t, status == ISOBIT_OK, "%s", isobit_last_error());
}
