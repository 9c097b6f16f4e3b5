#include "cpu/kernels/small_layer.h"
#include "core/arena.h"
#include "cpu/kernels/typed.h"
#include "formulas/cell.h"

// Two vectors of units give enough chains to hide the latency of an fma, and two cells to work on side by side. They
// are neighbours, or else the same vector of each direction.
enum { WIDEST_TILE = 2 };

typedef struct small_state {
    float x[SMALL_LAYER_INPUTS], cell[SMALL_LAYER_UNITS], hidden[2][SMALL_LAYER_UNITS]; // Steps alternate.
} small_state;

// Member i of a tile is vector `first` + i of one direction, or vector `first` of direction i.
typedef struct small_tile {
    int directions, width;
    int64_t first, vectors; // Of units: the tile's first, and the layer's.
} small_tile;

#define EACH_MEMBER(t, i) \
    UNROLL                \
    for (int i = 0; i < (t).width; i++)

INLINE int direction_of(small_tile t, int member) { return t.directions > 1 ? member : 0; }
INLINE int64_t vector_of(small_tile t, int member) { return t.first + (t.directions > 1 ? 0 : member); }

INLINE void load_flushed(float *to, const char *from, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        const vec x = from ? vec_load_bytes(from + at * sizeof(float), 4 * (int)imin(count - at, LANES)) : vec_splat(0);
        vec_store(to + at, flush_subnormal(x));
    }
}

INLINE void store_unpadded(char *to, const float *from, int64_t count) {
    for (int64_t at = 0; to && at < count; at += LANES)
        vec_store_bytes(to + at * sizeof(float), vec_load(from + at), 4 * (int)imin(count - at, LANES));
}

// Goes on with the chains of `gates` neighbouring preacts. `a` and `b` have an element for each direction.
INLINE void add_products(unit units[WIDEST_TILE], small_tile t, int first_preact, int gates, const float *const a[2],
                         const packed_matrix *const b[2]) {
    const int64_t panel_bytes = b[0]->panel_bytes, gate_bytes = t.vectors * panel_bytes;
    const char *rows[2] = {b[0]->data + t.first * panel_bytes, b[t.directions - 1]->data + t.first * panel_bytes};
    for (int64_t k = 0, end = b[0]->k; k != end; k++) {
        UNROLL
        for (int g = 0; g < gates; g++) {
            EACH_MEMBER (t, i) {
                vec *sum = &units[i].preact[first_preact + g];
                const char *weights =
                    rows[direction_of(t, i)] + g * gate_bytes + (vector_of(t, i) - t.first) * panel_bytes;
                *sum = vec_fma(vec_load(ASSUME_ALIGNED(weights, sizeof(float))), vec_splat(a[direction_of(t, i)][k]),
                               *sum);
            }
        }
        UNROLL
        for (int d = 0; d < t.directions; d++) {
            rows[d] += VEC_BYTES;
            OPAQUE(rows[d]);
        }
    }
}

INLINE void step_tile(const small_layer_job *jobs, isobit_cell cell, small_state *s, int parity, small_tile t) {
    const int gates = GATES_OF(cell), preacts = PREACTS_OF(cell), last = t.directions - 1;
    unit units[WIDEST_TILE] = {zero_unit(), zero_unit()};
    EACH_MEMBER (t, i) {
        UNROLL
        for (int preact = 0; preact < preacts; preact++)
            units[i].preact[preact] =
                vec_load(jobs[direction_of(t, i)].bias + (preact * t.vectors + vector_of(t, i)) * LANES);
    }
    add_products(units, t, 0, gates, (const float *[]){s[0].x, s[last].x},
                 (const packed_matrix *[]){jobs[0].input, jobs[last].input});
    add_products(units, t, preacts - gates, gates, (const float *[]){s[0].hidden[parity], s[last].hidden[parity]},
                 (const packed_matrix *[]){jobs[0].recurrent, jobs[last].recurrent});

    unit_state next[WIDEST_TILE];
    EACH_MEMBER (t, i) {
        units[i].hidden = vec_load(s[direction_of(t, i)].hidden[parity] + vector_of(t, i) * LANES);
        if (HAS_CELL_STATE(cell)) units[i].cell = vec_load(s[direction_of(t, i)].cell + vector_of(t, i) * LANES);
        next[i] = step_of(cell, usual_rules(), units[i]);
    }
    EACH_MEMBER (t, i) {
        vec_store(s[direction_of(t, i)].hidden[!parity] + vector_of(t, i) * LANES, next[i].hidden);
        if (HAS_CELL_STATE(cell)) vec_store(s[direction_of(t, i)].cell + vector_of(t, i) * LANES, next[i].cell);
    }
}

INLINE void run_cell(const small_layer_job *jobs, isobit_cell cell, int directions) {
    const int64_t units = jobs->recurrent->k, vectors = div_up(units, LANES), stride = WIDEST_TILE / directions;
    _Alignas(ARENA_ALIGNMENT) small_state s[2];
    int parity = 0;
    for (int d = 0; d < directions; d++) {
        load_flushed(s[d].hidden[parity], jobs[d].initial_hidden, units);
        if (HAS_CELL_STATE(cell)) load_flushed(s[d].cell, jobs[d].initial_cell, units);
    }
    for (int64_t step = 0; step < jobs->steps; step++) {
        for (int d = 0; d < directions; d++) load_flushed(s[d].x, row_at(jobs[d].x, step), jobs->input->k);
        int64_t first = 0;
        for (; first + stride <= vectors; first += stride)
            step_tile(jobs, cell, s, parity, (small_tile){directions, WIDEST_TILE, first, vectors});
        if (directions == 1 && first < vectors) step_tile(jobs, cell, s, parity, (small_tile){1, 1, first, vectors});
        parity = !parity;
        for (int d = 0; d < directions && jobs->y.data; d++)
            store_unpadded(row_at(jobs[d].y, step), s[d].hidden[parity], units);
    }
    for (int d = 0; d < directions; d++) {
        store_unpadded(jobs[d].final_hidden, s[d].hidden[parity], units);
        if (HAS_CELL_STATE(cell)) store_unpadded(jobs[d].final_cell, s[d].cell, units);
    }
}

INLINE void run_directions(const small_layer_job *jobs, int directions) {
    if (jobs->cell == ISOBIT_LSTM) {
        run_cell(jobs, ISOBIT_LSTM, directions);
    } else {
        run_cell(jobs, ISOBIT_GRU, directions);
    }
}

static NOINLINE void run_both(const small_layer_job *jobs) { run_directions(jobs, 2); }

static void run(const small_layer_job *jobs, int directions) {
    ASSERT(jobs->input->type == ISOBIT_F32 && (jobs->cell == ISOBIT_LSTM || jobs->cell == ISOBIT_GRU));
    ASSERT(jobs->steps > 0 && jobs->input->k <= SMALL_LAYER_INPUTS && jobs->recurrent->k <= SMALL_LAYER_UNITS);
    if (directions == 2) {
        run_both(jobs);
    } else {
        run_directions(jobs, 1);
    }
}

const small_layer_kernels FOR_TARGET(small_layer) = {run};
