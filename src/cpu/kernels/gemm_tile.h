// The matrix product's one micro-kernel, and the loops around it, for any type of weights.
#pragma once

#include "cpu/kernels/gemm.h"
#include "cpu/kernels/strip.h"

#ifndef DOT_INPUT_OFFSET
#define DOT_INPUT_OFFSET 0
#endif

enum {
    WIDEST_TILE = 8,             // Enough chains for one row to hide the latency of an fma.
    BLOCK_ROWS = 16 * TILE_ROWS, // These stay in the second-level cache while all the weights go by.
};

typedef struct tile {
    isobit_type type;
    int rows, width; // The width is in vectors.
} tile;

#define EACH_SUM(t, row, column)                        \
    UNROLL                                              \
    for (int64_t row = 0; row < (t).rows; row++) UNROLL \
    for (int64_t column = 0; column < (t).width; column++)

// Smaller tiles are busy enough loading.
INLINE bool fetches(tile t) { return t.rows >= 4 && 2 * t.rows * t.width > TILE_SUMS; }

INLINE int64_t depth_of(const product *job, isobit_type type) {
    return type == ISOBIT_I8 ? div_up(job->weights.depth, DOT_DEPTH) : job->weights.depth;
}

// The bytes of a panel that one step of the chain takes.
INLINE int64_t step_bytes(isobit_type type) {
    return type == ISOBIT_I8 ? (int64_t)LANES * DOT_DEPTH : LANES * size_of(type);
}

INLINE vec load_weights(isobit_type type, const char *panel) {
    panel = ASSUME_ALIGNED(panel, sizeof(float)); // RVV loads by elements only if they are aligned.
    if (type == ISOBIT_I8) return as_vec(dot_load(panel));
    return type == ISOBIT_F32 ? vec_load(panel) : widen(type, half_load(panel));
}

INLINE vec load_input(isobit_type type, const float *input) {
    if (type != ISOBIT_I8) return vec_splat(*input);
    uint32_t bits;
    memcpy(&bits, input, sizeof bits);
    return as_vec(bits_splat(bits));
}

INLINE vec accumulate(isobit_type type, vec weights, vec input, vec sum) {
    return type == ISOBIT_I8 ? as_vec(vec_dot(as_bits(weights), as_bits(input), as_bits(sum)))
                             : vec_fma(weights, input, sum);
}

// The shorter side of the tile is held in registers, and the longer goes by one at a time.
INLINE void add_step(const product *job, tile t, const float *inputs, const char *panels,
                     vec sums[TILE_ROWS][WIDEST_TILE]) {
    const bool hold_weights = t.width <= t.rows;
    const int held = hold_weights ? t.width : t.rows, passing = hold_weights ? t.rows : t.width;
    UNROLL
    for (int outer = 0; outer < passing; outer++) {
        UNROLL
        for (int inner = 0; inner < held; inner++) {
            const int row = hold_weights ? outer : inner, column = hold_weights ? inner : outer;
            const vec weights = load_weights(t.type, panels + column * job->weights.panel_bytes);
            sums[row][column] =
                accumulate(t.type, weights, load_input(t.type, inputs + row * job->inputs.stride), sums[row][column]);
        }
    }
}

INLINE vec dequantise_tile_sum(const product *job, int64_t row, int64_t column, vec integers, vec before) {
    const vec_bits totals = as_bits(vec_load(job->weights.totals + column));
    const vec_bits exact = as_bits(integers) + totals * (uint32_t)(job->whole_offset - DOT_INPUT_OFFSET);
    const vec total = vec_fma(vec_from_signed(totals), vec_splat(job->offset_rest), vec_from_signed(exact));
    return vec_fma(total, vec_load(job->weights.steps + column) * job->steps[row], before);
}

// Where a tile lies, and which weights it fetches meanwhile for the tiles to come.
typedef struct tile_place {
    int64_t row, panel;
    uintptr_t fetched, fetch_step; // The step is in bytes for each input.
} tile_place;

INLINE float_matrix part_at(float_matrix m, const tile_place *at) { return matrix_at(m, at->row, at->panel * LANES); }

