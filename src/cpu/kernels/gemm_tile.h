// The GEMM's one micro-kernel, and the loops around it, for any type of B.
#pragma once

#include "cpu/kernels/gemm.h"
#include "cpu/kernels/typed.h"
#include "formulas/quantisation.h"

#ifndef DOT_INPUT_OFFSET
#define DOT_INPUT_OFFSET 0
#endif

// Enough chains for one row, or one column of vectors, to hide the latency of an fma.
enum { WIDEST_TILE = TILE_SUMS < 8 ? TILE_SUMS : 8, TALLEST_TILE = WIDEST_TILE };

// The part of C that a micro-kernel keeps in registers.
typedef struct tile {
    isobit_type type;
    int rows, width; // The width is in vectors.
} tile;

// Where a tile lies, and which part of B it prefetches meanwhile for the tiles to come.
typedef struct tile_place {
    int64_t row, panel;
    int64_t end_row;                     // Tiles of the same shape follow until there.
    int last_bytes;                      // Of a row's last vector in C.
    uintptr_t prefetched, prefetch_step; // The step is in bytes for each iteration.
} tile_place;

#define EACH_ROW(t, row) \
    UNROLL               \
    for (int64_t row = 0; row < (t).rows; row++)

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
    panel = LANES > 1 || type == ISOBIT_F32 ? ASSUME_ALIGNED(panel, sizeof(float))
                                            : panel; // RVV loads by elements only if they are aligned.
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
INLINE void add_outer_product(tile t, const float *const a[TALLEST_TILE], int64_t k, const char *b, int64_t panel_bytes,
                              vec sums[TALLEST_TILE][WIDEST_TILE]) {
#ifdef SCALAR_OPERANDS
    vec inputs[TALLEST_TILE];
    EACH_ROW (t, row) inputs[row] = broadcast_a(t.type, a[row] + k);
    SCHEDULING_BARRIER(); // Such cores run in order, and would otherwise wait for each load.
    UNROLL
    for (int64_t column = 0; column < t.width; column++) {
        const vec weights = load_b(t.type, b + column * panel_bytes);
        EACH_ROW (t, row) sums[row][column] = accumulate(t.type, weights, inputs[row], sums[row][column]);
    }
#else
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
#endif
}

INLINE float_matrix tile_of(float_matrix m, const tile_place *at) { return matrix_at(m, at->row, at->panel * LANES); }

INLINE void load_tile(float_matrix from, tile t, int last_bytes, vec sums[TALLEST_TILE][WIDEST_TILE]) {
    const int64_t last = t.width - 1;
    EACH_SUM (t, row, column)
        if (column < last) sums[row][column] = vec_load(matrix_at(from, row, column * LANES).data);
    if (LANES == 1 || LIKELY(last_bytes == VEC_BYTES)) {
        EACH_ROW (t, row) sums[row][last] = vec_load(matrix_at(from, row, last * LANES).data);
    } else {
        EACH_ROW (t, row) sums[row][last] = vec_load_bytes((char *)matrix_at(from, row, last * LANES).data, last_bytes);
    }
}

INLINE void store_tile(float_matrix to, tile t, int last_bytes, vec sums[TALLEST_TILE][WIDEST_TILE]) {
    const int64_t last = t.width - 1;
    EACH_SUM (t, row, column)
        if (column < last) vec_store(matrix_at(to, row, column * LANES).data, sums[row][column]);
    if (LANES == 1 || LIKELY(last_bytes == VEC_BYTES)) {
        EACH_ROW (t, row) vec_store(matrix_at(to, row, last * LANES).data, sums[row][last]);
    } else {
        EACH_ROW (t, row) vec_store_bytes((char *)matrix_at(to, row, last * LANES).data, sums[row][last], last_bytes);
    }
}

// The integers that are multiplied are u8 − 128 + DOT_INPUT_OFFSET, where u8 − whole_shift is wanted.
INLINE void start_integer_tile(const gemm_block *block, tile t, const tile_place *at,
                               vec sums[TALLEST_TILE][WIDEST_TILE]) {
    const uint32_t excess = (uint32_t)(128 - DOT_INPUT_OFFSET - block->whole_shift);
    EACH_SUM (t, row, column)
        sums[row][column] = as_vec(as_bits(vec_load(block->b.column_sums + (at->panel + column) * LANES)) * excess);
}

