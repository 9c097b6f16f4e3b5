// How a block of dense_tiles.h moves its tile, and shares out the work on it.
#pragma once

#include "cuda/affine.cuh"
#include "cuda/dense_tiles.h"
#include "cuda/instructions.cuh"
#include "cuda/spaced_quad.cuh"
#include "cuda/thread_group.cuh"

template <isobit_type type> struct dense_tile {
    uint32_t first_group, groups, lines;
    uint32_t line_bytes;
    int64_t offset; // In bytes, from the start of a tensor.

    // In shared memory. x and dy start as far into a chunk as x does in global memory.
    char *x, *dy;
    group_state *states;
    sum_pair *totals;     // Of each sum block.
    affine_pair *affines; // Of each line.

    __device__ uint32_t offset_of(uint32_t line, uint32_t position) const {
        return line * line_bytes + position * size_of(type);
    }
};

template <isobit_type type> INLINE dense_tile<type> find_tile(const dense_tiles_job *tiles) {
    char *shared = (char *)shared_chunks;
    dense_tile<type> tile;
    tile.first_group = block_index() * tiles->tile_groups;
    tile.groups = min(tiles->groups - tile.first_group, tiles->tile_groups);
    tile.lines = tile.groups * tiles->tree.lines;
    tile.line_bytes = (uint32_t)tiles->norm.length * size_of(type);
    tile.offset = (int64_t)tile.first_group * (tiles->tree.lines * tile.line_bytes);
    tile.x = shared + misalignment(tiles->norm.x.data + tile.offset);
    tile.dy = tile.x + tiles->dy_offset;
    tile.states = (group_state *)(shared + tiles->states_offset);
    tile.totals = (sum_pair *)(shared + tiles->totals_offset);
    tile.affines = (affine_pair *)(shared + tiles->affines_offset);
    return tile;
}

template <isobit_type type>
INLINE sample_line line_in_tensor(const dense_tiles_job *tiles, const dense_tile<type> *tile, uint32_t line) {
    return locate_line(tile->first_group * tiles->tree.lines + line, &tiles->sample_lines);
}

// Moving.

// Whole chunks go as such, unless the two sides are misaligned differently. The rest goes an element at a time.
template <isobit_type type, class CopyChunk>
INLINE void copy_tile(const dense_tile<type> *tile, char *to, const char *from, CopyChunk copy_chunk) {
    const uint32_t bytes = tile->lines * tile->line_bytes, size = size_of(type);
    const uint32_t head = misalignment(to) == misalignment(from) ? min(-misalignment(to) % CHUNK_BYTES, bytes) : bytes;
    const uint32_t body = (bytes - head) / CHUNK_BYTES * CHUNK_BYTES;
    NO_UNROLL
    for (uint32_t at = head + threadIdx.x * CHUNK_BYTES; at < head + body; at += blockDim.x * CHUNK_BYTES)
        copy_chunk(to + at, from + at);
    NO_UNROLL
    for (uint32_t end = threadIdx.x * size; end < bytes - body; end += blockDim.x * size) {
        const uint32_t at = end < head ? end : end + body;
        store_bits(to + at, size, load_bits(from + at, size));
    }
}

template <isobit_type type>
INLINE void prefetch_tile(const dense_tiles_job *tiles, const dense_tile<type> *tile, const operand *o) {
    const uint32_t each = PREFETCHED_CHUNKS * CHUNK_BYTES;
    if (block_index() >= tiles->early_blocks) return;
    NO_UNROLL
    for (uint32_t at = threadIdx.x * each; at < tile->lines * tile->line_bytes; at += blockDim.x * each)
        prefetch_line(o->data + tile->offset + at);
}

template <isobit_type type> INLINE void start_to_load(const dense_tile<type> *tile, const operand *o, char *to) {
    copy_tile(tile, to, opaque_address(o->data + tile->offset),
              [](char *to, const char *from) { cp_async<CHUNK_BYTES>(to, from); });
}

template <isobit_type type> INLINE void store_tile(const dense_tile<type> *tile, const char *from, const operand *o) {
    block_barrier();
    copy_tile(tile, opaque_address(o->data + tile->offset), from,
              [](char *to, const char *from) { store_vector(to, *(const raw_chunk *)from); });
}

template <isobit_type type> INLINE void load_affines(const dense_tiles_job *tiles, const dense_tile<type> *tile) {
    NO_UNROLL
    for (uint32_t line = threadIdx.x; line < tile->lines; line += blockDim.x)
        tile->affines[line] = affine_of_channel(&tiles->norm, line_in_tensor(tiles, tile, line).channel);
}

// Summing.

// What a thread has of a sum block: every `threads`th of the `left` elements from `offset` on.
typedef struct sum_block_part {
    bool owner; // Of the block's total.
    uint32_t block, line, offset;
    int left;
} sum_block_part;

// So many threads take each sum block. Shuffles need the whole warp, so its threads that have none repeat the last.
template <isobit_type type, class Visit>
INLINE void visit_sum_blocks(const dense_tiles_job *tiles, const dense_tile<type> *tile, int threads, Visit visit) {
    const uint32_t count = tile->lines * tiles->tree.line_blocks, lane = threadIdx.x & (threads - 1);
    const int bits = floor_log2(threads);
    NO_UNROLL
    for (uint32_t wanted = threadIdx.x >> bits; wanted - (threadIdx.x % WARP >> bits) < count;
         wanted += blockDim.x >> bits) {
        const uint32_t block = min(wanted, count - 1);
        const uint32_t line = threads < SUM_LANES ? block : divided(block, tiles->line_blocks);
        const uint32_t index = threads < SUM_LANES ? 0 : block - line * tiles->tree.line_blocks;
        const int length = min((int)tiles->norm.length - (int)index * SUM_BLOCK, (int)SUM_BLOCK);
        visit(sum_block_part{wanted < count && lane == 0, block, line, tile->offset_of(line, index * SUM_BLOCK + lane),
                             length - (int)lane});
    }
}

template <isobit_type type>
INLINE sum_pair *totals_of_group(const dense_tiles_job *tiles, const dense_tile<type> *tile, uint32_t group) {
    return tile->totals + group * tiles->tree.lines * tiles->tree.line_blocks;
}

template <isobit_type type>
INLINE sum_pair sum_tree(const dense_tiles_job *tiles, const dense_tile<type> *tile, uint32_t group) {
    return sum_tree_in_warp(tiles->tree, 1 << tiles->tree_bits, totals_of_group(tiles, tile, group));
}

// Applying.

// A thread takes the elements from some position on, in every `down`th line. `for_column` is called once for the
// position, and returns what is called for each line.
template <isobit_type type, class Column>
INLINE void visit_columns(const dense_tiles_job *tiles, const dense_tile<type> *tile, Column for_column) {
    const uint32_t across = tiles->across.value;
    NO_UNROLL
    for (uint32_t item = threadIdx.x; item < across * tiles->down; item += blockDim.x) {
        const uint32_t first_line = divided(item, tiles->across), position = item - first_line * across;
        const uint32_t count = divided((uint32_t)tiles->norm.length - position + across - 1, tiles->across);
        const auto visit = for_column(spaced_quad{(int)across, (int)count}, position);
        NO_UNROLL
        for (uint32_t line = first_line; line < tile->lines; line += tiles->down)
            visit(line, tile->offset_of(line, position));
    }
}
