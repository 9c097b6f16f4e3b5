#include "cpu/kernels/lrn.h"
#include "cpu/kernels/strip.h"
#include "formulas/lrn.h"
#include "formulas/order.h"

typedef enum lrn_step { RESPOND, INFLUENCE, GRADIENT } lrn_step;

typedef struct prefetcher {
    prefetch_rows next;
    uintptr_t row, offset;
} prefetcher;

INLINE prefetcher start_prefetching(const prefetch_rows *next) {
    return (prefetcher){*next, (uintptr_t)next->rows.data, 0};
}

// Only a hint, which may run past the tensor's end.
INLINE void prefetch_strip(prefetcher *f) {
    PREFETCH_TO_L2(f->row + f->offset);
    PREFETCH_TO_L2(f->row + f->offset + f->next.strip_bytes / 2);
    f->offset += f->next.strip_bytes;
    if (f->offset < (uintptr_t)f->next.row_bytes) return;
    f->offset = 0;
    f->row += f->next.rows.pitch;
}

// Each window is summed afresh. A running sum would cancel when a large value left it.
INLINE strip sum_taps(lrn_window window, bool squared, int64_t at, int64_t taps) {
    strip sum = strip_splat(0.0f);
    const float *next = window.source + window.first + at;
    do {
        const strip term = padded_load(next, 0);
        sum = squared ? strip_fma(term, term, sum) : strip_add(sum, term);
        next += window.stride;
    } while (--taps);
    return sum;
}

INLINE strip sum_window(lrn_window window, int64_t at, int64_t taps) {
    return window.squared ? sum_taps(window, true, at, taps) : sum_taps(window, false, at, taps);
}

static void sum(lrn_window window, float *sums, int64_t count) {
    for (int64_t tap = 0; tap < window.taps; tap += LRN_CHAIN) {
        for (int64_t at = 0; at < count; at += STRIP) {
            const strip block = sum_window(window, at + tap * window.stride, imin(window.taps - tap, LRN_CHAIN));
            padded_store(sums, at, tap ? strip_add(padded_load(sums, at), block) : block);
        }
    }
}

INLINE strip damp(strip x, strip base, float beta) {
    EACH_PART (p) x.part[p] = lrn_damp(x.part[p], base.part[p], beta);
    return x;
}

INLINE strip influence_of(const lrn_rows *r, int64_t at, strip x, strip base) {
    const strip dy = padded_load(r->dy, at), damped = damp(dy, base, r->beta);
    padded_store(r->dy, at, damped);
    // The padding has none, even where k = 0 makes its base zero.
    EACH_PART (p)
        x.part[p] = vec_select((x.part[p] == 0.0f) & (dy.part[p] == 0.0f), vec_splat(0.0f),
                               lrn_influence(damped.part[p], x.part[p], base.part[p]));
    return x;
}

INLINE strip compute(const lrn_rows *r, lrn_step step, int64_t at) {
    const lrn_constants constants = {r->scale, r->beta, r->k};
    const strip x = padded_load(r->x, at);
    strip sums = sum_window(r->window, at, r->window.taps);
    if (step == GRADIENT) {
        const strip damped = padded_load(r->dy, at);
        EACH_PART (p) sums.part[p] = lrn_gradient(constants, damped.part[p], x.part[p], sums.part[p]);
        return sums;
    }
    EACH_PART (p) sums.part[p] = lrn_base(constants, sums.part[p]);
    return step == RESPOND ? damp(x, sums, r->beta) : influence_of(r, at, x, sums);
}

INLINE void run_strip(const lrn_rows *r, lrn_step step, int64_t row, int64_t at, int count, prefetcher f[2]) {
    prefetch_strip(&f[0]);
    if (!r->stream) prefetch_strip(&f[1]);
    strip_write(r->result_type, row_at(r->result, row), at, count, compute(r, step, row * r->stride + at), r->stream);
}

INLINE void run_rows(const lrn_rows *r, lrn_step step, const prefetch_rows next[2]) {
    prefetcher f[2] = {start_prefetching(&next[0]), start_prefetching(&next[1])};
    for (int64_t row = 0; row < r->rows; row++) FOR_STRIPS(0, r->columns, run_strip(r, step, row, at, count, f));
    if (r->stream) stream_fence();
}

// The usual beta gets loops of its own, in which it is a constant.
INLINE void choose_beta(const lrn_rows *given, lrn_step step, const prefetch_rows *next) {
    lrn_rows r = *given;
    ASSERT(r.window.taps >= 1 && r.window.taps <= LRN_CHAIN && (step == RESPOND || r.dy));
    if (step == INFLUENCE) r.result_type = ISOBIT_F32, r.stream = false;
    if (step == GRADIENT || r.beta != 0.75f) {
        run_rows(&r, step, next);
        return;
    }
    r.beta = 0.75f;
    run_rows(&r, step, next);
}

static void respond(const lrn_rows *rows, const prefetch_rows *next) { choose_beta(rows, RESPOND, next); }
static void influence(const lrn_rows *rows, const prefetch_rows *next) { choose_beta(rows, INFLUENCE, next); }
static void gradient(const lrn_rows *rows, const prefetch_rows *next) { choose_beta(rows, GRADIENT, next); }

const lrn_kernels FOR_TARGET(lrn) = {sum, respond, influence, gradient};
