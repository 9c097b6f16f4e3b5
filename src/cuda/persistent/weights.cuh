// A warp's recurrent weights: one M tile, over one part of K.
//
// The order of K does not matter so long as weights and operands agree, so a lane simply loads a chunk of each row that
// it needs. Its two rows belong to neighbouring units, whose sums are then adjacent.
#pragma once

#include "cuda/persistent/form.cuh"

// A lane's weights for a K block. Each half of a K fragment is the operand of one MMA.
template <class F> struct k_block_weights {
    static constexpr int mmas = 2 * F::fragments * F::sums;
    raw_chunk of[mmas];
};

template <class F> struct warp_weights {
    int k_blocks;   // None if the warp is idle.
    int first_byte; // Of a row of operands.
    int sums;       // Where the lane's sums of the first N tile go.
    k_block_weights<F> in_registers[REGISTER_K_BLOCKS];
};

// The packed matrix is [inputs, outputs]. Backward takes two of its rows, and forward two of its columns.
template <class F>
INLINE void load_rows(const persistent_job *job, const char *weights, int unit, int sum, int byte, raw_chunk rows[2]) {
    const int64_t pitch = job->weights.pitch;
    if (F::backward) {
        EACH_FROM (row, 0, 2) rows[row] = load_vector(weights + (unit + row) * pitch + byte);
        return;
    }
    const char *at = weights + byte / F::weight_size * pitch + (sum * job->width + unit) * F::weight_size;
    EACH_FROM (word, 0, 4) {
        if (F::quantises) {
            uint32_t both[QUAD];
            EACH_OF_FOUR (i) both[i] = *(const uint16_t *)(at + (QUAD * word + i) * pitch);
            const uint32_t low = both[0] | both[1] << 16, high = both[2] | both[3] << 16;
            rows[0].word[word] = __byte_perm(low, high, 0x6420), rows[1].word[word] = __byte_perm(low, high, 0x7531);
        } else if (F::size == 4) {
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
INLINE k_block_weights<F> load_k_block(const persistent_job *job, const block_state *own, const warp_weights<F> *s,
                                       int unit, int k_block) {
    k_block_weights<F> weights = {};
    if (k_block >= s->k_blocks) return weights;
    // Padding loads the row's last chunk, since loads behind branches would wait for each other.
    const int row_bytes = F::received * job->sender_width * F::weight_size;
    EACH_FROM (fragment, 0, F::fragments)
        EACH_FROM (sum, 0, F::sums) {
            const int byte = s->first_byte + (k_block * F::fragments + fragment) * FRAGMENT_BYTES;
            raw_chunk rows[2];
            load_rows<F>(job, in_direction(&job->weights, own), unit, sum, min(byte, row_bytes - CHUNK_BYTES), rows);
            EACH_FROM (i, 0, 8) {
                const uint32_t word = rows[i % 2].word[i / 2] & (byte < row_bytes ? ~0U : 0);
                weights.of[(2 * fragment + i / 4) * F::sums + sum].word[i % 4] =
                    F::type == ISOBIT_F32 ? round_to_tf32(word) : word;
            }
        }
    return weights;
}

// The lane's first chunk of a K block that is not in registers. The others follow, a warp apart.
template <class F> INLINE raw_chunk *spare_weights(const persistent_job *job, const block_state *own, int k_block) {
    const int spare = k_block - REGISTER_K_BLOCKS, streamed = spare - job->config.shared_k_blocks;
    const int k_block_bytes = k_block_weights<F>::mmas * WARP * CHUNK_BYTES,
              warps = job->config.parts << tile_bits(&job->config);
    const int within = own->thread / WARP * k_block_bytes + own->thread % WARP * CHUNK_BYTES;
    if (!F::grid || streamed < 0) return (raw_chunk *)(own->shared + spare * warps * k_block_bytes + within);
    return (raw_chunk *)(job->streamed + (streamed * block_count() + block_index()) * warps * k_block_bytes + within);
}

template <class F> INLINE void load_weights(const persistent_job *job, const block_state *own, warp_weights<F> *s) {
    const persistent_config *config = &job->config;
    const int warp = own->thread / WARP, lane = own->thread % WARP, part = warp >> tile_bits(config);
    const int pair = (warp & ((1 << tile_bits(config)) - 1)) * M_TILE / 2 + lane / FRAGMENT_CHUNKS,
              unit = own->first_unit + 2 * pair;
    s->k_blocks = __shfl_sync(~0U, part < config->parts && unit < job->width ? config->k_blocks : 0,
                              0); // Shows the compiler that lanes agree.
    s->first_byte =
        opaque_word(part * config->k_blocks * F::fragments * FRAGMENT_BYTES + lane % FRAGMENT_CHUNKS * CHUNK_BYTES);
    s->sums = opaque_word(sums_offset(config, lane % FRAGMENT_CHUNKS * 2, pair) + part * PART_BYTES(F::sums));
    EACH_FROM (k_block, 0, REGISTER_K_BLOCKS) s->in_registers[k_block] = load_k_block(job, own, s, unit, k_block);
    for (int k_block = REGISTER_K_BLOCKS; k_block < s->k_blocks; k_block++) {
        const k_block_weights<F> weights = load_k_block(job, own, s, unit, k_block);
        EACH_FROM (index, 0, weights.mmas) spare_weights<F>(job, own, k_block)[index * WARP] = weights.of[index];
    }
}
