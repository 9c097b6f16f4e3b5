// The general path's time steps. With few rows a GEMM is bound by reading its weights, so as many of a block's threads
// as possible read them. Each takes QUAD columns, and where the order of the sum is free, a part of K. Where it is
// not, a thread takes a single chain if there are enough threads.
#pragma once

#include "gpu/kernels/recurrent/cells.h"
#include "gpu/kernels/recurrent/rows.h"

enum { SEARCHERS = 8 }; // The threads that look for a row's largest magnitude.

typedef struct steps_memory {
    four_terms parts[MAX_SEQUENCES][THREADS];
    uint32_t largest[MAX_SEQUENCES * SEARCHERS];
} steps_memory;

// A block's rows at one step.
typedef struct own_rows {
    int first, count;
} own_rows;

INLINE own_rows rows_at(const steps_job *job, int first_place, int step) {
    const int first = start_of(&job->offsets, step) + first_place, left = start_of(&job->offsets, step + 1) - first;
    const own_rows rows = {first, left < job->sequences ? left : job->sequences};
    return rows;
}

// A block's part of a stage's GEMM.
typedef struct gemm_part {
    int direction, first_unit;
    own_rows rows;
    int gates, fours, parts;
} gemm_part;

INLINE gemm_part part_of_stage(const stage *now, bool chained, int direction, int tile, own_rows rows) {
    gemm_part own = {direction, tile * now->tile, rows, (int)now->gemm.columns / now->width, 1, 0};
    if (own.gates == 0) own.rows.count = 0;
    if (own.rows.count <= 0) return own;
    own.fours = own.gates * now->tile / QUAD;
    own.parts = chained ? 1 : (int)now->gemm.k / QUAD;
    if (own.parts > THREADS / own.fours) own.parts = THREADS / own.fours;
    return own;
}

INLINE void search_rows(const gemm_job *gemm, gemm_part own, LOCAL steps_memory *shared) {
    const int row = thread_index() / SEARCHERS;
    if (row >= own.rows.count) return;
    shared->largest[thread_index()] = largest_in(input_row_of(gemm, own.direction, own.rows.first + row), gemm->k,
                                                 thread_index() % SEARCHERS, SEARCHERS);
}

INLINE row_scale scale_at(const gemm_job *gemm, isobit_type type, int row, const LOCAL steps_memory *shared) {
    return scale_of_row(type, gemm->quantiser, shared->largest + row * SEARCHERS, SEARCHERS);
}

INLINE int column_of(const stage *now, gemm_part own, int index) {
    return index / now->tile * now->width + own.first_unit + index % now->tile;
}

// A chain waits for its terms, so this many are loaded at once.
enum { CHAIN_WINDOW = 4 * PADDING };

INLINE void sum_chain(const stage *now, isobit_type type, gemm_part own, LOCAL steps_memory *shared) {
    const gemm_job *gemm = &now->gemm;
    const int row = thread_index() / (own.fours * QUAD), index = thread_index() % (own.fours * QUAD);
    const int column = column_of(now, own, index), k_size = (int)gemm->k;
    const GLOBAL char *inputs = row_of(&gemm->inputs, own.direction, own.rows.first + row);
    const GLOBAL char *weights = row_of(&gemm->weights, own.direction, 0) + column * size_of(type);
    float sum = initial_sum(gemm, own.direction, own.rows.first + row, column);
    NO_UNROLL
    for (int first = 0; first < k_size; first += CHAIN_WINDOW) {
        uint32_t bits[CHAIN_WINDOW];
        four_terms values[CHAIN_WINDOW / QUAD];
        // A window that would pass the end starts earlier, and leaves out what the one before took.
        const int start = min(first, k_size - CHAIN_WINDOW);
        EACH_FROM (k, 0, CHAIN_WINDOW) {
            const int at = max(start + k / PADDING * PADDING, 0) + k % PADDING;
            bits[k] = load_bits(weights + mul_wide(at, (int)gemm->weights.pitch), size_of(type));
            if (k % QUAD == 0) values[k / QUAD] = load_terms(ISOBIT_F32, inputs, at);
        }
        EACH_FROM (part, 0, CHAIN_WINDOW / PADDING) {
            float longer = sum;
            EACH_FROM (k, part * PADDING, (part + 1) * PADDING)
                longer = vec_fma(as_vec(values[k / QUAD].of[k % QUAD]), widen(type, bits[k]), longer);
            sum = start + part * PADDING >= first ? longer : sum;
        }
    }
    shared->parts[row][index / QUAD].of[index % QUAD] = as_bits(sum);
}

