// Part of a 16-byte vector, where there are no masked loads or stores. It goes through two integers, in pieces of 8, 4
// and 2 bytes.
#pragma once

typedef uint64_t vec_doublewords VECTOR_OF_BYTES(16);

INLINE vec vec_load_bytes(const char *from, int bytes) {
    if (bytes & 16) return vec_load(from);
    uint64_t whole = 0;
    uint32_t word = 0;
    uint16_t half = 0;
    if (bytes & 8) memcpy(&whole, from, 8);
    if (bytes & 4) memcpy(&word, from + (bytes & 8), 4);
    if (bytes & 2) memcpy(&half, from + (bytes & 12), 2);
    const uint64_t rest = word | (uint64_t)half << 8 * (bytes & 4);
    return (vec)(vec_doublewords){bytes & 8 ? whole : rest, bytes & 8 ? rest : 0};
}

INLINE void vec_store_bytes(char *to, vec x, int bytes) {
    const uint64_t whole = ((vec_doublewords)x)[0], rest = bytes & 8 ? ((vec_doublewords)x)[1] : whole;
    const uint32_t word = (uint32_t)rest;
    const uint16_t half = (uint16_t)(rest >> 8 * (bytes & 4));
    if (bytes & 16) vec_store(to, x);
    if (bytes & 8) memcpy(to, &whole, 8);
    if (bytes & 4) memcpy(to + (bytes & 8), &word, 4);
    if (bytes & 2) memcpy(to + (bytes & 12), &half, 2);
}
