// Finds the statistics of groups of any size and layout.
//
// A thread takes one lane of a sum block, so all of its chains stay in registers. If the variant is vectorised, it
// takes a QUAD of neighbours in memory: lanes of one line, or in the column layout one lane of several lines. A *round*
// gives each thread one such item of work, and leaves each sum block's total in scratch. The variant is plain if a line
// is one run.
#pragma once

#include "gpu/kernels/norm/access.h"

enum { MOST_ROUND_BLOCKS = THREADS * QUAD / SUM_LANES };

typedef struct measure_memory {
    sum_pair lanes[MOST_ROUND_BLOCKS][SUM_LANES + 1];
    frame frames[MOST_ROUND_BLOCKS]; // Of the tile's groups.
} measure_memory;

// The lines that a block of threads takes, numbered through all the samples, and the groups that they are in.
typedef struct line_tile {
    uint32_t first_line, end_line, first_group, groups;
} line_tile;

INLINE line_tile tile_of_lines(const measure_job *job, uint32_t index) {
    const uint32_t first = index * job->tile_lines, end = min(first + job->tile_lines, job->lines);
    const uint32_t first_group = first / job->tree.lines;
    const line_tile tile = {first, end, first_group, (end - 1) / job->tree.lines + 1 - first_group};
    return tile;
}

// Goes along a line, SUM_LANES elements at a time.
typedef struct lane_cursor {
    const GLOBAL char *at;
    int left; // In this run.
} lane_cursor;

enum { LONG_RUN = 2 * SUM_BLOCK }; // A lane meets the end of such a run once at most, so any longer one is as good.

INLINE lane_cursor cursor_at(const measure_job *job, variant v, uint32_t line, int64_t position) {
    const operand x = job->norm.x;
    const uint32_t sample = line / (uint32_t)job->norm.lines;
    const int64_t run = v.plain || position < job->run ? 0 : position / job->run, within = position - run * job->run;
    const lane_cursor c = {x.data + sample * x.sample_pitch + (line - sample * job->norm.lines) * x.line_pitch +
                               run * job->run_pitch + within * x.element_pitch,
                           (int)min(job->run - within, (int64_t)LONG_RUN)};
    return c;
}

INLINE void advance(const measure_job *job, variant v, lane_cursor *c) {
    c->at += job->step_pitch;
    if (v.plain) return;
    c->left -= job->step_rest;
    if (c->left > 0) return;
    c->at += job->run_pitch - job->run * job->norm.x.element_pitch;
    c->left += (int)min(job->run, (int64_t)LONG_RUN);
}

INLINE void guess_frames(const measure_job *job, variant v, line_tile tile, LOCAL measure_memory *shared) {
    const bool sampled = job->norm.sampled;
    for (uint32_t i = thread_index(); sampled && i < tile.groups * GUESS_SAMPLES; i += THREADS) {
        const uint32_t group = i / GUESS_SAMPLES, j = i % GUESS_SAMPLES;
        const uint32_t line = (tile.first_group + group) * job->tree.lines + j % job->tree.lines;
        shared->lanes[group][j].x =
            load_element(cursor_at(job, v, line, sample_position(j, job->norm.length)).at, v.type);
    }
    block_barrier();
    if (thread_index() < tile.groups) {
        float samples = 0.0f;
        for (int j = 0; sampled && j < GUESS_SAMPLES; j++) samples += shared->lanes[thread_index()][j].x;
        shared->frames[thread_index()] = first_frame(sampled, samples);
    }
    block_barrier();
}

// A round's sum blocks are numbered with the line changing fastest.
typedef struct sum_block {
    uint32_t line, index;
} sum_block;

INLINE sum_block block_in_round(const measure_job *job, sum_block first, uint32_t number) {
    const sum_block block = {first.line + (number & ((1U << job->across_bits) - 1)),
                             first.index + (number >> job->across_bits)};
    return block;
}

INLINE bool is_in_tile(const measure_job *job, line_tile tile, sum_block block) {
    return block.line < tile.end_line && block.index < job->tree.line_blocks;
}

INLINE void load_span(const measure_job *job, variant v, int left, lane_cursor *c, raw_chunk *terms) {
    EACH_FROM (j, 0, LANE_TERMS) {
        if (v.vectorised && j * SUM_LANES < left) terms[j] = load_quad(c->at, v.type);
        if (!v.vectorised && j * SUM_LANES < left) terms[j].word[0] = load_bits(c->at, size_of(v.type));
        advance(job, v, c);
    }
}

// `length` of the sum block's elements come at or after the cursor. If it is `whole`, the lane has all of its terms.
INLINE void sum_spans(const measure_job *job, variant v, lane_cursor c, int length, bool whole, const frame *frames,
                      sum_pair *sums) {
    const int spans = v.vectorised || v.form & SHORT_LINES ? 1 : BLOCK_SPANS; // Whose loads are in flight together.
    NO_UNROLL
    for (; length > 0; length -= spans * SUM_SPAN) {
        const int left = whole ? SUM_BLOCK : length; // As a constant, it takes away the test of each term.
        raw_chunk terms[BLOCK_SPANS][LANE_TERMS] = {{{{0}}}};
        EACH_FROM (span, 0, spans)
            if (span * SUM_SPAN < left) load_span(job, v, left - span * SUM_SPAN, &c, terms[span]);
        EACH_FROM (span, 0, spans)
            if (span * SUM_SPAN < left)
                add_span(v.type, measured_at_once(v), LEAF_TERMS, terms[span], left - span * SUM_SPAN, frames, sums);
    }
}

