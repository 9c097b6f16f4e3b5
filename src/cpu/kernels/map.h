// The element-wise kernels of models.
#pragma once

#include "cpu/kernels/table.h"
#include "formulas/map.h"

// Each instruction takes a whole tile, so choosing it costs little, and the registers stay in the first-level cache.
enum { MAP_TILE = 256 };

typedef struct map_kernels {
    // The registers are arrays of `count` words of any alignment. They are read and written in whole vectors.
    void (*run)(const map_program *program, char *const registers[MAP_REGISTERS], int64_t count);

    // Between bytes and f32. Narrowing takes only integers that fit.
    void (*widen)(float *to, const uint8_t *from, bool is_signed, int64_t count);
    void (*narrow)(uint8_t *to, const float *from, int64_t count);
} map_kernels;
