#include "formulas/bf16.h"
#include "cpu/kernels/table.h"
#include "cpu/simd/vec.h"
#include "formulas/bf16/functions.h"

enum { BYTES = sizeof(vec) };

// Where one vector needs the general form, its neighbours are likely to. Giving it to all of them is cheaper than the
// mispredicted branches of asking each.
enum { GENERAL_RUN_BYTES = 1024 };

typedef struct arrays {
    char *result;
    const char *x, *y, *z;
} arrays;

INLINE vec_bits load_pairs(const char *from, int64_t at) { return as_bits(vec_load(from + at)); }

INLINE vec_bits evaluate(isobit_bf16_function function, bool general, arrays of, int64_t at) {
    return bf16_pairs_in_form(function, load_pairs(of.x, at), load_pairs(of.y, at), load_pairs(of.z, at), general);
}

INLINE vec_bits unusual(isobit_bf16_function function, arrays of, int64_t at) {
    return needs_general_form(function, load_pairs(of.x, at), load_pairs(of.y, at), load_pairs(of.z, at));
}

INLINE void store_pairs(isobit_bf16_function function, char *to, int64_t at, vec_bits pairs) {
    if (function == ISOBIT_BF16_ISNAN) {
        const vec_half flags = CONVERTED((pairs & 0xFFU) | (pairs >> 8 & 0xFF00U), vec_half);
        memcpy(to + at / 2, &flags, sizeof flags);
    } else {
        memcpy(to + at, &pairs, sizeof pairs);
    }
}

// Stops early where the general form is needed. Two vectors at a time hide the latency of the polynomials.
INLINE int64_t map_short(isobit_bf16_function function, arrays of, int64_t at, int64_t end) {
    const bool wary = !is_arithmetic(function) || subnormals_are_slow();
    for (; at + 2 * BYTES <= end; at += 2 * BYTES) {
        if (wary && any_bit(unusual(function, of, at) | unusual(function, of, at + BYTES), BOTH_SIGNS)) break;
        const vec_bits first = evaluate(function, false, of, at), second = evaluate(function, false, of, at + BYTES);
        store_pairs(function, of.result, at, first);
        store_pairs(function, of.result, at + BYTES, second);
    }
    return at;
}

INLINE int64_t map_general(isobit_bf16_function function, arrays of, int64_t at, int64_t end) {
    for (; at < end; at += BYTES) store_pairs(function, of.result, at, evaluate(function, true, of, at));
    return at;
}

INLINE void map_all(isobit_bf16_function function, arrays of, int64_t end) {
    for (int64_t at = 0; at < end;) {
        at = map_short(function, of, at, end);
        at = map_general(function, of, at, imin(at + GENERAL_RUN_BYTES, end));
    }
}

static void map(isobit_bf16_function function, char *result, const char *x, const char *y, const char *z,
                int64_t count) {
    ASSERT(count % STRIP == 0 && x && y && z);
    const arrays of = {result, x, y, z};
#ifdef KEPT_SMALL
    map_all(function, of, 2 * count);
#else
#define MAP_CASE(constant, name)                        \
    case ISOBIT_BF16_##constant:                        \
        map_all(ISOBIT_BF16_##constant, of, 2 * count); \
        break;
    switch (function) { EACH_BF16_FUNCTION(MAP_CASE) }
#endif
}

const bf16_kernels FOR_TARGET(bf16) = {map};
