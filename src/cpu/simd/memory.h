// Loads and stores of any alignment, once a target has defined its types.
#pragma once

typedef struct vec_pair {
    vec low, high;
} vec_pair;

INLINE vec vec_load(const void *from) {
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void vec_store(void *to, vec x) { memcpy(to, &x, sizeof x); }

INLINE vec_half half_load(const void *from) {
    vec_half x;
    memcpy(&x, from, sizeof x);
    return x;
}
