#include "cpu/kernels/lrn.h"
#include "cpu/kernels/typed.h"
#include "formulas/lrn.h"
#include "formulas/order.h"

typedef enum lrn_step { FORWARD, RATIO, GRADIENT } lrn_step;

// An element is one long chain of dependent operations, so four vectors go side by side.
enum { VECTORS = 4, QUAD = VECTORS * LANES };

typedef struct quad {
    vec part[VECTORS];
} quad;

#define EACH_VECTOR(p) \
    UNROLL             \
    for (int64_t p = 0; p < VECTORS; p++)

INLINE quad load_quad(const float *from) {
    quad q;
    EACH_VECTOR (p) q.part[p] = vec_load(from + p * LANES);
    return q;
}

INLINE void store_quad(isobit_type type, char *to, quad q, bool stream) {
    store_typed_pair(type, to, q.part[0], q.part[1], stream);
    store_typed_pair(type, to + PAIR * size_of(type), q.part[2], q.part[3], stream);
}

typedef struct prefetcher {
    prefetch_rows next;
    uintptr_t row, offset;
} prefetcher;

INLINE prefetcher start_prefetching(const prefetch_rows *next) {
    return (prefetcher){*next, (uintptr_t)next->rows.data, 0};
}

// Only a hint, which may run past the tensor's end.
INLINE void prefetch_quad(prefetcher *f) {
    enum { LINES = (QUAD * sizeof(float) + 63) / 64 };
    UNROLL
    for (int line = 0; line < LINES; line++)
        PREFETCH_TO_L2(f->row + f->offset + line * f->next.element_bytes * (QUAD / LINES));
    f->offset += QUAD * f->next.element_bytes;
    if (f->offset < (uintptr_t)f->next.row_bytes) return;
    f->offset = 0;
    f->row += f->next.rows.pitch;
}

// Where a quad lies in its line.
typedef struct line_place {
    int32_t phase, step;
    vec_bits lanes[VECTORS]; // From the first lane, modulo the period.
} line_place;

// Compilers make a comparison and a masked operation of the loop, where vec_select would take one more.
INLINE vec select_below(vec_bits x, uint32_t limit, vec below, vec otherwise) {
    EACH_LANE (lane) LANE(otherwise, lane) = LANE(x, lane) < limit ? LANE(below, lane) : LANE(otherwise, lane);
    return otherwise;
}

INLINE vec_bits wrapped(vec_bits x, uint32_t period) {
    const vec_bits less = x - period;
    EACH_LANE (lane) LANE(x, lane) = LANE(less, lane) < LANE(x, lane) ? LANE(less, lane) : LANE(x, lane);
    return x;
}

INLINE line_place start_of(lrn_window window) {
    line_place place = {window.phase, window.period ? QUAD % window.period : 0, .lanes = {bits_splat(0)}};
    EACH_VECTOR (p) place.lanes[p] = (vec_bits)lane_numbers() + (uint32_t)p * LANES;
    for (int32_t times = QUAD / 2; window.period && window.period < QUAD && times > 0; times /= 2)
        EACH_VECTOR (p) place.lanes[p] = wrapped(place.lanes[p], times * window.period);
    return place;
}

INLINE vec add_tap(vec sum, vec term, bool squared) { return squared ? vec_fma(term, term, sum) : sum + term; }

// Each window is summed afresh. A running sum would cancel when a large value left it. `place` is NULL if every tap is
// in its line.
INLINE quad sum_taps(lrn_window window, bool squared, int64_t at, const line_place *place) {
    quad sum;
    vec_bits places[VECTORS];
    EACH_VECTOR (p) {
        places[p] = place ? wrapped(place->lanes[p] + (uint32_t)place->phase, window.period) : bits_splat(0);
        sum.part[p] = vec_splat(0.0f);
    }
    const float *next = window.source + window.first + at;
    int32_t offset = -window.reach;
    for (; place && offset < 0; offset += (int32_t)window.stride, next += window.stride, window.taps--)
        EACH_VECTOR (p)
            sum.part[p] = select_below(places[p], -offset, sum.part[p],
                                       add_tap(sum.part[p], vec_load(next + p * LANES), squared));
    do {
        EACH_VECTOR (p) {
            const vec added = add_tap(sum.part[p], vec_load(next + p * LANES), squared);
            sum.part[p] = place ? select_below(places[p], window.period - offset, added, sum.part[p]) : added;
        }
        offset += (int32_t)window.stride;
        next += window.stride;
    } while (--window.taps);
    return sum;
}

// A tap lies further on in some block, or for the last lanes in the block after that.
INLINE quad sum_blocked_taps(lrn_window window, bool squared, int64_t at) {
    const uint32_t last = (uint32_t)window.block - 1;
    quad sum;
    vec_bits channels[VECTORS];
    EACH_VECTOR (p) {
        channels[p] = ((vec_bits)lane_numbers() + (uint32_t)(at + p * LANES)) & last;
        sum.part[p] = vec_splat(0.0f);
    }
    uint32_t further = -(uint32_t)window.channels_back & last;
    const float *block = window.source + window.first + at -
                         ((window.channels_back + last) >> TRAILING_ZEROS(window.block)) * window.stride;
    do {
        const float *near = block + further, *far = further ? near + window.stride - window.block : near;
        EACH_VECTOR (p)
            sum.part[p] = add_tap(sum.part[p],
                                  select_below(channels[p], window.block - further, vec_load(near + p * LANES),
                                               vec_load(far + p * LANES)),
                                  squared);
        further = (further + 1) & last;
        block += further ? 0 : window.stride;
    } while (--window.taps);
    return sum;
}

