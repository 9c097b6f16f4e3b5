// One operand's part in a tile, as a matrix of the tile's type. It is copied if its rows are not dense and evenly
// spaced, and converted if it has another type.
#pragma once

#include "cpu/norm/panel.h"

// Where a tile lies. Its lines count from the panel's first.
typedef struct area {
    range lines, length;
} area;

// The same in blocks and elements.
static inline area area_in_memory(area where, int block) {
    const int shift = TRAILING_ZEROS(block);
    return (area){{where.lines.first >> shift, (where.lines.count + block - 1) >> shift},
                  {where.length.first << shift, where.length.count << shift}};
}

matrix isobit_open_operand(const panel *at, const thread_scratch *thread, const operand *view, int which, area where,
                           isobit_type type);

// Takes a result back to its tensor.
void isobit_close_operand(const panel *at, const thread_scratch *thread, const pass *current, int which, area where,
                          isobit_type type);
