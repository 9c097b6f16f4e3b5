#include "cpu/kernels/cell.h"
#include "core/arena.h"
#include "cpu/simd/vec.h"
#include "formulas/cell.h"

INLINE vec load_at(float_matrix m, int64_t row, int64_t at) { return vec_load(matrix_at(m, row, at).data); }
INLINE void store_at(float_matrix m, int64_t row, int64_t at, vec x) { vec_store(matrix_at(m, row, at).data, x); }

INLINE unit load_unit(const cell_rows *r, int formula, cell_rules rules, int64_t row, int64_t at) {
    unit u = zero_unit();
    const int preacts = PREACTS_OF(formula);
    UNROLL
    for (int preact = 0; preact < preacts; preact++)
        u.preact[preact] = load_at(r->preacts, row, preact * r->width + at);
    if (!HAS_CELL_STATE(formula)) {
        u.hidden = load_at(r->hidden, row, at);
        if (rules.attends) u.attention = vec_splat(*matrix_at(r->attention, row, 0).data);
        return u;
    }
    u.cell = load_at(r->cell, row, at);
    UNROLL
    for (int which = 0; which < PEEPHOLES; which++)
        if (rules.peepholes) u.peephole[which] = vec_load(r->peepholes + which * r->width + at);
    return u;
}

typedef struct place {
    int64_t row, at;
} place;

INLINE place place_after(const cell_rows *r, place p) {
    return p.at + LANES < r->units ? (place){p.row, p.at + LANES} : (place){p.row + 1, 0};
}

// The next state, or in backward the gradients and the raised peak.
typedef struct cell_result {
    unit values;
    vec peak;
} cell_result;

INLINE cell_result compute_at(const cell_rows *r, bool backward, int formula, cell_rules rules, place p) {
    const unit u = load_unit(r, formula, rules, p.row, p.at);
    if (!backward) {
        const unit_state next = step_of(formula, rules, u);
        return (cell_result){.values = {.hidden = next.hidden, .cell = next.cell}};
    }
    const vec hidden = load_at(r->next_hidden, p.row, p.at);
    const vec cell = HAS_CELL_STATE(formula) ? load_at(r->next_cell, p.row, p.at) : vec_splat(0.0f);
    const vec peak = raise_peak(load_at(r->peak, p.row, p.at), vec_abs(hidden) + vec_abs(cell));
    const vec threshold = gradient_threshold(peak);
    return (cell_result){
        gradient_of(formula, rules, u, (state_gradient){flush_below(hidden, threshold), cell, threshold}), peak};
}

INLINE void store_result(const cell_rows *r, bool backward, int formula, cell_rules rules, place p,
                         cell_result result) {
    const unit d = result.values;
    const int preacts = PREACTS_OF(formula);
    if (backward) store_at(r->peak, p.row, p.at, result.peak);
    if (backward && formula == GRU_RESET_FORMULA) {
        store_at(r->preact_gradients, p.row, GRU_RESET * r->width + p.at, d.preact[GRU_RESET]);
        store_at(r->hidden_gradient, p.row, p.at, load_at(r->hidden_gradient, p.row, p.at) + d.hidden);
        return;
    }
    store_at(backward ? r->hidden_gradient : r->next_hidden, p.row, p.at, d.hidden);
    if (HAS_CELL_STATE(formula)) store_at(r->next_cell, p.row, p.at, d.cell);
    if (!backward) return;
    UNROLL
    for (int preact = 0; preact < preacts; preact++)
        store_at(r->preact_gradients, p.row, preact * r->width + p.at, d.preact[preact]);
    if (!HAS_CELL_STATE(formula) && rules.attends)
        store_at(r->preact_gradients, p.row, preacts * r->width + p.at, d.attention);
    UNROLL
    for (int which = 0; which < PEEPHOLES; which++)
        if (HAS_CELL_STATE(formula) && rules.peepholes)
            store_at(r->preact_gradients, p.row, (MAX_PREACTS + which) * r->width + p.at, d.peephole[which]);
}

// A cell is one long chain of dependent operations, so with the usual rules two go side by side.
INLINE void run_rows(const cell_rows *r, bool backward, int formula, cell_rules rules, bool paired) {
    place p = {0, 0};
    for (place next; paired && (next = place_after(r, p)).row < r->rows; p = place_after(r, next)) {
        const cell_result one = compute_at(r, backward, formula, rules, p),
                          other = compute_at(r, backward, formula, rules, next);
        store_result(r, backward, formula, rules, p, one);
        store_result(r, backward, formula, rules, next, other);
    }
    for (; p.row < r->rows; p = place_after(r, p))
        store_result(r, backward, formula, rules, p, compute_at(r, backward, formula, rules, p));
}

