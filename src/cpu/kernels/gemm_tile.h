// The GEMM's one micro-kernel, and the loops around it, for any type of B.
#pragma once

#include "cpu/kernels/gemm.h"
#include "cpu/kernels/typed.h"
#include "formulas/quantisation.h"

#ifndef DOT_INPUT_OFFSET
#define DOT_INPUT_OFFSET 0
#endif

enum { WIDEST_TILE = 8 }; // In vectors: enough chains for one row to hide the latency of an fma.

// The part of C that a micro-kernel keeps in registers.
typedef struct tile {
    isobit_type type;
    int rows, width; // The width is in vectors.
} tile;

// Where a tile lies, and which part of B it prefetches meanwhile for the tiles to come.
typedef struct tile_place {
    int64_t row, panel;
    uintptr_t prefetched, prefetch_step; // The step is in bytes for each iteration.
} tile_place;

#define EACH_SUM(t, row, column)                        \
    UNROLL                                              \
    for (int64_t row = 0; row < (t).rows; row++) UNROLL \
    for (int64_t column = 0; column < (t).width; column++)

// Smaller tiles are busy enough loading.
INLINE bool prefetches(tile t) { return t.rows >= 4 && 2 * t.rows * t.width > TILE_SUMS; }

INLINE int64_t iterations_of(const gemm_block *block, isobit_type type) {
    return type == ISOBIT_I8 ? div_up(block->b.k, DOT_SIZE) : block->b.k;
}

// The bytes of a panel that one iteration takes.
INLINE int64_t iteration_bytes(isobit_type type) {
    return type == ISOBIT_I8 ? (int64_t)LANES * DOT_SIZE : LANES * size_of(type);
}

INLINE vec load_b(isobit_type type, const char *panel) {
    panel = ASSUME_ALIGNED(panel, sizeof(float)); // RVV loads by elements only if they are aligned.
    if (type == ISOBIT_I8) return as_vec(dot_load(panel));
    return type == ISOBIT_F32 ? vec_load(panel) : widen(type, half_load(panel));
}

INLINE vec broadcast_a(isobit_type type, const float *a) {
    if (type != ISOBIT_I8) return vec_splat(*a);
    uint32_t bits;
    memcpy(&bits, a, sizeof bits);
    return as_vec(bits_splat(bits));
}

INLINE vec accumulate(isobit_type type, vec b, vec a, vec sum) {
    return type == ISOBIT_I8 ? as_vec(vec_dot(as_bits(b), as_bits(a), as_bits(sum))) : vec_fma(b, a, sum);
}

// One outer product. The shorter side of the tile stays in registers while the longer is loaded one at a time.
INLINE void add_outer_product(tile t, const float *const a[TILE_ROWS], int64_t k, const char *b, int64_t panel_bytes,
                              vec sums[TILE_ROWS][WIDEST_TILE]) {
    const bool rows_outside = t.width <= t.rows;
    const int outer_count = rows_outside ? t.rows : t.width, inner_count = rows_outside ? t.width : t.rows;
    UNROLL
    for (int outer = 0; outer < outer_count; outer++) {
        UNROLL
        for (int inner = 0; inner < inner_count; inner++) {
            const int row = rows_outside ? outer : inner, column = rows_outside ? inner : outer;
            const vec weights = load_b(t.type, b + column * panel_bytes);
            sums[row][column] = accumulate(t.type, weights, broadcast_a(t.type, a[row] + k), sums[row][column]);
        }
        if (t.type == ISOBIT_I8) SCHEDULING_BARRIER(); // Loading ahead would spill the products.
    }
}