INLINE quad sum_window(lrn_window window, int64_t at, const line_place *place) {
    if (!place && window.block)
        return window.squared ? sum_blocked_taps(window, true, at) : sum_blocked_taps(window, false, at);
    return window.squared ? sum_taps(window, true, at, place) : sum_taps(window, false, at, place);
}

// Takes the quads in turn.
INLINE quad sum_next_window(lrn_window window, int64_t at, line_place *place) {
    const int64_t first = place->phase - window.reach, end = first + (window.taps - 1) * window.stride + QUAD;
    const bool is_inside = !window.period || (first >= 0 && end <= window.period);
    const quad sum = is_inside ? sum_window(window, at, NULL) : sum_window(window, at, place);
    place->phase += place->step;
    if (place->phase >= window.period) place->phase -= window.period;
    return sum;
}

static void sum(lrn_window window, float *sums, int64_t count) {
    for (int64_t tap = 0; tap < window.taps; tap += LRN_CHAIN) {
        lrn_window chain = window;
        chain.taps = imin(window.taps - tap, LRN_CHAIN);
        chain.first += window.block ? 0 : tap * window.stride;
        chain.channels_back -= tap;
        for (int64_t at = 0; at < count; at += QUAD) {
            const quad own = sum_window(chain, at, NULL), before = load_quad(sums + at);
            EACH_VECTOR (p) vec_store(sums + at + p * LANES, tap ? before.part[p] + own.part[p] : own.part[p]);
        }
    }
}

static NOINLINE void scale_any(quad *x, const quad *base, float beta) {
    for (int p = 0; p < VECTORS; p++) x->part[p] = lrn_scale(x->part[p], base->part[p], beta);
}

// lrn_scale has a branch for each vector, which would keep them from going side by side.
INLINE quad scale_quad(quad x, quad base, float beta) {
    vec_bits unusual = bits_splat(0);
    EACH_VECTOR (p) unusual |= outside_normal(base.part[p]);
    if (UNLIKELY(beta != 0.75f || any_bit(unusual, 0x80000000U))) {
        quad scaled_dy = x, own_base = base;
        scale_any(&scaled_dy, &own_base, beta);
        return scaled_dy;
    }
    EACH_VECTOR (p) x.part[p] *= inverse_three_quarters(base.part[p]);
    return x;
}

INLINE quad ratio_of(const lrn_rows *r, int64_t at, quad x, quad base) {
    const quad dy = load_quad(r->dy + at), scaled_dy = scale_quad(dy, base, r->beta);
    store_quad(ISOBIT_F32, (char *)(r->scaled_dy + at), scaled_dy, false);
    // The padding has none, even where k = 0 makes its base zero.
    EACH_VECTOR (p)
        x.part[p] = vec_select((x.part[p] == 0.0f) & (dy.part[p] == 0.0f), vec_splat(0.0f),
                               lrn_ratio(scaled_dy.part[p], x.part[p], base.part[p]));
    return x;
}

INLINE quad compute(const lrn_rows *r, lrn_step step, int64_t at, line_place *place) {
    const lrn_constants constants = {r->scale, r->beta, r->k};
    quad sums = sum_next_window(r->window, at, place);
    const quad x = load_quad(r->x + at);
    if (step == GRADIENT) {
        const quad scaled_dy = load_quad(r->scaled_dy + at);
        EACH_VECTOR (p) sums.part[p] = lrn_gradient(constants, scaled_dy.part[p], x.part[p], sums.part[p]);
        return sums;
    }
    EACH_VECTOR (p) sums.part[p] = lrn_base(constants, sums.part[p]);
    return step == FORWARD ? scale_quad(x, sums, r->beta) : ratio_of(r, at, x, sums);
}

INLINE void run_rows(const lrn_rows *given, lrn_step step, const prefetch_rows next[2]) {
    lrn_rows r = *given;
    ASSERT(r.window.taps >= 1 && r.window.taps <= LRN_CHAIN && (step == FORWARD || r.scaled_dy));
    ASSERT(!r.window.period || r.rows == 1);
    if (step == RATIO) r.result_type = ISOBIT_F32, r.stream = false;
    prefetcher f[2] = {start_prefetching(&next[0]), start_prefetching(&next[1])};
    line_place place = start_of(r.window);
    for (int64_t row = 0; row < r.rows; row++) {
        for (int64_t at = 0; at < r.columns; at += QUAD) {
            prefetch_quad(&f[0]);
            if (!r.stream) prefetch_quad(&f[1]);
            const quad result = compute(&r, step, row * r.stride + at, &place);
            char *to = row_at(r.result, row) + at * size_of(r.result_type);
            if (LIKELY(at + QUAD <= r.columns)) {
                store_quad(r.result_type, to, result, r.stream);
                continue;
            }
            EACH_VECTOR (p)
                if (at + p * LANES < r.columns)
                    store_typed(r.result_type, to + p * LANES * size_of(r.result_type),
                                lanes_left(at + p * LANES, r.columns), result.part[p]);
        }
    }
    if (r.stream) stream_fence();
}

static void forward(const lrn_rows *rows, const prefetch_rows *next) { run_rows(rows, FORWARD, next); }
static void ratio(const lrn_rows *rows, const prefetch_rows *next) { run_rows(rows, RATIO, next); }
static void gradient(const lrn_rows *rows, const prefetch_rows *next) { run_rows(rows, GRADIENT, next); }

const lrn_kernels FOR_TARGET(lrn) = {sum, forward, ratio, gradient};