// Each formula is compiled twice: with the usual rules as constants, and with any rules.
INLINE void run_formula(const cell_rows *given, bool backward) {
    const cell_rows r = *given;
    const bool usual = r.rules->usual && (INLINED_BACKWARD || !backward);
    ASSERT(r.units > 0 && r.width >= r.units && (!backward || r.width % LANES == 0));
    ASSERT(r.formula >= 0 && r.formula <= GRU_RESET_FORMULA);
    UNROLL
    for (int formula = 0; formula <= GRU_RESET_FORMULA; formula++) {
        if (formula == r.formula && usual) run_rows(&r, backward, formula, usual_rules(), LANES > 1 || !backward);
        if (formula == r.formula && !usual) run_rows(&r, backward, formula, *r.rules, false);
    }
}

static NOINLINE void step_rows(const cell_rows *rows) { run_formula(rows, false); }
static NOINLINE void gradient_rows(const cell_rows *rows) { run_formula(rows, true); }

// Rows of few units would leave vectors mostly empty. So they are copied end to end, and taken as one long row.

enum { JOINED_UNITS = 256, JOINED_WIDTH = JOINED_UNITS + 2 * LANES };

typedef struct joined_rows {
    float preacts[MAX_PREACTS][JOINED_WIDTH]; // Their gradients replace them.
    float state[JOINED_WIDTH];                // The cell, or the hidden state if there is none.
    float next_hidden[JOINED_WIDTH], next_cell[JOINED_WIDTH], peak[JOINED_WIDTH];
} joined_rows;

INLINE bool gains_by_joining(const cell_rows *r) {
    return LANES > 1 && r->rows > 2 && 8 * r->units <= 5 * round_up(r->units, LANES) && !r->rules->peepholes &&
           !r->rules->attends && r->formula != GRU_RESET_FORMULA;
}

INLINE void copy_rows(float_matrix to, float_matrix from, int64_t rows, int64_t units) {
    for (int64_t row = 0; row < rows; row++) {
        store_at(to, row, 0, load_at(from, row, 0));
        if (units > LANES) store_at(to, row, LANES, load_at(from, row, LANES));
    }
}

// Each row's padding is overwritten by the next row.
INLINE float_matrix join(float *joined, float_matrix from, range rows, int64_t units) {
    vec_store(joined + rows.count * units, vec_splat(0.0f));
    copy_rows((float_matrix){joined, units}, matrix_at(from, rows.first, 0), rows.count, units);
    return (float_matrix){joined, 0};
}

INLINE void split(float_matrix to, float *joined, range rows, int64_t units) {
    copy_rows(matrix_at(to, rows.first, 0), (float_matrix){joined, units}, rows.count, units);
}

INLINE void run_joined(const cell_rows *r, bool backward, range rows, joined_rows *j) {
    const int64_t units = r->units, preacts = PREACTS_OF(r->formula);
    const bool has_cell = HAS_CELL_STATE(r->formula);
    cell_rows one = {r->formula, r->rules, 1, rows.count * units, JOINED_WIDTH, .preacts = {j->preacts[0], 0}};
    one.preact_gradients = one.preacts;
    one.hidden = one.cell = (float_matrix){j->state, 0};
    one.next_hidden = one.hidden_gradient = (float_matrix){j->next_hidden, 0};
    one.next_cell = (float_matrix){j->next_cell, 0};
    for (int64_t preact = 0; preact < preacts; preact++)
        join(j->preacts[preact], matrix_at(r->preacts, 0, preact * r->width), rows, units);
    if (r->formula != ISOBIT_RNN) join(j->state, has_cell ? r->cell : r->hidden, rows, units);
    if (backward) {
        join(j->next_hidden, r->next_hidden, rows, units);
        if (has_cell) join(j->next_cell, r->next_cell, rows, units);
        one.peak = join(j->peak, r->peak, rows, units);
    }
    (backward ? gradient_rows : step_rows)(&one);
    vec_store(j->next_hidden + round_up(one.units, LANES), vec_splat(0.0f));
    vec_store(j->next_cell + round_up(one.units, LANES), vec_splat(0.0f));
    split(backward ? r->hidden_gradient : r->next_hidden, j->next_hidden, rows, units);
    if (has_cell) split(r->next_cell, j->next_cell, rows, units);
    if (!backward) return;
    split(r->peak, j->peak, rows, units);
    for (int64_t preact = 0; preact < preacts; preact++)
        split(matrix_at(r->preact_gradients, 0, preact * r->width), j->preacts[preact], rows, units);
}

static NOINLINE void run_all_joined(const cell_rows *r, bool backward) {
    _Alignas(ARENA_ALIGNMENT) joined_rows joined;
    const int64_t together = r->rows * r->units <= JOINED_UNITS ? r->rows : JOINED_UNITS / r->units;
    for (int64_t first = 0; first < r->rows; first += together)
        run_joined(r, backward, (range){first, imin(together, r->rows - first)}, &joined);
}

static void step(const cell_rows *r) { gains_by_joining(r) ? run_all_joined(r, false) : step_rows(r); }
static void gradient(const cell_rows *r) { gains_by_joining(r) ? run_all_joined(r, true) : gradient_rows(r); }

const cell_kernels FOR_TARGET(cell) = {step, gradient};