// The integers that were multiplied are u8 − 128 + DOT_INPUT_OFFSET, where u8 − whole_shift is wanted.
INLINE vec dequantise(const gemm_block *block, int64_t row, int64_t column, vec integers, vec initial) {
    const vec_bits column_sums = as_bits(vec_load(block->b.column_sums + column));
    const vec_bits dot = as_bits(integers) + column_sums * (uint32_t)(128 - DOT_INPUT_OFFSET - block->whole_shift);
    if (block->integer_result) return as_vec(dot);
    return add_dequantised(initial, dot, vec_from_signed(column_sums), block->shift_rest,
                           vec_load(block->b.scales + column), block->a_scales[row]);
}

INLINE float_matrix tile_of(float_matrix m, const tile_place *at) { return matrix_at(m, at->row, at->panel * LANES); }

INLINE void multiply_tile(const gemm_block *block, tile t, const tile_place *at) {
    const bool from_zero = t.type == ISOBIT_I8 || (t.type == ISOBIT_F32 && block->chains_from_zero);
    vec sums[TILE_ROWS][WIDEST_TILE];
    EACH_SUM (t, row, column)
        sums[row][column] =
            from_zero ? vec_splat(0.0f) : vec_load(matrix_at(tile_of(block->initial, at), row, column * LANES).data);

    // Counting k up to zero, from the ends of the rows, saves the loop a comparison.
    const bool segmented = t.type != ISOBIT_I8 && block->segments.count;
    const int64_t iterations = segmented ? block->segments.length : iterations_of(block, t.type);
    const float *a[TILE_ROWS];
    UNROLL
    for (int64_t row = 0; row < t.rows; row++) {
        const int64_t index = at->row + row;
        a[row] = block->a.data + (block->a_offsets ? block->a_offsets[index] : index * block->a.stride) + iterations;
    }
    const char *b = block->b.data + at->panel * block->b.panel_bytes;
    uintptr_t prefetched = at->prefetched;
    for (int64_t segment = 1;; segment++) {
        for (int64_t k = -iterations; k != 0; k++) {
            OPAQUE(k);
            OPAQUE(b);
            if (prefetches(t)) PREFETCH_TO_L2(prefetched);
            if (prefetches(t) && t.width * iteration_bytes(t.type) > 128) PREFETCH_TO_L2(prefetched + 64);
            add_outer_product(t, a, k, b, block->b.panel_bytes, sums);
            b += iteration_bytes(t.type);
            prefetched += at->prefetch_step;
        }
        if (t.type == ISOBIT_I8 || segment >= block->segments.count) break;
        UNROLL
        for (int row = 0; row < t.rows; row++)
            a[row] += block->segments.offsets[segment] - block->segments.offsets[segment - 1];
    }

    // Reading these afresh leaves the registers to the loop.
    OPAQUE(block);
    OPAQUE(at);
    const int64_t first_row = at->row, first_column = at->panel * LANES;
    const float_matrix initial = tile_of(block->initial, at), c = tile_of(block->c, at);
    if (from_zero) {
        EACH_SUM (t, row, column) {
            const vec before = vec_load(matrix_at(initial, row, column * LANES).data), sum = sums[row][column];
            sums[row][column] = t.type != ISOBIT_I8
                                    ? before + sum
                                    : dequantise(block, first_row + row, first_column + column * LANES, sum, before);
        }
    }
    EACH_SUM (t, row, column) vec_store(matrix_at(c, row, column * LANES).data, sums[row][column]);
}

// Tiles are up to four vectors wide, as registers allow. A lone row needs more to hide the latency of an fma.
INLINE int width_for(int rows, int64_t panels) {
    return (int)(rows == 1 && panels >= WIDEST_TILE ? WIDEST_TILE : imin(imin(TILE_SUMS / rows, 4), panels));
}

// Turns a tile's shape into constants.
INLINE void multiply_shaped_tile(const gemm_block *block, tile t, const tile_place *at) {
    UNROLL
    for (int rows = 1; rows <= TILE_ROWS; rows++) {
        UNROLL
        for (int width = 1; width <= WIDEST_TILE; width++)
            if (width == width_for(rows, width) && rows == t.rows && width == t.width)
                multiply_tile(block, (tile){t.type, rows, width}, at);
    }
}

