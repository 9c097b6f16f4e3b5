// Up to a QUAD of evenly spaced elements, in any memory. Loads are predicated, so that none waits for another.
#pragma once

#include "cuda/prelude.cuh"

#include "gpu/kernels/elements.h"

struct spaced_quad {
    int stride, count;

    template <isobit_type type> __device__ chunk load(const char *first, float if_absent = 0.0f) const {
        chunk values = {};
        EACH_FROM (j, 0, QUAD) {
            uint32_t bits = narrow(type, if_absent);
            if (j < count) bits = load_bits(first + j * stride * size_of(type), size_of(type));
            values.value[j] = widen(type, bits);
        }
        return values;
    }

    template <isobit_type type> __device__ void store(char *first, chunk values) const {
        EACH_FROM (j, 0, QUAD) {
            const uint32_t bits = narrow(type, values.value[j]);
            if (j < count) store_bits(first + j * stride * size_of(type), size_of(type), bits);
        }
    }

    // From a position of a dense row in global memory, which may be NULL.

    template <isobit_type type> __device__ chunk load_from(char *row, int position, float if_absent = 0.0f) const {
        return spaced_quad{stride, row ? count : 0}.load<type>(opaque_address(row + position * size_of(type)),
                                                               if_absent);
    }

    template <isobit_type type> __device__ void store_to(char *row, int position, chunk values) const {
        spaced_quad{stride, row ? count : 0}.store<type>(opaque_address(row + position * size_of(type)), values);
    }
};
