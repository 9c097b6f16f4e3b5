// Where a thread's cells keep and find things. It takes one pair of units, in every so many sequences, and each of
// those is a *site*, with a record in shared memory.
#pragma once

#include "cuda/resident/form.cuh"

// One of the span's steps, as a team sees it. Sequences are dealt to the teams by turns, so that they thin out evenly.
typedef struct moment {
    int step, first_row, running;
} moment;

// What is the same for all of a thread's sites. The pointers are at its pair, in the first row.
typedef struct desk {
    int unit, dealt;
    int sums; // Its first site's, in shared memory.
    char *slots, *tape;
    output_rows outputs;
} desk;

typedef struct cell_site {
    bool real; // Lanes go through their sites together, and some have fewer.
    int sequence, place;
    char *record;
} cell_site;

template <class F> INLINE desk own_desk(const resident_job *job, const seat *own) {
    const int pair = own->thread & ((1 << pair_bits(&job->plan)) - 1), unit = settled_word(own->first_unit + 2 * pair),
              teams = job->plan.teams;
    desk d = {unit,
              (job->when.batch + teams - 1 - own->team) / teams,
              (int)settled_word(sums_offset(&job->plan, 0, pair)),
              settled(in_direction(&job->slots, own) + unit * (F::backward ? F::size : 4)),
              settled(in_direction(&job->tape, own) + unit * 4),
              job->outputs[own->direction]};
    d.outputs.data = settled(d.outputs.data + unit * (job->wide_outputs ? 4 : 2));
    return d;
}

INLINE moment moment_at(const resident_job *job, const seat *own, const desk *d, int step) {
    const bool inside = (uint32_t)step < job->when.steps;
    if (!job->when.starts || !inside) return moment{step, step * job->when.batch, inside ? d->dealt : 0};
    const int first = job->when.starts[step], teams = job->plan.teams;
    return moment{step, first, (int)((uint32_t)(job->when.starts[step + 1] - first + teams - 1 - own->team) / teams)};
}

template <class F> INLINE int stage_bytes(void) { return staged_planes(F::gates, F::slots, F::backward) * PLANE_BYTES; }

// The sites of `thread`, which need not be this one, but has the same pair.
template <class F, class Visit>
INLINE void each_site(const resident_job *job, const seat *own, const desk *d, uint32_t thread, int running,
                      Visit visit) {
    const int bits = pair_bits(&job->plan);
    char *record = own->shared + job->plan.records + thread * sizeof(two);
    NO_UNROLL
    for (uint32_t index = thread; index / WARP * WARP < running << bits; index += THREADS) {
        const int sequence = index >> bits;
        visit(cell_site{sequence < running && d->unit < job->width, sequence, own->team + sequence * job->plan.teams,
                        record});
        record += STATE_PLANES * PLANE_BYTES + STAGES * stage_bytes<F>();
    }
}

INLINE two *state_of(cell_site at, int plane) { return (two *)(at.record + plane * PLANE_BYTES); }

template <class F> INLINE two *staged(cell_site at, moment now, int plane) {
    return (two *)(at.record + (uint32_t)now.step % STAGES * stage_bytes<F>() + (STATE_PLANES + plane) * PLANE_BYTES);
}

INLINE two *carried(const resident_job *job, const seat *own, const desk *d, cell_site at, int column) {
    return (two *)(in_direction(&job->carried, own) + at.place * job->carried.pitch + (column + d->unit) * 4);
}

INLINE char *slots_at(const resident_job *job, const desk *d, cell_site at, moment now) {
    return settled(d->slots + product(now.first_row + at.place, (int)job->slots.pitch));
}

INLINE char *tape_at(const resident_job *job, const desk *d, cell_site at, moment now) {
    return settled(d->tape + product(now.first_row + at.place, (int)job->tape.pitch));
}

INLINE char *output_at(const resident_job *job, const desk *d, cell_site at, moment now) {
    return d->outputs.data + product(job->timetabled_outputs ? now.first_row : now.step, d->outputs.step_pitch) +
           product(at.place, d->outputs.pitch);
}