// Adds `initial` to sums that did not start from it.
INLINE void finish_tile(const gemm_block *block, tile t, const tile_place *at, vec sums[TALLEST_TILE][WIDEST_TILE]) {
    const float_matrix initial = tile_of(block->initial, at);
    UNROLL
    for (int64_t column = 0; column < t.width; column++) {
        const int64_t first = (at->panel + column) * LANES;
        EACH_ROW (t, row) {
            const char *from = (const char *)matrix_at(initial, row, column * LANES).data;
            const vec before = column < t.width - 1 ? vec_load(from) : vec_load_bytes(from, at->last_bytes);
            vec *sum = &sums[row][column];
            *sum = t.type != ISOBIT_I8
                       ? before + *sum
                       : add_dequantised(
                             before, as_bits(*sum), vec_from_signed(as_bits(vec_load(block->b.column_sums + first))),
                             block->shift_rest, vec_load(block->b.scales + first), block->a_scales[at->row + row]);
        }
    }
}

INLINE void multiply_tile(const gemm_block *block, tile t, tile_place *at) {
    const bool from_zero = t.type == ISOBIT_I8 || (t.type == ISOBIT_F32 && block->adds_initial_last);
    vec sums[TALLEST_TILE][WIDEST_TILE];
    EACH_SUM (t, row, column) sums[row][column] = vec_splat(0.0f);
    if (t.type == ISOBIT_I8) start_integer_tile(block, t, at, sums);
    if (!from_zero) load_tile(tile_of(block->initial, at), t, at->last_bytes, sums);

    // Counting k up to zero, from the ends of the rows, saves the loop a comparison.
    const bool segmented = t.type != ISOBIT_I8 && block->segments.count;
    const int64_t iterations = segmented ? block->segments.length : iterations_of(block, t.type);
    const float *a[TALLEST_TILE];
    UNROLL
    for (int64_t row = 0; row < t.rows; row++) {
        const int64_t index = at->row + row;
        a[row] = block->a.data + (block->a_offsets ? block->a_offsets[index] : index * block->a.stride) + iterations;
    }
    const char *b = block->b.data + at->panel * block->b.panel_bytes;
    const int64_t panel_bytes = block->b.panel_bytes;
    const uintptr_t prefetch_step = at->prefetch_step;
    uintptr_t prefetched = at->prefetched;
    for (int64_t segment = 1;; segment++) {
        for (int64_t k = -iterations; k != 0; k++) {
            OPAQUE(k);
            OPAQUE(b);
            if (prefetches(t)) PREFETCH_TO_L2(prefetched);
            if (prefetches(t) && t.width * iteration_bytes(t.type) > 128) PREFETCH_TO_L2(prefetched + 64);
            add_outer_product(t, a, k, b, panel_bytes, sums);
            b += iteration_bytes(t.type);
            prefetched += prefetch_step;
        }
        if (t.type == ISOBIT_I8 || segment >= block->segments.count) break;
        UNROLL
        for (int row = 0; row < t.rows; row++)
            a[row] += block->segments.offsets[segment] - block->segments.offsets[segment - 1];
    }

    // Reading these afresh leaves the registers to the loop.
    OPAQUE(block);
    OPAQUE(at);
    if (from_zero && !(t.type == ISOBIT_I8 && block->integer_result)) finish_tile(block, t, at, sums);
    store_tile(tile_of(block->c, at), t, at->last_bytes, sums);
    at->prefetched = prefetched;
}

// Tiles are up to four vectors wide, as registers allow. A lone row needs more to hide the latency of an fma.
INLINE int width_for(int rows, int64_t panels) {
    return (int)(rows == 1 && panels >= WIDEST_TILE ? WIDEST_TILE : imin(imin(TILE_SUMS / rows, 4), panels));
}

// Taller tiles are narrower, and load more for each fma. They pay where they save a pass over B, or where N is narrow.
INLINE int rows_for(int64_t m, int64_t panels) {
    return TILE_SUMS >= 3 * TALLEST_TILE ? (m <= TALLEST_TILE || panels <= 3 ? TALLEST_TILE : TILE_ROWS)
           : panels == 1                 ? TALLEST_TILE
                                         : TILE_ROWS;
}

