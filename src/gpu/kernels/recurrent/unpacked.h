// The kernels of a single step whose weights are read where they lie. Each sum is one chain of fmas in the order of K.
#pragma once

#include "formulas/cell.h"
#include "gpu/jobs/unpacked.h"
#include "gpu/kernels/elements.h"

INLINE table table_at(const gated_table *tables, int gate) {
    table own = tables->first;
    own.data += tables->offsets[gate];
    if (gate >= tables->count) own.type = ISOBIT_ABSENT;
    return own;
}

INLINE table transposed(table t) {
    const table swapped = {t.data, t.pitch, t.row_pitch, t.type};
    return swapped;
}

INLINE GLOBAL char *place_in(table t, int row, int column) { return t.data + row * t.row_pitch + column * t.pitch; }

// An absent table reads as zeros, and takes no writes.
INLINE float read_table(table t, int row, int column) {
    return t.type ? widen(t.type, load_anywhere(place_in(t, row, column), size_of(t.type))) : 0.0f;
}

INLINE void write_table(table t, int row, int column, float x) {
    if (t.type) store_anywhere(place_in(t, row, column), size_of(t.type), narrow(t.type, x));
}

// The cells: a thread takes one unit of one sequence.

INLINE void take_cells(const unpacked_cell_job *job, bool backward) {
    const int64_t index = grid_index();
    const int row = (int)(index / job->units), column = (int)(index % job->units);
    await_earlier_work();
    if (row >= job->batch) return;
    unit u = zero_unit();
    EACH_FROM (preact, 0, MAX_PREACTS) u.preact[preact] = read_table(table_at(&job->preacts, preact), row, column);
    u.hidden = flush_subnormal(read_table(job->initial.hidden, row, column));
    u.cell = flush_subnormal(read_table(job->initial.cell, row, column));
    if (backward) {
        const state_gradient next = {read_table(job->y, row, column) + read_table(job->final.hidden, row, column),
                                     read_table(job->final.cell, row, column), 0.0f};
        u = gradient_of(job->cell, job->rules, u, next);
        EACH_FROM (preact, 0, MAX_PREACTS)
            write_table(table_at(&job->preact_gradients, preact), row, column, u.preact[preact]);
    } else {
        const unit_state next = step_of(job->cell, job->rules, u);
        write_table(job->y, row, column, next.hidden);
        write_table(job->final.hidden, row, column, next.hidden);
        write_table(job->final.cell, row, column, next.cell);
    }
    write_table(job->written.hidden, row, column, u.hidden);
    write_table(job->written.cell, row, column, u.cell);
}

// The GEMMs: a thread has two rows by two columns of the tile, each half a tile apart.

enum { A_ROWS = THREADS / THREADS_PER_UNPACKED_ROW, B_ROWS = UNPACKED_TILE_COLUMNS, K_BLOCK = 64 };
enum { A_SHARE = A_ROWS * K_BLOCK / THREADS, B_SHARE = B_ROWS * K_BLOCK / THREADS };

typedef struct ALIGNED(CHUNK_BYTES) float_quad {
    float of[QUAD];
} float_quad;

// The spare quad puts neighbouring rows in different banks.
typedef struct shared_row {
    float_quad quads[K_BLOCK / QUAD + 1];
} shared_row;

typedef struct unpacked_memory {
    shared_row a[A_ROWS], b[B_ROWS];
} unpacked_memory;

// A result is a sum of terms A·Bᵀ, where both have K along their rows. An absent B is all ones.
typedef struct gemm_term {
    table a, b;
    int k;
    bool b_is_weights;
} gemm_term;

// See recurrent_preact, and its inverse below.
INLINE table preact_of(const unpacked_gemm_job *job, int part, int gate) {
    return table_at(&job->preacts,
                    part == RECURRENT_PART && gate < job->preacts.count - job->gates ? job->gates : gate);
}

// MAX_PREACTS − 1 is past the last gate of every cell that lacks a part.
INLINE int gate_of(const unpacked_gemm_job *job, int part, int preact) {
    if (part == INPUT_PART) return preact;
    return preact < job->preacts.count - job->gates ? MAX_PREACTS - 1 : preact % job->gates;
}

INLINE int term_count(const unpacked_gemm_job *job, unpacked_gemm g) {
    return g.result == PREACT_RESULT ? PARTS : g.result == INPUT_RESULT ? job->gates : 1;
}

