// Single elements, for the primitives that have no vector kernel.
#pragma once

#include "core/status.h"
#include "formulas/functions.h"
#include "formulas/map.h"

#include <inttypes.h>
#include <isobit/tensor.h>

static inline float load_float(const char *from) {
    float x;
    memcpy(&x, from, sizeof x);
    return x;
}

static inline void store_float(char *to, float x) { memcpy(to, &x, sizeof x); }

// A float is truncated. It saturates, and a NaN gives 0.
static inline int64_t load_integer(isobit_type type, const char *from) {
    int32_t narrow;
    int64_t wide;
    switch (type) {
    case ISOBIT_I64: return memcpy(&wide, from, sizeof wide), wide;
    case ISOBIT_I32: return memcpy(&narrow, from, sizeof narrow), narrow;
    case ISOBIT_I8: return *(const int8_t *)from;
    case ISOBIT_BOOL: return *from != 0;
    case ISOBIT_F32: {
        const float x = load_float(from);
        return fabsf(x) < 0x1p63f ? (int64_t)x : x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
    }
    default: return *(const uint8_t *)from;
    }
}

static inline void store_integer(isobit_type type, char *to, int64_t x) {
    switch (type) {
    case ISOBIT_I64: memcpy(to, &x, sizeof x); break;
    case ISOBIT_I32: memcpy(to, &(uint32_t){(uint32_t)x}, sizeof(uint32_t)); break;
    case ISOBIT_F32: store_float(to, (float)x); break;
    case ISOBIT_BOOL: *to = (char)(x != 0); break;
    default: *(uint8_t *)to = (uint8_t)x; break;
    }
}

// Addition and multiplication wrap.
static inline int64_t combine_integers(map_op op, int64_t a, int64_t b) {
    switch (op) {
    case OP_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case OP_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
    case OP_MIN: return a < b ? a : b;
    default: return a > b ? a : b;
    }
}

static inline float combine_floats(map_op op, float a, float b) {
    return op == OP_ADD ? a + b : op == OP_MUL ? a * b : op == OP_MIN ? minimum(a, b) : maximum(a, b);
}

// y = op(a, b), for OP_ADD, OP_MUL, OP_MIN or OP_MAX.
static inline void combine_elements(map_op op, isobit_type type, char *y, const char *a, const char *b) {
    if (type == ISOBIT_F32) {
        store_float(y, combine_floats(op, load_float(a), load_float(b)));
    } else {
        store_integer(type, y, combine_integers(op, load_integer(type, a), load_integer(type, b)));
    }
}

static inline void copy_element(char *to, const char *from, isobit_type type) {
    if (isobit_type_size(type) == 4) {
        memcpy(to, from, 4);
    } else {
        memcpy(to, from, (size_t)isobit_type_size(type));
    }
}

static inline isobit_status wrap_index(int64_t *index, int64_t extent) {
    REQUIRE(*index >= -extent && *index < extent, "an index is %" PRId64 "; expected one into %" PRId64 " elements",
            *index, extent);
    *index += *index < 0 ? extent : 0;
    return ISOBIT_OK;
}