// Turns a tile's shape into constants.
INLINE void multiply_shaped_tiles(const gemm_block *block, tile t, tile_place *at) {
    UNROLL
    for (int rows = 1; rows <= TALLEST_TILE; rows++) {
        if (rows != t.rows) continue;
        UNROLL
        for (int width = 1; width <= WIDEST_TILE; width++) {
            const bool exists = width == width_for(rows, width) && rows <= rows_for(rows, width);
            if (!exists || width != t.width) continue;
            do multiply_tile(block, (tile){t.type, rows, width}, at);
            while ((at->row += rows) < at->end_row);
        }
    }
}

// Each file that includes this one defines this as multiply_shaped_tiles for its types. Kept out of line, the tiles
// have all the registers to themselves.
static NOINLINE void multiply_tiles(const gemm_block *block, int rows, int width, tile_place *at);

// Sets at->panel to the start of the next column of tiles, and returns its width.
INLINE int next_column(const gemm_block *block, int64_t panels_left, int widest, tile_place *at) {
    const int width = panels_left >= widest ? widest : (int)imin(panels_left, 4);
    at->panel = block->reversed ? panels_left - width : block->b.panels - panels_left;
    at->last_bytes = VEC_BYTES - (at->panel + width == block->b.panels ? 4 * block->missing_lanes : 0);
    at->row = 0;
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
    enum { LONG_K = 128 }; // Shorter tiles are not worth a call each.
    // Rows are split evenly: 6 + 5 + 5 keeps the multipliers busier than 6 + 6 + 4.
    const int tiles = (int)((unsigned)(block->m - 1) / rows_for(block->m, block->b.panels) + 1),
              tall = (int)((unsigned)(block->m - 1) / tiles + 1);
    const int tall_tiles = (int)block->m - (tall - 1) * tiles;
    const int widest = width_for(tall, WIDEST_TILE), heading = block->reversed ? -widest : widest;
    const int64_t iterations = iterations_of(block, block->b.type);
    const int64_t used_bytes = iterations * iteration_bytes(block->b.type); // Of a panel, if K is only a block.
    const int64_t bytes_per_tile = widest * used_bytes / tiles;
    tile_place at = {.prefetch_step = widest * iteration_bytes(block->b.type) / tiles};
    for (int64_t left = block->b.panels, width = 0; left > 0; left -= width) {
        width = next_column(block, left, widest, &at);
        uintptr_t next_panel = (uintptr_t)block->b.data + (at.panel + heading) * block->b.panel_bytes;
        if (block->b.k < LONG_K) {
            at.prefetched = next_panel;
            at.end_row = (int64_t)tall * tall_tiles;
            multiply_tiles(block, tall, (int)width, &at);
            at.end_row = block->m;
            if (at.row < at.end_row) multiply_tiles(block, tall - 1, (int)width, &at);
            continue;
        }
        for (int64_t index = 0, offset = 0; index < tiles; index++, offset += bytes_per_tile) {
            for (; offset > used_bytes; offset -= used_bytes) next_panel += block->b.panel_bytes;
            at.prefetched = next_panel + offset;
            const int height = index < tall_tiles ? tall : tall - 1;
            const bool last = index == tiles - 1;
            prefetch_c(block, last ? 0 : at.row + height, at.panel + (last ? heading : 0), tall, widest);
            multiply_tiles(block, height, (int)width, &at);
        }
    }
}

static void multiply(const gemm_block *block) {
    ASSERT(block->m >= 1 && block->m <= INT32_MAX && (uintptr_t)block->a.data % sizeof(float) == 0);
    ASSERT(block->b.panel_bytes >= iterations_of(block, block->b.type) * iteration_bytes(block->b.type));
    ASSERT(!block->segments.count || block->segments.count * block->segments.length == block->b.k);
    ASSERT(!block->adds_initial_last || block->b.type == ISOBIT_F32);
    if (block->m > rows_for(block->m, block->b.panels)) {
        multiply_columns(block);
        return;
    }
    // With one tile to a column, B is read just once, and there is nothing to prefetch it for.
    const int widest = block->m == 1 ? WIDEST_TILE : width_for((int)block->m, WIDEST_TILE);
    tile_place at = {0};
    for (int64_t left = block->b.panels, width = 0; left > 0; left -= width) {
        width = next_column(block, left, widest, &at);
        at.prefetched = (uintptr_t)block;
        multiply_tiles(block, (int)block->m, (int)width, &at);
    }
}