// Each file that includes this one defines this as multiply_shaped_tile for its types. Kept out of line, the tiles have
// all the registers to themselves.
static NOINLINE void multiply_any_tile(const gemm_block *block, int rows, int width, const tile_place *at);

// Sets at->panel to the start of the next column of tiles, and returns its width.
INLINE int next_column(const gemm_block *block, int64_t panels_left, int widest, tile_place *at) {
    const int width = panels_left >= widest ? widest : (int)imin(panels_left, 4);
    at->panel = block->reversed ? panels_left - width : block->b.panels - panels_left;
    return width;
}

static void prefetch_c(const gemm_block *block, int64_t row, int64_t panel, int rows, int width) {
    for (int64_t end = row + rows; row < end; row++) {
        const uintptr_t first = (uintptr_t)block->c.data + (row * block->c.stride + panel * LANES) * sizeof(float);
        for (int offset = 0; offset < width * VEC_BYTES; offset += 64) PREFETCH_FOR_WRITE(first + offset);
    }
}

// The first tile of a column would wait for each load of B, so the tiles of the column before prefetch it between them.
static NOINLINE void multiply_columns(const gemm_block *block) {
    // Rows are split evenly: 6 + 5 + 5 keeps the multipliers busier than 6 + 6 + 4.
    const int tiles = (int)div_up(block->m, TILE_ROWS), tall = (int)((unsigned)(block->m - 1) / tiles + 1);
    const int tall_tiles = (int)block->m - (tall - 1) * tiles;
    const int widest = width_for(tall, WIDEST_TILE), heading = block->reversed ? -widest : widest;
    const int64_t iterations = iterations_of(block, block->b.type);
    const int64_t used_bytes = iterations * iteration_bytes(block->b.type); // Of a panel, if K is only a block.
    const int64_t bytes_a_tile = widest * used_bytes / tiles;
    tile_place at = {.prefetch_step = widest * iteration_bytes(block->b.type) / tiles};
    for (int64_t left = block->b.panels, width = 0; left > 0; left -= width) {
        width = next_column(block, left, widest, &at);
        at.row = 0;
        uintptr_t next_panel = (uintptr_t)block->b.data + (at.panel + heading) * block->b.panel_bytes;
        for (int64_t index = 0, offset = 0; index < tiles; index++, offset += bytes_a_tile) {
            for (; offset > used_bytes; offset -= used_bytes) next_panel += block->b.panel_bytes;
            at.prefetched = next_panel + offset;
            const int height = index < tall_tiles ? tall : tall - 1;
            const bool last = index == tiles - 1;
            if (block->b.k >= 128)
                prefetch_c(block, last ? 0 : at.row + height, at.panel + (last ? heading : 0), tall, widest);
            multiply_any_tile(block, height, (int)width, &at);
            at.row += height;
        }
    }
}

static void multiply(const gemm_block *block) {
    ASSERT(block->m >= 1 && block->m <= INT32_MAX && (uintptr_t)block->a.data % sizeof(float) == 0);
    ASSERT(block->b.panel_bytes >= iterations_of(block, block->b.type) * iteration_bytes(block->b.type));
    ASSERT(!block->segments.count || block->segments.count * block->segments.length == block->b.k);
    ASSERT(!block->chains_from_zero || block->b.type == ISOBIT_F32);
    if (block->m > TILE_ROWS) {
        multiply_columns(block);
        return;
    }
    // With one tile to a column, B is read just once, and there is nothing to prefetch it for.
    const int widest = block->m == 1 ? WIDEST_TILE : width_for((int)block->m, WIDEST_TILE);
    tile_place at = {.prefetched = (uintptr_t)block};
    for (int64_t left = block->b.panels, width = 0; left > 0; left -= width) {
        width = next_column(block, left, widest, &at);
        multiply_any_tile(block, (int)block->m, (int)width, &at);
    }
}
