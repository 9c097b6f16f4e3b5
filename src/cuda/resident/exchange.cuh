// How a team's operands reach all of its blocks, as a row for each sequence.
//
// Within one block they are simply stored in its inbox. In a cluster, each block sends to every inbox. There are two,
// used by turns: nobody can send to one again before everyone has sent to the other, and so has finished with the
// first.
//
// Across a grid, the rows are in global memory, and there is no barrier. A chunk reads as BLANK until it is written, so
// that one trip to the cache brings the operands and the news of them. Rounds take the places of a ring by turns. A
// block that sends round r has had round r − 1 from everyone, who are therefore done with r − 2, and it blanks its part
// of that. Nobody must look there again until they are sure to see the blanks. Fences are slow, and come every fourth
// round: the writer's within three rounds, and the readers' four rounds after. That makes a ring of at least nine.
#pragma once

#include "cuda/resident/form.cuh"

enum { FENCE_PERIOD = 4 };
static_assert(RING_PLACES > 2 * FENCE_PERIOD, "a place would be read before its blanks are sure to be seen");

INLINE uint64_t *arrivals_of(const resident_job *job, const seat *own, uint32_t round) {
    return (uint64_t *)(own->shared + job->plan.end) - 2 + round % 2;
}

template <class F> INLINE bool in_cluster(const resident_job *job) { return !F::grid && job->plan.scope == CLUSTER; }

template <class F> INLINE char *rows_of_round(const resident_job *job, const seat *own, uint32_t round) {
    const resident_plan *plan = &job->plan;
    if (!F::grid) return own->shared + plan->inbox + (round & in_cluster<F>(job)) * plan->inbox_bytes;
    return job->ring +
           product((own->team * job->directions + own->direction - job->first_team) * RING_PLACES + round % RING_PLACES,
                   plan->inbox_bytes);
}

// A ring's rows are *woven*: a file's first slices are side by side, then its second, and so on. A warp then asks for
// whole cache lines, which the second-level cache serves much faster than halves.
template <class F> constexpr int woven_rows = F::grid ? FILE_SEQUENCES : 1;

template <class F> INLINE int row_offset(const resident_job *job, uint32_t sequence) {
    const uint32_t within = sequence % woven_rows<F>;
    return (sequence - within) * job->plan.inbox_pitch + within * SLICE_BYTES;
}

template <class F> INLINE int along_row(uint32_t byte) {
    return byte + byte / SLICE_BYTES * SLICE_BYTES * (woven_rows<F> - 1);
}

// For the padding. ring.cu does as much for a grid.
template <class F> INLINE void clear_inboxes(const resident_job *job, const seat *own) {
    for (int at = job->plan.inbox + own->thread * CHUNK_BYTES; at < job->plan.sums; at += THREADS * CHUNK_BYTES)
        *(raw_chunk *)(own->shared + at) = raw_chunk{};
    if (in_cluster<F>(job)) fence_for_all(); // Opening the arrivals orders nothing else.
    block_barrier();
}

template <class F> INLINE uint2 as_operands(two x) {
    const uint2 bits = {as_bits(x.of[0]), as_bits(x.of[1])};
    if (F::size == 2) return uint2{narrow_two(F::type, x.of[0], x.of[1]), 0};
    return F::rounded ? uint2{round_to_tf32(bits.x), round_to_tf32(bits.y)} : bits;
}

template <class F> INLINE void store_operands(char *to, two x) {
    if (F::size == 2) *(uint32_t *)to = as_operands<F>(x).x;
    if (F::size == 4) *(uint2 *)to = as_operands<F>(x);
}

// The lanes whose pairs make up a chunk. Each of them gets the whole of it, and they share the work of sending it.
template <class F> constexpr int chunk_lanes = CHUNK_BYTES / (2 * F::size);

template <class F> INLINE raw_chunk gather_chunk(two x) {
    const uint2 own = as_operands<F>(x);
    raw_chunk all;
    EACH_FROM (word, 0, 4)
        all.word[word] = __shfl_sync(~0U, F::size == 4 && word % 2 ? own.y : own.x, word * 2 / F::size, chunk_lanes<F>);
    return all;
}

template <class F>
INLINE void send_to_cluster(const resident_job *job, const seat *own, uint32_t round, int offset, const raw_chunk *x) {
    const char *to = rows_of_round<F>(job, own, round) + offset;
    NO_UNROLL
    for (int block = own->thread % chunk_lanes<F>; block < job->plan.blocks; block += chunk_lanes<F>)
        EACH_FROM (i, 0, F::operands)
            send_chunk(to + i * job->width * F::size, block, arrivals_of(job, own, round), x[i]);
}

// One lane sends the chunk, and the next blanks an old one.
template <class F>
INLINE void send_to_grid(const resident_job *job, const seat *own, uint32_t round, int row, int byte, raw_chunk *x) {
    const int lane = own->thread % chunk_lanes<F>;
    char *to = rows_of_round<F>(job, own, round + lane * (RING_PLACES - 2)) + row;
    EACH_FROM (i, 0, F::operands) {
        x[i].word[0] = lane ? BLANK : min(x[i].word[0], BLANK - 1); // Another NaN.
        if (lane < 2) store_for_all(to + along_row<F>(byte + i * job->width * F::size), x[i]);
    }
}

// Whole warps call this, with neighbouring pairs in neighbouring lanes.
template <class F>
INLINE void send_operands(const resident_job *job, const seat *own, uint32_t round, bool wanted, int sequence, int unit,
                          const two *x) {
    const int row = row_offset<F>(job, sequence), byte = unit * F::size;
    if (!F::grid && job->plan.scope == ONE_BLOCK) {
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

// These two come before and after a round's sends. After the barrier, the cells are done with the last sums.
template <class F> INLINE void expect_operands(const resident_job *job, const seat *own, uint32_t round, int running) {
    if (in_cluster<F>(job) && own->thread == THREADS - 1 && running)
        expect_bytes(arrivals_of(job, own, round), running * F::operands * job->width * F::size);
}

template <class F> INLINE void await_operands(const resident_job *job, const seat *own, uint32_t round) {
    block_barrier();
    if (in_cluster<F>(job)) await_bytes(arrivals_of(job, own, round), round / 2);
    if (F::grid && round % FENCE_PERIOD == FENCE_PERIOD - 1) fence_for_all();
}

// A lane's operands for a *pass*, which is as many bundles as a warp holds.
template <class F> struct pass_operands { raw_chunk of[HELD_BUNDLES][F::slices]; };

// Beyond `bundles`, the operands stay as they were.
template <class F> INLINE void receive(const char *at, int bundles, pass_operands<F> *x) {
    EACH_FROM (bundle, 0, HELD_BUNDLES)
        EACH_FROM (slice, 0, F::slices) {
            const char *chunk = at + along_row<F>((bundle * F::slices + slice) * SLICE_BYTES);
            if (bundle == 0 || bundle < bundles)
                x->of[bundle][slice] = F::grid ? load_from_all(chunk) : *(const raw_chunk *)chunk;
        }
}

// Whether any lane of the warp came too early.
template <class F> INLINE bool has_blanks(const pass_operands<F> *x) {
    uint32_t highest = 0;
    EACH_FROM (bundle, 0, HELD_BUNDLES)
        EACH_FROM (slice, 0, F::slices) highest = max(highest, x->of[bundle][slice].word[0]);
    return F::grid && __any_sync(~0U, highest == BLANK);
}
