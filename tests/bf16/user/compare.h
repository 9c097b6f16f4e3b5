// The library's scalar functions are the standard here. `isobit check bf16` holds them to the exact values.
#pragma once

#include "kernel.h"

#include <isobit/bf16.h>
#include <stdio.h>

static inline bool has_librarys_bits(const isobit_bf16 *results) {
    static isobit_bf16 expected[USER_THREADS * USER_RESULTS];
    for (unsigned thread = 0; thread < USER_THREADS; thread++) APPLY_ALL(isobit_bf16_, thread, expected)
    for (unsigned i = 0; i < USER_THREADS * USER_RESULTS; i++) {
        if (results[i] == expected[i]) continue;
        printf("result %u of thread 0x%X is 0x%04X; expected 0x%04X\n", i % USER_RESULTS, i / USER_RESULTS, results[i],
               expected[i]);
        return false;
    }
    return true;
}
