#include "cpu/kernels/small_layer.h"
#include "cpu/kernels/strip.h"
#include "formulas/cell.h"

// Two vectors of units give enough chains to hide the latency of an fma, and two cells to work on side by side.
enum { WIDEST_TILE = 2 };

typedef struct small_state {
    float *x, *cell, *hidden, *next_hidden;
    int64_t vectors; // Of units.
} small_state;

INLINE void load_flushed(float *to, const char *from, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        const vec x = from ? load_piece(from + at * sizeof(float), 0, 4 * (int)imin(count - at, LANES)) : vec_splat(0);
        vec_store(to + at, flush_subnormal(x));
    }
}

INLINE void store_unpadded(char *to, const float *from, int64_t count) {
    for (int64_t at = 0; to && at < count; at += LANES)
        store_piece(to + at * sizeof(float), 0, 4 * (int)imin(count - at, LANES), vec_load(from + at), false);
}

// Goes on with the chains of `gates` neighbouring preacts, for the units from vector `first` on.
INLINE void add_products(unit units[WIDEST_TILE], int width, int first_preact, int gates, const float *a,
                         const packed_matrix *b, int64_t first, int64_t vectors) {
    const char *row = b->data + first * b->panel_bytes;
    const int64_t panel_bytes = b->panel_bytes, gate_bytes = vectors * panel_bytes;
    for (const float *end = a + b->k; a != end; a++, row += VEC_BYTES) {
        OPAQUE(row);
        UNROLL
        for (int g = 0; g < gates; g++) {
            UNROLL
            for (int i = 0; i < width; i++) {
                vec *sum = &units[i].preact[first_preact + g];
                const void *weights = ASSUME_ALIGNED(row + g * gate_bytes + i * panel_bytes, sizeof(float));
                *sum = vec_fma(vec_load(weights), vec_splat(*a), *sum);
            }
        }
    }
}

INLINE void step_tile(const small_layer_job *job, isobit_cell cell, const small_state *s, int64_t first, int width) {
    const int gates = GATES_OF(cell), preacts = PREACTS_OF(cell);
    unit units[WIDEST_TILE] = {zero_unit(), zero_unit()};
    UNROLL
    for (int i = 0; i < width; i++) {
        UNROLL
        for (int preact = 0; preact < preacts; preact++)
            units[i].preact[preact] = vec_load(job->bias + (preact * s->vectors + first + i) * LANES);
    }
    add_products(units, width, 0, gates, s->x, job->input, first, s->vectors);
    add_products(units, width, preacts - gates, gates, s->hidden, job->recurrent, first, s->vectors);

    unit_state next[WIDEST_TILE];
    UNROLL
    for (int i = 0; i < width; i++) {
        units[i].hidden = vec_load(s->hidden + (first + i) * LANES);
        units[i].cell = vec_load(s->cell + (first + i) * LANES);
        next[i] = step_of(cell, usual_rules(), units[i]);
    }
    UNROLL
    for (int i = 0; i < width; i++) {
        vec_store(s->next_hidden + (first + i) * LANES, next[i].hidden);
        if (HAS_CELL_STATE(cell)) vec_store(s->cell + (first + i) * LANES, next[i].cell);
    }
}

INLINE void run_cell(const small_layer_job *job, isobit_cell cell) {
    const int64_t units = job->recurrent->k, width = round_up(units, LANES);
    small_state s = {job->scratch + 3 * width, job->scratch, job->scratch + width, job->scratch + 2 * width,
                     width / LANES};
    load_flushed(s.hidden, job->initial_hidden, units);
    if (HAS_CELL_STATE(cell)) load_flushed(s.cell, job->initial_cell, units);
    for (int64_t step = 0; step < job->steps; step++) {
        load_flushed(s.x, row_at(job->x, step), job->input->k);
        int64_t first = 0;
        for (; first + WIDEST_TILE <= s.vectors; first += WIDEST_TILE) step_tile(job, cell, &s, first, WIDEST_TILE);
        if (first < s.vectors) step_tile(job, cell, &s, first, 1);
        s = (small_state){s.x, s.cell, s.next_hidden, s.hidden, s.vectors};
        if (job->y.data) store_unpadded(row_at(job->y, step), s.hidden, units);
    }
    store_unpadded(job->final_hidden, s.hidden, units);
    if (HAS_CELL_STATE(cell)) store_unpadded(job->final_cell, s.cell, units);
}

static void run(const small_layer_job *job) {
    ASSERT(job->input->type == ISOBIT_F32 && (job->cell == ISOBIT_LSTM || job->cell == ISOBIT_GRU) && job->steps > 0);
    if (job->cell == ISOBIT_LSTM) {
        run_cell(job, ISOBIT_LSTM);
    } else {
        run_cell(job, ISOBIT_GRU);
    }
}

const small_layer_kernels FOR_TARGET(small_layer) = {run};