// Most sum blocks meet the end of neither a line nor a run, so they do not look for those.
INLINE void sum_lanes(const measure_job *job, variant v, sum_block block, int lane, const frame *frames,
                      sum_pair *sums) {
    const int64_t position = (int64_t)block.index * SUM_BLOCK + lane;
    const int length = (int)min(job->norm.length - position, (int64_t)SUM_BLOCK - lane);
    const lane_cursor c = cursor_at(job, v, block.line, position);
    if (!(v.form & SHORT_LINES) && c.left >= SUM_BLOCK - lane && length == SUM_BLOCK - lane) {
        v.plain = true;
        sum_spans(job, v, c, length, true, frames, sums);
    } else {
        sum_spans(job, v, c, length, false, frames, sums);
    }
}

INLINE void take_round(const measure_job *job, variant v, line_tile tile, sum_block first,
                       LOCAL measure_memory *shared) {
    // Neighbouring threads take neighbours in memory.
    const uint32_t count = measured_at_once(v), own = thread_index() * count, bits = job->across_bits;
    const uint32_t lane = (v.columns ? own >> bits : own) % SUM_LANES;
    const uint32_t number =
        v.columns ? (own >> bits) / SUM_LANES << bits | (own & ((1U << bits) - 1)) : own / SUM_LANES;
    const sum_block block = block_in_round(job, first, number);
    if (is_in_tile(job, tile, block)) {
        frame frames[QUAD];
        sum_pair sums[QUAD];
        EACH_FROM (e, 0, (int)count) {
            frames[e] = shared->frames[(block.line + (v.columns ? e : 0)) / job->tree.lines - tile.first_group];
            sums[e] = zero_sums();
        }
        sum_lanes(job, v, block, lane, frames, sums);
        EACH_FROM (e, 0, (int)count) shared->lanes[number + (v.columns ? e : 0)][lane + (v.columns ? 0 : e)] = sums[e];
    }
    block_barrier();
    const sum_block folded = block_in_round(job, first, thread_index());
    if (thread_index() < round_blocks(v, THREADS) && is_in_tile(job, tile, folded))
        job->norm.group_sums[folded.line * job->tree.line_blocks + folded.index] =
            fold_lanes(shared->lanes[thread_index()], SUM_LANES);
    block_memory_barrier();
}

INLINE GLOBAL sum_pair *sums_of_group(const measure_job *job, uint32_t group) {
    return job->norm.group_sums + group * job->tree.lines * job->tree.line_blocks;
}

// Adds up each group's tree in place, which leaves its total first.
INLINE void reduce_trees(const measure_job *job, line_tile tile) {
    const uint32_t terms = (uint32_t)terms_of_tree(job->tree);
    for (int gap_bits = 0; (terms - 1) >> gap_bits; gap_bits += NODE_BITS) {
        const uint32_t nodes = ((terms - 1) >> gap_bits >> NODE_BITS) + 1;
        for (uint32_t i = thread_index(); i < tile.groups * nodes; i += THREADS) {
            GLOBAL sum_pair *sums = sums_of_group(job, tile.first_group + i / nodes);
            const uint32_t first = i % nodes << NODE_BITS;
            sum_pair node[NODE_TERMS];
            EACH_FROM (j, 0, NODE_TERMS) {
                const int block = block_of_term(job->tree, (first + j) << gap_bits);
                node[j] = block < 0 ? zero_sums() : sums[block];
            }
            const int block = block_of_term(job->tree, first << gap_bits);
            if (block >= 0) sums[block] = add_pairwise(node, NODE_TERMS);
        }
        block_memory_barrier();
    }
}

// A group whose frame was good is measured again with the rest of its tile, and gets the same sums.
INLINE void measure(const measure_job *job, variant v, measure_form form, LOCAL measure_memory *shared) {
    const norm_job *norm = &job->norm;
    const line_tile tile = tile_of_lines(job, block_index() % job->tiles);
    const uint32_t across = 1U << job->across_bits, along = round_blocks(v, THREADS) >> job->across_bits;
    const uint32_t line_rounds = (job->tree.line_blocks + along - 1) / along;
    const uint32_t all_rounds = (tile.end_line - tile.first_line + across - 1) / across * line_rounds;
    uint32_t round = form == ONE_ROUND ? block_index() / job->tiles : form == FINISH_GROUPS ? all_rounds : 0;
    const uint32_t end = form == ONE_ROUND ? round + 1 : all_rounds;
    // The launch before FINISH_GROUPS has already waited for x.
    if (form != FINISH_GROUPS) await_earlier_work();
    guess_frames(job, v, tile, shared);
    if (form == FINISH_GROUPS) await_earlier_work();

    const bool owner = thread_index() < tile.groups;
    const uint32_t own = owner ? thread_index() : 0;
    measurement m = start_measurement(shared->frames[own]);
    for (bool again = true; again; round = 0) {
        for (; round < end; round++) {
            const sum_block first = {tile.first_line + round / line_rounds * across, round % line_rounds * along};
            take_round(job, v, tile, first, shared);
        }
        if (form == ONE_ROUND) return;
        reduce_trees(job, tile);
        m.means = means_of(*sums_of_group(job, tile.first_group + own), norm->count, norm->centred);
        again = block_any(improve_frame(&m, norm->eps), shared->lanes);
        if (owner) shared->frames[own].scale = m.frame.scale, shared->frames[own].shift = m.frame.shift;
        block_memory_barrier(); // The next rounds overwrite the sums.
    }
    if (owner) record_measurement(norm, tile.first_group + own, m, norm->count);
}
