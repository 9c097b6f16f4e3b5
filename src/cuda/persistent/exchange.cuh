// The all-gather of a block group's operands: after each time step, every block needs a row of them for each sequence.
//
// A lone block simply stores them in its receive buffer. In a cluster, each block sends to every block's receive
// buffer. There are two buffers, used alternately. That is safe because no block can send to one again before all have
// sent to the other, and so have finished reading the first.
//
// Across a grid, the rows are in global memory, and there is no barrier. A chunk reads as SENTINEL until it is written,
// so one load both polls for the operands and fetches them. Successive rounds use successive slots of a ring. A block
// that sends round r has received round r − 1 from all blocks, which have therefore finished with r − 2, so it blanks
// its part of that slot. No block may poll the slot again until it is sure to see the blanks. Fences are slow, and come
// every fourth round: the writer's within three rounds, and the readers' four rounds after that. So the ring needs nine
// slots.
//
// With two roles, each has its own receive buffers or ring. The cell role sends a round after it has received the same
// one, so its fence may come a round later, and the ring needs a tenth slot.
#pragma once

#include "cuda/persistent/form.cuh"

enum { FENCE_PERIOD = 4 };
static_assert(RING_SLOTS >= 2 * FENCE_PERIOD + 2, "a slot would be read before its blanks are sure to be seen");

INLINE uint64_t *arrivals_of(const persistent_job *job, const block_state *own, uint32_t round) {
    return (uint64_t *)(own->shared + job->config.end) - 2 + round % 2;
}

template <class F> INLINE bool in_cluster(const persistent_job *job) {
    return !F::grid && (F::role != WHOLE_STEP || job->config.scope == CLUSTER);
}

template <class F> INLINE char *rows_of_round(const persistent_job *job, const block_state *own, uint32_t round) {
    const persistent_config *config = &job->config;
    if (!F::grid) return own->shared + config->receive_buffer + (round & in_cluster<F>(job)) * config->receive_bytes;
    return job->ring + mul_wide((own->group * job->directions + own->direction - job->first_group) * RING_SLOTS +
                                    round % RING_SLOTS,
                                config->receive_bytes);
}

// If MMAs read a ring, its rows are interleaved: the first K fragments of an N tile's eight rows are adjacent, then
// the second, and so on. A warp then loads whole cache lines, which the L2 cache serves much faster than halves.
template <class F> constexpr int interleaved_rows = F::mmas_read_ring ? N_TILE : 1;

template <class F> INLINE int row_offset(const persistent_job *job, uint32_t sequence) {
    const uint32_t within = sequence % interleaved_rows<F>;
    return (sequence - within) * job->config.receive_pitch + within * FRAGMENT_BYTES;
}

template <class F> INLINE int along_row(uint32_t byte) {
    return byte + byte / FRAGMENT_BYTES * FRAGMENT_BYTES * (interleaved_rows<F> - 1);
}

// Zeroes the rows' padding. ring.cu does the same for a grid.
template <class F> INLINE void clear_receive_buffers(const persistent_job *job, const block_state *own) {
    for (int at = job->config.receive_buffer + own->thread * CHUNK_BYTES; at < job->config.sums;
         at += THREADS * CHUNK_BYTES)
        *(raw_chunk *)(own->shared + at) = raw_chunk{};
    if (in_cluster<F>(job)) fence_gpu(); // Initialising the mbarriers orders no other stores.
    block_barrier();
}

template <class F> INLINE uint2 as_operands(unit_pair x) {
    const uint2 bits = {as_bits(x.of[0]), as_bits(x.of[1])};
    if (F::size == 2) return uint2{narrow_two(F::type, x.of[0], x.of[1]), 0};
    return F::exact ? bits : uint2{round_to_tf32(bits.x), round_to_tf32(bits.y)};
}

template <class F> INLINE void store_operands(char *to, unit_pair x) {
    if (F::size == 2) *(uint32_t *)to = as_operands<F>(x).x;
    if (F::size == 4) *(uint2 *)to = as_operands<F>(x);
}

// The lanes whose pairs make up a chunk. Each of them gets the whole of it, and they share the work of sending it.
template <class F> constexpr int chunk_lanes = CHUNK_BYTES / (2 * F::size);

template <class F> INLINE raw_chunk gather_chunk(unit_pair x) {
    const uint2 own = as_operands<F>(x);
    raw_chunk all;
    EACH_FROM (word, 0, 4)
        all.word[word] = __shfl_sync(~0U, F::size == 4 && word % 2 ? own.y : own.x, word * 2 / F::size, chunk_lanes<F>);
    return all;
}

