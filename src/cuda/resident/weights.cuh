// A warp's share of the recurrent weights: one tile, over one part of the depth.
//
// A sum does not care in what order the depth comes, so a lane simply takes a chunk of each row that it needs. Its two
// rows are neighbouring units', whose sums are then side by side.
#pragma once

#include "cuda/resident/form.cuh"

// A lane's weights for a bundle. Each half of a slice is one product's.
template <class F> struct bundle_weights {
    static constexpr int products = 2 * F::slices * F::sums;
    raw_chunk of[products];
};

template <class F> struct share {
    int bundles;    // None if the warp is idle.
    int first_byte; // Of a row of operands.
    int sums;       // Where the lane's sums of the first file go.
    bundle_weights<F> held[HELD_BUNDLES];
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
INLINE bundle_weights<F> load_bundle(const resident_job *job, const seat *own, const share<F> *s, int unit,
                                     int bundle) {
    bundle_weights<F> weights;
    EACH_FROM (slice, 0, F::slices)
        EACH_FROM (sum, 0, F::sums) {
            const int byte = s->first_byte + (bundle * F::slices + slice) * SLICE_BYTES;
            raw_chunk rows[2] = {};
            if (bundle < s->bundles && byte < F::operands * job->width * F::size)
                load_rows<F>(job, in_direction(&job->weights, own), unit, sum, byte, rows);
            EACH_FROM (i, 0, 8) {
                const uint32_t word = rows[i % 2].word[i / 2];
                weights.of[(2 * slice + i / 4) * F::sums + sum].word[i % 4] =
                    F::size == 4 && F::rounded ? round_to_tf32(word) : word;
            }
        }
    return weights;
}

// The lane's first chunk of a bundle that it does not hold. The others follow, a warp apart.
template <class F> INLINE raw_chunk *spare_weights(const resident_job *job, const seat *own, int bundle) {
    const int spare = bundle - HELD_BUNDLES, streamed = spare - job->plan.spare_bundles;
    const int bundle_bytes = bundle_weights<F>::products * WARP * CHUNK_BYTES,
              warps = job->plan.parts << job->plan.tile_bits;
    const int within = own->thread / WARP * bundle_bytes + own->thread % WARP * CHUNK_BYTES;
    if (!F::grid || streamed < 0) return (raw_chunk *)(own->shared + spare * warps * bundle_bytes + within);
    return (raw_chunk *)(job->streamed + (streamed * block_count() + block_index()) * warps * bundle_bytes + within);
}

template <class F> INLINE void load_share(const resident_job *job, const seat *own, share<F> *s) {
    const resident_plan *plan = &job->plan;
    const int warp = own->thread / WARP, lane = own->thread % WARP, part = warp >> plan->tile_bits;
    const int pair = (warp & ((1 << plan->tile_bits) - 1)) * TILE_UNITS / 2 + lane / SLICE_CHUNKS,
              unit = own->first_unit + 2 * pair;
    s->bundles = __shfl_sync(~0U, part < plan->parts && unit < job->width ? plan->bundles : 0,
                             0); // Shows the compiler that lanes agree.
    s->first_byte = settled_word(part * plan->bundles * F::slices * SLICE_BYTES + lane % SLICE_CHUNKS * CHUNK_BYTES);
    s->sums = settled_word(sums_offset(plan, lane % SLICE_CHUNKS * 2, pair) + part * PART_BYTES(F::sums));
    EACH_FROM (bundle, 0, HELD_BUNDLES) s->held[bundle] = load_bundle(job, own, s, unit, bundle);
    for (int bundle = HELD_BUNDLES; bundle < s->bundles; bundle++) {
        const bundle_weights<F> weights = load_bundle(job, own, s, unit, bundle);
        EACH_FROM (index, 0, weights.products) spare_weights<F>(job, own, bundle)[index * WARP] = weights.of[index];
    }
}
