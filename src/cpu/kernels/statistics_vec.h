// Between the arrays of statistics.h and the vectors of the formulas.
#pragma once

#include "cpu/kernels/statistics.h"
#include "cpu/simd/vec.h"

INLINE sum_pair load_pair(sum_arrays from, int64_t at) {
    return (sum_pair){vec_load(from.x + at), vec_load(from.xy + at)};
}

INLINE void store_pair(sum_arrays to, int64_t at, sum_pair pair) {
    vec_store(to.x + at, pair.x);
    vec_store(to.xy + at, pair.xy);
}

INLINE sum_pair means_at(const measurement *measured, int64_t at) {
    return means_of(load_pair(measured->sums, at), measured->count, measured->centred);
}

INLINE void store_statistics(const line_statistics *to, int64_t at, statistics found) {
    vec_store(to->mean + at, found.mean);
    vec_store(to->remainder + at, found.remainder);
    vec_store(to->rstd + at, found.rstd);
    vec_store(to->offset + at, -found.remainder * found.rstd);
}