template <class F>
INLINE void send_to_cluster(const persistent_job *job, const block_state *own, uint32_t round, int offset,
                            const raw_chunk *x) {
    const persistent_job *receiver = receiver_of<F>(job);
    const char *to = rows_of_round<F>(receiver, own, round) + offset;
    const int first = F::role == CELL_ROLE ? receiver->config.first_block : 0;
    NO_UNROLL
    for (int block = own->thread % chunk_lanes<F>; block < receiver->config.blocks; block += chunk_lanes<F>)
        EACH_FROM (i, 0, F::operands)
            send_chunk(to + i * job->width * F::size, first + block, arrivals_of(receiver, own, round), x[i]);
}

// One lane sends the chunk, and the next lane blanks the same chunk of an old slot.
template <class F>
INLINE void send_to_grid(const persistent_job *job, const block_state *own, uint32_t round, int row, int byte,
                         raw_chunk *x) {
    const int lane = own->thread % chunk_lanes<F>;
    char *to = rows_of_round<F>(receiver_of<F>(job), own, round + lane * (RING_SLOTS - 2)) + row;
    EACH_FROM (i, 0, F::operands) {
        x[i].word[0] = lane ? SENTINEL : min(x[i].word[0], SENTINEL - 1); // Turns SENTINEL into another NaN.
        if (lane < 2) store_relaxed_gpu(to + along_row<F>(byte + i * job->width * F::size), x[i]);
    }
}

// Whole warps call this, with neighbouring pairs in neighbouring lanes.
template <class F>
INLINE void send_operands(const persistent_job *job, const block_state *own, uint32_t round, bool wanted, int sequence,
                          int unit, const unit_pair *x) {
    const int row = row_offset<F>(receiver_of<F>(job), sequence), byte = unit * F::size;
    if (F::role == WHOLE_STEP && !F::grid && job->config.scope == ONE_BLOCK) {
        EACH_FROM (i, 0, F::operands)
            if (wanted)
                store_operands<F>(rows_of_round<F>(job, own, round) + row + byte + i * job->width * F::size, x[i]);
        return;
    }
    raw_chunk chunks[F::operands];
    EACH_FROM (i, 0, F::operands) chunks[i] = gather_chunk<F>(x[i]);
    if (wanted)
        F::grid ? send_to_grid<F>(job, own, round, row, byte & -CHUNK_BYTES, chunks)
                : send_to_cluster<F>(job, own, round, (row + byte) & -CHUNK_BYTES, chunks);
}

// These two come before and after a round's sends.
template <class F>
INLINE void expect_operands(const persistent_job *job, const block_state *own, uint32_t round, int running) {
    if (in_cluster<F>(job) && own->thread == THREADS - 1 && running)
        mbarrier_expect(arrivals_of(job, own, round), running * F::received * job->sender_width * F::size);
}

template <class F> INLINE void await_operands(const persistent_job *job, const block_state *own, uint32_t round) {
    if (in_cluster<F>(job)) mbarrier_wait(arrivals_of(job, own, round), round / 2);
    if (F::grid && round % FENCE_PERIOD == FENCE_PERIOD - 1) fence_gpu();
}

template <bool from_ring> INLINE raw_chunk load_operands(const char *at) {
    return from_ring ? load_relaxed_gpu(at) : *(const raw_chunk *)at;
}

// A lane's operands for a *window* of K, which is as many K blocks as a warp has weights for in registers.
template <class F> struct operand_window { raw_chunk of[REGISTER_K_BLOCKS][F::fragments]; };

// Beyond `k_blocks`, the operands stay as they were.
template <class F> INLINE void receive(const char *at, int k_blocks, operand_window<F> *x) {
    EACH_FROM (k_block, 0, REGISTER_K_BLOCKS)
        EACH_FROM (fragment, 0, F::fragments) {
            const char *chunk = at + along_row<F>((k_block * F::fragments + fragment) * FRAGMENT_BYTES);
            if (k_block == 0 || k_block < k_blocks) x->of[k_block][fragment] = load_operands<F::mmas_read_ring>(chunk);
        }
}

// Whether any lane of the warp loaded a chunk before it was written.
template <class F> INLINE bool has_blanks(const operand_window<F> *x) {
    uint32_t highest = 0;
    EACH_FROM (k_block, 0, REGISTER_K_BLOCKS)
        EACH_FROM (fragment, 0, F::fragments) highest = max(highest, x->of[k_block][fragment].word[0]);
    return F::mmas_read_ring && __any_sync(~0U, highest == SENTINEL);
}
