// Protocol buffers' wire format: a message is a series of numbered fields, each a number or a run of bytes.
#pragma once

#include "graph/failure.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct message {
    const uint8_t *at, *end;
    failure *on_failure;
} message;

typedef enum wire_type { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } wire_type;

typedef struct field {
    uint64_t number;
    wire_type type;
    message payload; // For a number, the bytes that encode it. So a repeated number reads the same, packed or not.
} field;

static inline int64_t bytes_in(message m) { return m.end - m.at; }

static inline void expect_intact(const message *m, bool condition) {
    CHECK(m, condition, "the file is cut short or damaged: a field does not fit in its message");
}

static inline uint64_t read_varint(message *m) {
    uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
        expect_intact(m, m->at < m->end && shift < 64);
        number |= (uint64_t)(*m->at & 0x7F) << shift;
        if (*m->at++ < 0x80) return number;
    }
}

static inline message read_bytes(message *m, uint64_t count) {
    expect_intact(m, count <= (uint64_t)bytes_in(*m));
    m->at += count;
    return (message){m->at - count, m->at, m->on_failure};
}

static inline uint32_t read_fixed32(message *m) {
    const uint8_t *bytes = read_bytes(m, 4).at;
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static inline field read_field(message *m) {
    const uint64_t key = read_varint(m);
    field next = {key >> 3, (wire_type)(key & 7), *m};
    if (next.type == WIRE_VARINT) {
        (void)read_varint(m);
        next.payload.end = m->at;
    } else if (next.type == WIRE_BYTES) {
        next.payload = read_bytes(m, read_varint(m));
    } else {
        CHECK(m, next.type == WIRE_FIXED32 || next.type == WIRE_FIXED64,
              "the file is damaged: a field has no known wire type");
        next.payload = read_bytes(m, next.type == WIRE_FIXED32 ? 4 : 8);
    }
    return next;
}

// Moves past the next field with this number, if there is one.
static inline bool find_field(message *m, uint64_t number, message *payload) {
    while (m->at < m->end) {
        const field next = read_field(m);
        if (next.number != number) continue;
        *payload = next.payload;
        return true;
    }
    return false;
}

#define EACH_FIELD(payload, whole, number) \
    for (message payload##_rest = (whole), payload; find_field(&payload##_rest, number, &(payload));)

// The last, as the format has it. If there is none, `at` is NULL.
static inline message field_of(message whole, uint64_t number) {
    message found = {NULL, NULL, whole.on_failure};
    while (find_field(&whole, number, &found)) continue;
    return found;
}

static inline bool has_field(message whole, uint64_t number) { return field_of(whole, number).at; }

static inline int64_t count_fields(message whole, uint64_t number) {
    int64_t count = 0;
    EACH_FIELD (one, whole, number) count++;
    return count;
}

// 0 if it is absent.
static inline int64_t integer_field(message whole, uint64_t number) {
    message payload = field_of(whole, number);
    return payload.at ? (int64_t)read_varint(&payload) : 0;
}