INLINE void multiply_tile(const product *job, tile t, const tile_place *at) {
    const float *inputs = matrix_at(job->inputs, at->row, 0).data;
    const char *panels = job->weights.data + at->panel * job->weights.panel_bytes;
    const bool from_zero = t.type == ISOBIT_I8 || (t.type == ISOBIT_F32 && job->separately);
    vec sums[TILE_ROWS][WIDEST_TILE];
    EACH_SUM (t, row, column)
        sums[row][column] =
            from_zero ? vec_splat(0.0f) : vec_load(matrix_at(part_at(job->start, at), row, column * LANES).data);

    uintptr_t fetched = at->fetched;
    for (const char *end = panels + depth_of(job, t.type) * step_bytes(t.type); panels < end;) {
        if (fetches(t)) PREFETCH_TO_L2(fetched);
        if (fetches(t) && t.width * step_bytes(t.type) > 128) PREFETCH_TO_L2(fetched + 64);
        add_step(job, t, inputs, panels, sums);
        inputs++;
        panels += step_bytes(t.type);
        fetched += at->fetch_step;
        OPAQUE(inputs);
        OPAQUE(panels);
    }

    // Finding these afresh leaves the registers to the loop.
    OPAQUE(job);
    OPAQUE(at);
    const int64_t first_row = at->row, first_column = at->panel * LANES;
    const float_matrix start = part_at(job->start, at), out = part_at(job->sums, at);
    if (from_zero) {
        EACH_SUM (t, row, column) {
            const vec before = vec_load(matrix_at(start, row, column * LANES).data), sum = sums[row][column];
            sums[row][column] = t.type != ISOBIT_I8 ? before + sum
                                                    : dequantise_tile_sum(job, first_row + row,
                                                                          first_column + column * LANES, sum, before);
        }
    }
    EACH_SUM (t, row, column) vec_store(matrix_at(out, row, column * LANES).data, sums[row][column]);
}

// Tiles are up to four vectors wide, as registers allow. A lone row needs more to hide the latency of an fma.
INLINE int width_for(int rows, int64_t panels) {
    return (int)(rows == 1 && panels >= WIDEST_TILE ? WIDEST_TILE : imin(imin(TILE_SUMS / rows, 4), panels));
}

// Turns a tile's shape into constants.
INLINE void multiply_shaped(const product *job, tile t, const tile_place *at) {
    UNROLL
    for (int rows = 1; rows <= TILE_ROWS; rows++) {
        UNROLL
        for (int width = 1; width <= WIDEST_TILE; width++)
            if (width == width_for(rows, width) && rows == t.rows && width == t.width)
                multiply_tile(job, (tile){t.type, rows, width}, at);
    }
}

// Each file that has a product defines this as multiply_shaped for its types. Kept out of line, the tiles have all the
// registers to themselves.
static NOINLINE void multiply_any(const product *job, int rows, int width, const tile_place *at);

static void fetch_sums(const product *job, int64_t row, int64_t panel, int rows, int width) {
    for (int64_t end = row + rows; row < end; row++) {
        const uintptr_t first = (uintptr_t)job->sums.data + (row * job->sums.stride + panel * LANES) * sizeof(float);
        for (int offset = 0; offset < width * VEC_BYTES; offset += 64) PREFETCH_FOR_WRITE(first + offset);
    }
}

// The first tile of a column would wait for each of its weights, so the tiles of the column before fetch them.
static void multiply_block(const product *job, range rows) {
    // Rows are dealt out evenly: 6 + 5 + 5 keeps the multipliers busier than 6 + 6 + 4.
    const int tiles = (int)div_up(rows.count, TILE_ROWS), tall = (int)((unsigned)(rows.count - 1) / tiles + 1);
    const int tall_tiles = (int)rows.count - (tall - 1) * tiles;
    const int widest = width_for(tall, WIDEST_TILE);
    const int64_t tile_bytes = tiles > 1 ? widest * job->weights.panel_bytes / tiles : 0;
    const int heading = job->backwards ? -widest : widest;
    const bool large = tiles > 1 && job->weights.depth >= 128;
    tile_place at = {.fetch_step = tiles > 1 ? tile_bytes / imax(depth_of(job, job->weights.type), 1) : 0};
    for (int64_t left = job->weights.panels, width = 0; left > 0; left -= width) {
        width = left >= widest ? widest : imin(left, 4);
        at.panel = job->backwards ? left - width : job->weights.panels - left;
        at.row = rows.first;
        at.fetched = (uintptr_t)job->weights.data + (at.panel + heading) * job->weights.panel_bytes;
        for (int index = 0; index < tiles; index++) {
            const int height = index < tall_tiles ? tall : tall - 1;
            const bool last = index == tiles - 1;
            if (large)
                fetch_sums(job, last ? rows.first : at.row + height, at.panel + (last ? heading : 0), tall, widest);
            multiply_any(job, height, (int)width, &at);
            at.row += height;
            at.fetched += tile_bytes;
        }
    }
}

static void multiply(const product *job) {
    const int64_t blocks = div_up(job->rows, BLOCK_ROWS);
    for (int64_t block = 0; block < blocks; block++)
        multiply_block(job, blocks == 1 ? (range){0, job->rows} : split_evenly(job->rows, blocks, block));
}
