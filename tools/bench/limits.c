// What the machine can do at best. This file alone is compiled with contraction, which turns a·b + c into an fma.
#include "bench/timing.h"

#ifdef _OPENMP
#define IN_PARALLEL _Pragma("omp parallel for num_threads(threads) if (threads > 1)")
#else
#define IN_PARALLEL
#endif

typedef struct copy {
    const fixture *fixture;
    char *to, *from;
    int64_t bytes;
} copy;

static void run_copy(void *work) {
    const copy *job = work;
    const int threads = job->fixture->threads;
    if (!is_cpu(job->fixture->device)) {
        job->fixture->device->driver->copy(job->to, 0, job->from, 0, (size_t)job->bytes);
        return;
    }
    IN_PARALLEL
    for (int thread = 0; thread < threads; thread++) {
        const range own = split_evenly(job->bytes, threads, thread);
        memcpy(job->to + own.first, job->from + own.first, (size_t)own.count);
    }
}

timed_call copy_limit(fixture *t, double bytes) {
    const int64_t size = (int64_t)bytes;
    copy *job = take_memory(t, 1, sizeof *job);
    *job = (copy){t, take_on_device(t, (size_t)size), take_on_device(t, (size_t)size), size};
    if (is_cpu(t->device)) memset(job->from, 1, (size_t)size); // Untouched pages would all be the same page of zeros.
    return (timed_call){run_copy, job, 0, 0};
}

enum { CHAINS = 12, LINKS = 20000 };

// Independent chains of fmas, which never leave the registers.
#define FMA_CHAINS(name, lanes, attributes)                                                              \
    attributes static void name(void) {                                                                  \
        typedef float vector __attribute__((vector_size(4 * (lanes))));                                  \
        volatile vector seed = {0};                                                                      \
        const vector factor = seed + 0.5f;                                                               \
        vector sums[CHAINS];                                                                             \
        EACH_CHAIN sums[chain] = seed + (float)chain;                                                    \
        for (int link = 0; link < LINKS; link++) EACH_CHAIN sums[chain] = sums[chain] * factor + factor; \
        EACH_CHAIN seed = sums[chain];                                                                   \
    }
#define EACH_CHAIN _Pragma("GCC unroll 12") for (int chain = 0; chain < CHAINS; chain++)

#ifdef __riscv
enum { PLAIN_LANES = 1 }; // The base instruction set has no vectors.
#else
enum { PLAIN_LANES = 4 };
#endif

FMA_CHAINS(plain_chains, PLAIN_LANES, )
#ifdef __x86_64__
FMA_CHAINS(avx2_chains, 8, __attribute__((target("avx2,fma"))))
FMA_CHAINS(avx512_chains, 16, __attribute__((target("avx512f"))))
#elif defined(__riscv) && __clang_major__ >= 19
FMA_CHAINS(rvv128_chains, 8, __attribute__((target("arch=+v"))))
FMA_CHAINS(rvv256_chains, 16, __attribute__((target("arch=+v,+zvl256b"))))
FMA_CHAINS(rvv512_chains, 32, __attribute__((target("arch=+v,+zvl512b"))))
#endif

typedef struct peak {
    void (*chains)(void);
    int lanes, threads;
} peak;

static void run_peak(void *work) {
    const peak *job = work;
    const int threads = job->threads;
    IN_PARALLEL
    for (int thread = 0; thread < threads; thread++) job->chains();
}

timed_call fma_limit(fixture *t, double *flops) {
    peak *job = take_memory(t, 1, sizeof *job);
    *job = (peak){plain_chains, PLAIN_LANES, t->threads};
#ifdef __x86_64__
    if (strcmp(t->device->name, "avx2") == 0) *job = (peak){avx2_chains, 8, t->threads};
    if (strstr(t->device->name, "avx512")) *job = (peak){avx512_chains, 16, t->threads};
#elif defined(__riscv) && __clang_major__ >= 19
    unsigned long bytes = 0; // Of a vector register.
    if (strcmp(t->device->name, "rvv") == 0) __asm__ volatile("csrr %0, 0xC22" : "=r"(bytes));
    if (bytes >= 16) *job = (peak){rvv128_chains, 8, t->threads};
    if (bytes >= 32) *job = (peak){rvv256_chains, 16, t->threads};
    if (bytes >= 64) *job = (peak){rvv512_chains, 32, t->threads};
#endif
    *flops = 2.0 * CHAINS * LINKS * job->lanes * job->threads;
    return (timed_call){run_peak, job, 0, 0};
}