INLINE gemm_term term_at(const unpacked_gemm_job *job, unpacked_gemm g, int index) {
    gemm_term term;
    term.b_is_weights = g.result <= INPUT_RESULT;
    if (g.result == PREACT_RESULT) {
        term.a = job->inputs[index];
        term.b = table_at(&job->weights[index], gate_of(job, index, g.gate));
        term.k = term.b.type ? job->widths[index] : 0;
    } else if (g.result == INPUT_RESULT) {
        term.a = preact_of(job, g.part, index);
        term.b = transposed(table_at(&job->weights[g.part], index));
        term.k = job->units;
    } else {
        term.a = transposed(preact_of(job, g.part, g.gate));
        term.b = transposed(job->inputs[g.part]);
        if (g.result == BIAS_RESULT) term.b.type = ISOBIT_ABSENT;
        term.k = job->batch;
    }
    return term;
}

INLINE float initial_result(const unpacked_gemm_job *job, unpacked_gemm g, int row, int column) {
    if (row >= g.rows || column >= g.columns) return 0.0f;
    if (g.result != PREACT_RESULT)
        return g.result == INPUT_RESULT && g.part == RECURRENT_PART ? read_table(job->bypass, row, column) : 0.0f;
    float bias = 0.0f;
    EACH_FROM (part, 0, PARTS) bias += read_table(table_at(&job->biases[part], gate_of(job, part, g.gate)), column, 0);
    return flush_subnormal(bias);
}

INLINE table result_of(const unpacked_gemm_job *job, unpacked_gemm g) {
    if (g.result == INPUT_RESULT) return job->input_gradients[g.part];
    if (g.result == PREACT_RESULT) return table_at(&job->preacts, g.gate);
    return table_at(g.result == BIAS_RESULT ? &job->biases[g.part] : &job->weight_gradients[g.part], g.gate);
}

// A thread's share of a block of an operand: element i is at (row + i·row_step, k + i·k_step). Neighbouring threads
// take neighbouring elements, whichever way the table lies.
typedef struct block_share {
    int row, k, row_step, k_step;
} block_share;

INLINE block_share share_of(table t, int rows) {
    const block_share along = {thread_index() / K_BLOCK, thread_index() % K_BLOCK, THREADS / K_BLOCK, 0};
    const block_share across = {thread_index() % rows, thread_index() / rows, 0, THREADS / rows};
    return THREADS >= K_BLOCK && t.pitch <= t.row_pitch ? along : across;
}

// `rows` and `ks` count what is left of the table. Beyond it are zeros. Elements of no size are ones.
INLINE void fetch_elements(table t, int size, bool aligned, block_share s, int share, range rows, range ks,
                           uint32_t *bits) {
    const GLOBAL char *at = place_in(t, (int)rows.first + s.row, (int)ks.first + s.k);
    const int64_t step = s.row_step * t.row_pitch + s.k_step * t.pitch;
    EACH_FROM (i, 0, share) {
        const bool inside = s.row + i * s.row_step < (int)rows.count && s.k + i * s.k_step < (int)ks.count;
        bits[i] = !inside ? 0 : !size ? as_bits(1.0f) : aligned ? load_bits(at, size) : load_anywhere(at, size);
        at += step;
    }
}

INLINE void store_elements(LOCAL shared_row *to, isobit_type type, isobit_type precision, block_share s, int share,
                           const uint32_t *bits) {
    EACH_FROM (i, 0, share) {
        const int k = s.k + i * s.k_step;
        to[s.row + i * s.row_step].quads[k / QUAD].of[k % QUAD] =
            widen(precision, narrow(precision, flush_subnormal(widen(type, bits[i]))));
    }
}

// These two branch on the type once. A branch for each element would have each load wait for the one before.

INLINE void fetch_share(table t, bool aligned, block_share s, int share, range rows, range ks, uint32_t *bits) {
    if (t.type == ISOBIT_F32) {
        fetch_elements(t, 4, aligned, s, share, rows, ks, bits);
    } else if (t.type) {
        fetch_elements(t, 2, aligned, s, share, rows, ks, bits);
    } else {
        fetch_elements(t, 0, aligned, s, share, rows, ks, bits);
    }
}

