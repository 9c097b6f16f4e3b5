// Where a thread's cells find their data. A *work item* is one pair of units in one sequence. A thread takes the same
// pair in several sequences, and has a record in shared memory for each.
#pragma once

#include "cuda/persistent/form.cuh"
#include "cuda/persistent/state.cuh"

// One of the span's time steps, as a block group sees it. Sequences go to the groups round-robin, so that all groups
// have about as many running at any step.
typedef struct time_step {
    int step, first_row, running;
} time_step;

// What is the same for all of a thread's work items. The pointers are at its pair, in the first row.
typedef struct thread_state {
    int unit, sequences;
    int sums; // Its first work item's, in shared memory.
    char *preacts, *tape;
    output_rows outputs;
} thread_state;

typedef struct work_item {
    bool real; // A warp's lanes loop together, and some have fewer items.
    int sequence, place;
    char *record;
} work_item;

template <class F> INLINE thread_state own_thread(const persistent_job *job, const block_state *own) {
    const int pair = own->thread & ((1 << job->config.pair_bits) - 1), unit = opaque_word(own->first_unit + 2 * pair),
              groups = job->config.groups;
    thread_state thread = {unit,
                           (job->offsets.batch + groups - 1 - own->group) / groups,
                           (int)opaque_word(sums_offset(&job->config, 0, pair)),
                           opaque_address(in_direction(&job->preacts, own) + unit * (F::backward ? F::size : 4)),
                           opaque_address(in_direction(&job->tape, own) + unit * 4),
                           job->outputs[own->direction]};
    thread.outputs.data = opaque_address(thread.outputs.data + unit * size_of(job->output_type));
    return thread;
}

INLINE time_step time_step_at(const persistent_job *job, const block_state *own, const thread_state *thread, int step) {
    const bool inside = (uint32_t)step < job->offsets.steps;
    if (!job->offsets.starts || !inside)
        return time_step{step, step * job->offsets.batch, inside ? thread->sequences : 0};
    const int first = job->offsets.starts[step], groups = job->config.groups;
    return time_step{step, first,
                     (int)((uint32_t)(job->offsets.starts[step + 1] - first + groups - 1 - own->group) / groups)};
}

template <class F> INLINE int stage_bytes(void) {
    return staged_planes(F::gates, F::preacts, F::backward) * PLANE_BYTES;
}

template <class F> INLINE int record_bytes(void) { return STATE_PLANES * PLANE_BYTES + STAGES * stage_bytes<F>(); }

template <class F> INLINE char *record_of(const persistent_job *job, const block_state *own, uint32_t item) {
    return own->shared + job->config.records + item / THREADS * record_bytes<F>() + item % THREADS * sizeof(unit_pair);
}

// The work items of `thread`, which need not be this one, but has the same pair.
template <class F, class Visit>
INLINE void each_work_item(const persistent_job *job, const block_state *own, const thread_state *thread, uint32_t rank,
                           int running, Visit visit) {
    const int bits = job->config.pair_bits;
    char *record = own->shared + job->config.records + rank * sizeof(unit_pair);
    NO_UNROLL
    for (uint32_t index = rank; index / WARP * WARP < running << bits; index += THREADS) {
        const int sequence = index >> bits;
        visit(work_item{sequence < running && thread->unit < job->width, sequence,
                        own->group + sequence * job->config.groups, record});
        record += record_bytes<F>();
    }
}

INLINE unit_pair *state_of(work_item at, int plane) { return (unit_pair *)(at.record + plane * PLANE_BYTES); }

template <class F> INLINE unit_pair *staged(work_item at, time_step now, int plane) {
    return (unit_pair *)(at.record + (uint32_t)now.step % STAGES * stage_bytes<F>() +
                         (STATE_PLANES + plane) * PLANE_BYTES);
}

INLINE state_index state_at(const persistent_job *job, const block_state *own, const thread_state *thread, work_item at,
                            int i) {
    return state_index{at.real && thread->unit + i < job->units, own->direction, at.place, thread->unit + i};
}

INLINE char *preacts_at(const persistent_job *job, const thread_state *thread, work_item at, time_step now) {
    return opaque_address(thread->preacts + mul_wide(now.first_row + at.place, (int)job->preacts.pitch));
}

INLINE char *tape_at(const persistent_job *job, const thread_state *thread, work_item at, time_step now) {
    return opaque_address(thread->tape + mul_wide(now.first_row + at.place, (int)job->tape.pitch));
}

INLINE char *output_at(const persistent_job *job, const thread_state *thread, work_item at, time_step now) {
    return thread->outputs.data + mul_wide(job->outputs_by_row ? now.first_row : now.step, thread->outputs.step_pitch) +
           mul_wide(at.place, thread->outputs.pitch);
}