// `height` is a constant. Any rows that the block lacks repeat its first.
INLINE void sum_part(const stage *now, isobit_type type, gemm_part own, int height, bool chained, bool upward,
                     LOCAL steps_memory *shared) {
    const gemm_job *gemm = &now->gemm;
    const int part = thread_index() / own.fours, column = column_of(now, own, thread_index() % own.fours * QUAD);
    input_row inputs[MAX_SEQUENCES];
    row_scale scales[MAX_SEQUENCES];
    four_terms sums[MAX_SEQUENCES];
    EACH_FROM (row, 0, height) {
        const int real = row < own.rows.count ? row : 0;
        inputs[row] = input_row_of(gemm, own.direction, own.rows.first + real);
        scales[row] = scale_at(gemm, type, real, shared);
        sums[row] = chained ? initial_sums(gemm, own.direction, own.rows.first + real, column) : zero_terms();
    }
    const int k_size = (int)gemm->k;
    UNROLL_BY_FOUR
    for (int ahead = part * QUAD; ahead < k_size; ahead += own.parts * QUAD) {
        const int k = upward ? k_size - QUAD - ahead : ahead;
        four_terms weights[QUAD];
        EACH_OF_FOUR (i) weights[i] = load_terms(type, row_of(&gemm->weights, own.direction, k + i), column);
        EACH_FROM (row, 0, height) {
            const four_terms values = load_inputs(type, inputs[row], k, scales[row]);
            EACH_OF_FOUR (i) sums[row] = add_products(type, sums[row], values.of[i], weights[i]);
        }
    }
    EACH_FROM (row, 0, height) shared->parts[row][thread_index()] = sums[row];
}

INLINE void add_parts(const stage *now, isobit_type type, gemm_part own, bool chained, int row, int within_tile,
                      const LOCAL steps_memory *shared) {
    const gemm_job *gemm = &now->gemm;
    const int column = own.first_unit + within_tile;
    GLOBAL float *sums = floats_of(&gemm->sums, own.direction, own.rows.first + row) + column;
    float before[MAX_PREACTS];
    EACH_FROM (g, 0, MAX_PREACTS)
        before[g] = !chained && gemm->accumulates && g < own.gates ? sums[g * now->width] : 0.0f;
    const row_scale scale = scale_at(gemm, type, row, shared);
    EACH_FROM (g, 0, MAX_PREACTS) {
        if (g >= own.gates) continue;
        const int index = g * now->tile + within_tile;
        term sum = 0;
        for (int part = 0; part < own.parts; part++)
            sum = add_terms(type, sum, shared->parts[row][part * own.fours + index / QUAD].of[index % QUAD]);
        sums[g * now->width] = finish_sum(gemm, type, own.direction, g * now->width + column, scale, sum, before[g]);
    }
}

INLINE void take_steps(const steps_job *job, variant v, LOCAL steps_memory *shared) {
    const isobit_type type = v.type;
    const bool backward = v.form == STEPS_BACKWARD, chained = v.form == STEPS_IN_CHAINS;
    const uint32_t directions = job->stages[0].gemm.directions, piece = block_index() / directions;
    const int direction = block_index() % directions, tile = piece % job->tiles;
    const int first_place = piece / job->tiles * job->sequences;
    const cell_rules rules = job->rules[direction];
    await_earlier_work();
    for (int turn = 0; turn < job->step_count * job->stage_count; turn++) {
        const stage *now = &job->stages[turn % job->stage_count];
        const int step = job->first_step + (backward ? -turn : turn) / job->stage_count;
        const own_rows rows = rows_at(job, first_place, step), later = rows_at(job, first_place, step + 1);
        const own_rows none = {0, 0};
        const gemm_part own = part_of_stage(now, chained, direction, tile,
                                            v.plain        ? none
                                            : now->lagging ? later
                                                           : rows);
        if (type == ISOBIT_I8) {
            search_rows(&now->gemm, own, shared);
            block_barrier();
        }
        const int chains = own.rows.count * own.fours * QUAD;
        const bool singly = !v.plain && chained && chains <= THREADS,
                   by_fours = !v.plain && !singly && thread_index() < own.parts * own.fours;
        if (singly && thread_index() < chains) sum_chain(now, type, own, shared);
        // If they may, successive steps read the weights in opposite orders, so each starts with what is still in
        // cache.
        const bool upward = !chained && step & 1;
        if (by_fours && own.rows.count == 1) sum_part(now, type, own, 1, chained, upward, shared);
        if (by_fours && own.rows.count > 1) sum_part(now, type, own, MAX_SEQUENCES, chained, upward, shared);
        if (!v.plain) block_barrier();

        for (int index = thread_index(); index < job->sequences * now->tile; index += THREADS) {
            const int row = index / now->tile, within_tile = index % now->tile, column = own.first_unit + within_tile;
            if (!v.plain && row < own.rows.count) add_parts(now, type, own, chained, row, within_tile, shared);
            if (row >= rows.count) continue;
            const int next = row + (row < later.count ? later.first : job->carried + first_place);
            const work_item item = {direction, column, now->width, rows.first + row, next, column >= now->units};
            if (backward) {
                backward_unit(job, now->formula, rules, item);
            } else {
                step_unit(job, now->formula, rules, item);
            }
        }
        if (!v.plain) block_memory_barrier();
    }
}
