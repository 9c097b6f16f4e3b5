// A warp's share of the recurrent product: one tile, over one part of the depth.
//
// A sum does not care in what order the depth comes, so a lane simply takes a chunk of each row that it needs. Its two
// rows of weights are neighbouring units', whose sums are then side by side.
#pragma once

#include "cuda/resident/exchange.cuh"

// A lane's part of a tile's weights for a slice, as tensor_product takes its halves.
typedef struct tile_slice {
    raw_chunk half[2];
} tile_slice;

template <class F> struct share {
    bool working;
    int unit, sums;         // The second is where its sums of the first file go.
    int first_byte, slices; // Of a row. The last part, and the last lanes of its last slice, may fall short.
    raw_chunk *spare;
    tile_slice held[F::held_slices][F::sums];
};

// The packed matrix is [units, gates · units]. Backward takes two of its rows, and forward two of its columns.
template <class F>
INLINE void load_rows(const resident_job *job, const char *weights, int unit, int sum, int byte, raw_chunk rows[2]) {
    const int64_t pitch = job->weights.pitch;
    if (F::backward) {
        EACH_FROM (row, 0, 2) rows[row] = load_packed(weights + (unit + row) * pitch + byte);
        return;
    }
    const char *at = weights + byte / F::size * pitch + (sum * job->width + unit) * F::size;
    EACH_FROM (word, 0, 4) {
        if (F::size == 4) {
            const uint2 both = *(const uint2 *)(at + word * pitch);
            rows[0].word[word] = both.x, rows[1].word[word] = both.y;
        } else {
            const uint32_t low = *(const uint32_t *)(at + 2 * word * pitch),
                           high = *(const uint32_t *)(at + (2 * word + 1) * pitch);
            rows[0].word[word] = __byte_perm(low, high, 0x5410), rows[1].word[word] = __byte_perm(low, high, 0x7632);
        }
    }
}

template <class F>
INLINE tile_slice load_tile_slice(const resident_job *job, const seat *own, const share<F> *s, int slice, int sum) {
    raw_chunk rows[2] = {};
    if (slice < s->slices)
        load_rows<F>(job, job->weights.data + own->direction * job->weights.direction_pitch, own->first_unit + s->unit,
                     sum, s->first_byte + slice * SLICE_BYTES, rows);
    tile_slice weights;
    EACH_FROM (i, 0, 8) {
        const uint32_t word = rows[i % 2].word[i / 2];
        weights.half[i / 4].word[i % 4] = F::size == 4 && F::rounded ? round_to_tf32(word) : word;
    }
    return weights;
}

template <class F> INLINE raw_chunk *spare_half(const share<F> *s, int slice, int sum, int half) {
    return s->spare + (((slice - F::held_slices) * F::sums + sum) * 2 + half) * WARP;
}

template <class F> INLINE void load_share(const resident_job *job, const seat *own, share<F> *s) {
    const resident_plan *plan = &job->plan;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, part = warp >> plan->tile_bits;
    s->unit = (warp & ((1 << plan->tile_bits) - 1)) * TILE_UNITS + lane / SLICE_CHUNKS * 2;
    s->sums = sums_offset(plan, lane % SLICE_CHUNKS * 2, s->unit / 2) + part * part_bytes(F::sums);
    s->working = part < plan->parts && own->first_unit + s->unit < job->width;
    s->first_byte = part * plan->slices * SLICE_BYTES + lane % SLICE_CHUNKS * CHUNK_BYTES;
    s->slices = min(plan->slices, (F::operands * job->width * F::size - s->first_byte + SLICE_BYTES - 1) / SLICE_BYTES);
    s->spare = (raw_chunk *)(own->shared + warp * plan->spare_slices * F::sums * TILE_SLICE_BYTES) + lane;
    if (!s->working) s->slices = 0;
    EACH_FROM (slice, 0, F::held_slices)
        EACH_FROM (sum, 0, F::sums) s->held[slice][sum] = load_tile_slice(job, own, s, slice, sum);
    for (int slice = F::held_slices; slice < plan->slices && s->working; slice++)
        EACH_FROM (sum, 0, F::sums) {
            const tile_slice weights = load_tile_slice(job, own, s, slice, sum);
            EACH_FROM (half, 0, 2) *spare_half(s, slice, sum, half) = weights.half[half];
        }
}

