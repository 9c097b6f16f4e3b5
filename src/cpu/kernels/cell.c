#include "cpu/kernels/cell.h"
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
    return p.at + LANES < r->width ? (place){p.row, p.at + LANES} : (place){p.row + 1, 0};
}

INLINE void store_state(const cell_rows *r, int formula, place p, unit_state next) {
    store_at(r->next_hidden, p.row, p.at, next.hidden);
    if (HAS_CELL_STATE(formula)) store_at(r->next_cell, p.row, p.at, next.cell);
}

INLINE unit_state step_at(const cell_rows *r, int formula, cell_rules rules, place p) {
    return step_of(formula, rules, load_unit(r, formula, rules, p.row, p.at));
}

// A cell is one long chain of dependent operations, so two go side by side. Returns the place that may be left over.
INLINE place step_pairs(const cell_rows *r, int formula, cell_rules rules) {
    place first = {0, 0};
    for (place second; (second = place_after(r, first)).row < r->rows; first = place_after(r, second)) {
        const unit_state one = step_at(r, formula, rules, first), other = step_at(r, formula, rules, second);
        store_state(r, formula, first, one);
        store_state(r, formula, second, other);
    }
    return first;
}

INLINE state_gradient load_gradient(const cell_rows *r, int formula, int64_t row, int64_t at) {
    const vec hidden = load_at(r->next_hidden, row, at);
    const vec cell = HAS_CELL_STATE(formula) ? load_at(r->next_cell, row, at) : vec_splat(0.0f);
    const vec peak = raise_peak(load_at(r->peak, row, at), vec_abs(hidden) + vec_abs(cell));
    store_at(r->peak, row, at, peak);
    const vec threshold = gradient_threshold(peak);
    return (state_gradient){flush_below(hidden, threshold), cell, threshold};
}

INLINE void gradient_unit(const cell_rows *r, int formula, cell_rules rules, int64_t row, int64_t at) {
    const state_gradient next = load_gradient(r, formula, row, at);
    const unit d = gradient_of(formula, rules, load_unit(r, formula, rules, row, at), next);
    if (formula == GRU_RESET_FORMULA) {
        store_at(r->preact_gradients, row, GRU_RESET * r->width + at, d.preact[GRU_RESET]);
        store_at(r->hidden_gradient, row, at, load_at(r->hidden_gradient, row, at) + d.hidden);
        return;
    }
    const int preacts = PREACTS_OF(formula);
    UNROLL
    for (int preact = 0; preact < preacts; preact++)
        store_at(r->preact_gradients, row, preact * r->width + at, d.preact[preact]);
    store_at(r->hidden_gradient, row, at, d.hidden);
    if (!HAS_CELL_STATE(formula)) return;
    store_at(r->next_cell, row, at, d.cell);
    UNROLL
    for (int which = 0; which < PEEPHOLES; which++)
        if (rules.peepholes)
            store_at(r->preact_gradients, row, (MAX_PREACTS + which) * r->width + at, d.peephole[which]);
}

INLINE void run_rows(const cell_rows *r, bool backward, int formula, cell_rules rules, bool paired) {
    for (place p = paired ? step_pairs(r, formula, rules) : (place){0, 0}; p.row < r->rows; p = place_after(r, p)) {
        if (backward) gradient_unit(r, formula, rules, p.row, p.at);
        if (!backward) store_state(r, formula, p, step_at(r, formula, rules, p));
    }
}

// Each formula is compiled twice: with the usual rules as constants, and with any rules.
INLINE void run_formula(const cell_rows *given, bool backward) {
    const cell_rows r = *given;
    const bool usual = r.rules->usual;
    ASSERT(r.width > 0 && r.width % LANES == 0 && r.formula >= 0 && r.formula <= GRU_RESET_FORMULA);
    UNROLL
    for (int formula = 0; formula <= GRU_RESET_FORMULA; formula++) {
        if (formula == r.formula && usual) run_rows(&r, backward, formula, usual_rules(), !backward);
        if (formula == r.formula && !usual) run_rows(&r, backward, formula, *r.rules, false);
    }
}

static void step(const cell_rows *rows) { run_formula(rows, false); }
static void gradient(const cell_rows *rows) { run_formula(rows, true); }

const cell_kernels FOR_TARGET(cell) = {step, gradient};
