// Between vectors and 8-bit integers in memory.
#pragma once

#include "cpu/kernels/typed.h"

#ifndef HAS_BYTE_ACCESS
// The first `count` lanes, of at least one. The others load as zero. GCC would take both steps of a conversion at once
// lane by lane.
INLINE vec_bits load_bytes(const char *from, int count) {
    vec_bytes bytes = {0};
    memcpy(&bytes, from, is_whole(count) ? sizeof bytes : (size_t)count);
    return CONVERTED(CONVERTED(bytes, vec_half), vec_bits);
}

INLINE void store_bytes(char *to, int count, vec_bits x) {
    const vec_bytes bytes = CONVERTED(CONVERTED(x, vec_half), vec_bytes);
    memcpy(to, &bytes, is_whole(count) ? sizeof bytes : (size_t)count);
}
#endif

// Of two magnitudes. As integers, NaNs are above infinity. Compilers make one instruction of the loop.
INLINE vec larger_size(vec a, vec b) {
    int32_t first[LANES], second[LANES];
    memcpy(first, &a, sizeof a);
    memcpy(second, &b, sizeof b);
    EACH_LANE (lane) first[lane] = first[lane] > second[lane] ? first[lane] : second[lane];
    return vec_load(first);
}