INLINE void store_share(LOCAL shared_row *to, isobit_type type, isobit_type precision, block_share s, int share,
                        const uint32_t *bits) {
    if (type == ISOBIT_BF16) {
        store_elements(to, ISOBIT_BF16, precision, s, share, bits);
    } else if (type == ISOBIT_F16) {
        store_elements(to, ISOBIT_F16, precision, s, share, bits);
    } else {
        store_elements(to, ISOBIT_F32, precision, s, share, bits);
    }
}

typedef struct tile_sums {
    float of[2][2];
} tile_sums;

INLINE int own_row(int i) { return thread_index() / (B_ROWS / 2) + i * (A_ROWS / 2); }
INLINE int own_column(int j) { return thread_index() % (B_ROWS / 2) + j * (B_ROWS / 2); }

INLINE tile_sums multiply_block(const LOCAL unpacked_memory *shared, int k, tile_sums sums) {
    UNROLL_BY_FOUR
    for (int quad = 0; quad < (k + QUAD - 1) / QUAD; quad++) {
        const float_quad a[2] = {shared->a[own_row(0)].quads[quad], shared->a[own_row(1)].quads[quad]};
        const float_quad b[2] = {shared->b[own_column(0)].quads[quad], shared->b[own_column(1)].quads[quad]};
        EACH_FROM (e, 0, QUAD)
            EACH_FROM (i, 0, 2)
                EACH_FROM (j, 0, 2) sums.of[i][j] = fmaf(a[i].of[e], b[j].of[e], sums.of[i][j]);
    }
    return sums;
}

// Each turn fetches a block of K while it multiplies the one before.
INLINE tile_sums add_gemm_term(gemm_term term, variant v, range rows, range columns, LOCAL unpacked_memory *shared,
                               tile_sums sums) {
    if (!term.a.type) rows.count = 0; // An absent state is zeros.
    const block_share a_share = share_of(term.a, A_ROWS), b_share = share_of(term.b, B_ROWS);
    for (int first = 0; first < term.k + K_BLOCK; first += K_BLOCK) {
        const range ks = {first, term.k - first};
        const int before = term.k - first + K_BLOCK;
        uint32_t a[A_SHARE], b[B_SHARE];
        fetch_share(term.a, v.vectorised, a_share, A_SHARE, rows, ks, a);
        fetch_share(term.b, v.vectorised, b_share, B_SHARE, columns, ks, b);
        sums = multiply_block(shared, first == 0 ? 0 : before < K_BLOCK ? before : K_BLOCK, sums);
        block_barrier();
        store_share(shared->a, term.a.type, ISOBIT_F32, a_share, A_SHARE, a);
        if (term.b_is_weights) {
            store_share(shared->b, term.b.type, v.type, b_share, B_SHARE, b);
        } else {
            store_share(shared->b, term.b.type, ISOBIT_F32, b_share, B_SHARE, b);
        }
        block_barrier();
    }
    return sums;
}

// The variant's type is the precision of the weights, and it is vectorised if every element is aligned.
INLINE void take_gemm_tile(const unpacked_gemm_job *job, variant v, LOCAL unpacked_memory *shared) {
    uint32_t tile = block_index();
    unpacked_gemm g = unpacked_gemm_at(job, v.form, 0);
    for (int index = 1; tile >= tile_count(g, THREADS); index++) {
        tile -= (uint32_t)tile_count(g, THREADS);
        g = unpacked_gemm_at(job, v.form, index);
    }
    const int row = (int)(tile / tiles_across(g)) * A_ROWS, column = (int)(tile % tiles_across(g)) * B_ROWS;
    const range rows = {row, g.rows - row}, columns = {column, g.columns - column};
    await_earlier_work();

    tile_sums sums;
    EACH_FROM (i, 0, 2)
        EACH_FROM (j, 0, 2) sums.of[i][j] = initial_result(job, g, row + own_row(i), column + own_column(j));
    NO_UNROLL
    for (int index = 0; index < term_count(job, g); index++)
        sums = add_gemm_term(term_at(job, g, index), v, rows, columns, shared, sums);
    const table result = result_of(job, g);
    EACH_FROM (i, 0, 2)
        EACH_FROM (j, 0, 2)
            if (own_row(i) < rows.count && own_column(j) < columns.count)
                write_table(result, row + own_row(i), column + own_column(j), sums.of[i][j]);
}
