// A keyed hash, with the rounds of SipHash. A file cannot know the key, and so cannot bring about collisions.
#pragma once

#include <stdint.h>
#include <string.h>

typedef struct hasher {
    uint64_t v[4];
} hasher;

static inline uint64_t rotated(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static inline void hash_round(uint64_t v[4]) {
    v[0] += v[1], v[1] = rotated(v[1], 13) ^ v[0], v[0] = rotated(v[0], 32);
    v[2] += v[3], v[3] = rotated(v[3], 16) ^ v[2];
    v[0] += v[3], v[3] = rotated(v[3], 21) ^ v[0];
    v[2] += v[1], v[1] = rotated(v[1], 17) ^ v[2], v[2] = rotated(v[2], 32);
}

static inline hasher start_hash(uint64_t key) {
    return (hasher){
        {key ^ 0x736F6D6570736575U, key ^ 0x646F72616E646F6DU, key ^ 0x6C7967656E657261U, key ^ 0x7465646279746573U}};
}

static inline void hash_word(hasher *h, uint64_t word) {
    h->v[3] ^= word;
    hash_round(h->v);
    h->v[0] ^= word;
}

static inline void hash_bytes(hasher *h, const void *bytes, size_t count) {
    uint64_t word = 0;
    size_t done = 0;
    for (; done + sizeof word <= count; done += sizeof word) {
        memcpy(&word, (const char *)bytes + done, sizeof word);
        hash_word(h, word);
    }
    for (word = count & 0xFF; done < count; done++) word = word << 8 | ((const uint8_t *)bytes)[done];
    hash_word(h, word);
}

static inline uint64_t finish_hash(hasher h) {
    h.v[2] ^= 0xFF;
    for (int round = 0; round < 3; round++) hash_round(h.v);
    return h.v[0] ^ h.v[1] ^ h.v[2] ^ h.v[3];
}