template <class F> INLINE void add_product(float sums[4], raw_chunk weights, uint32_t first, uint32_t second) {
    if (F::rounded) return tensor_product(F::type, sums, weights, first, second);
    const uint32_t high[2] = {round_to_tf32(first), round_to_tf32(second)};
    raw_chunk low;
    EACH_FROM (word, 0, 4) low.word[word] = beyond_tf32(weights.word[word]);
    tensor_product(F::type, sums, weights, as_bits(as_vec(first) - as_vec(high[0])),
                   as_bits(as_vec(second) - as_vec(high[1])));
    tensor_product(F::type, sums, low, high[0], high[1]);
    tensor_product(F::type, sums, weights, high[0], high[1]);
}

// Stores the sums of one file over the held slices, or adds to them those over the spare slices from `first_slice` on.
template <class F, bool spare>
INLINE void multiply_file(const resident_job *job, const seat *own, const share<F> *s, int first_slice,
                          const raw_chunk *operands, int first_sequence, int running) {
    enum { CHAINS = F::sums > 1 ? 1 : 4 }; // Each product waits for the one before it in its chain.
    float sums[F::sums][CHAINS][4] = {};
    EACH_FROM (slice, 0, F::held_slices) {
        if (first_slice + slice >= job->plan.slices) break;
        EACH_FROM (half, 0, 2)
            EACH_FROM (sum, 0, F::sums)
                add_product<F>(sums[sum][(2 * slice + half) % CHAINS],
                               spare ? *spare_half(s, first_slice + slice, sum, half) : s->held[slice][sum].half[half],
                               operands[slice].word[2 * half], operands[slice].word[2 * half + 1]);
    }
    char *to =
        own->shared + s->sums + first_sequence * ((job->plan.sums_pitch << pair_bits(&job->plan)) + SUMS_SHIFT / 2);
    EACH_FROM (column, 0, 2) {
        part_sums<F> *stored = (part_sums<F> *)(to + column * (job->plan.sums_pitch << pair_bits(&job->plan)));
        if (first_sequence + threadIdx.x % SLICE_CHUNKS * 2 + column >= running) break;
        part_sums<F> total = spare ? *stored : part_sums<F>{};
        EACH_FROM (sum, 0, F::sums)
            EACH_FROM (chain, 0, CHAINS)
                EACH_OF_TWO(i)
                total.of[sum].of[i] = (spare || chain ? total.of[sum].of[i] : -0.0f) + sums[sum][chain][column + 2 * i];
        *stored = total;
    }
}

// Global memory is far, so a grid's warps ask for as many files at a time as their registers take.
template <class F, bool spare>
INLINE void multiply_slices(const resident_job *job, const seat *own, const share<F> *s, int first_slice,
                            const char *rows, int running) {
    enum { FILES = F::grid ? F::sums : 1 };
    const int pitch = job->plan.inbox_pitch;
    NO_UNROLL
    for (int first = 0; first < running; first += FILES * FILE_SEQUENCES) {
        const int sequence = first + threadIdx.x % WARP / SLICE_CHUNKS;
        raw_chunk operands[FILES][F::held_slices];
        receive_operands<F>(rows + sequence * pitch + s->first_byte + first_slice * SLICE_BYTES, pitch,
                            running - sequence, s->slices - first_slice, operands);
        EACH_FROM (file, 0, FILES) {
            if (first + file * FILE_SEQUENCES >= running) break;
            multiply_file<F, spare>(job, own, s, first_slice, operands[file], first + file * FILE_SEQUENCES, running);
        }
    }
}

template <class F>
INLINE void multiply_share(const resident_job *job, const seat *own, const share<F> *s, const char *rows, int running) {
    if (!s->working) return;
    multiply_slices<F, false>(job, own, s, 0, rows, running);
    NO_UNROLL
    for (int slice = F::held_slices; slice < job->plan.slices; slice += F::held_slices)
        multiply_slices<F, true>(job, own, s, slice, rows, running);
}
