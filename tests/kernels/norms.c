// The steps of a norm, and the kernels that turn its sums into statistics.
#include "cpu/kernels/norm.h"
#include "harness.h"

enum { ADD_RESIDUAL, REDUCE, NORMALISE, REDUCE_GRADIENT, INPUT_GRADIENT, ACROSS_LINES, FORWARD, BACKWARD, STATISTICS };
enum { COLUMNS = 16 }; // Added to one of those, if the lines are columns.

// An array for each term of a line, the sums, and the lanes of a reduction down columns.
enum { TERM_ARRAYS = 8, SUMS = TERM_ARRAYS, LANE_SUMS = SUMS + 2, LINE_ARRAYS = LANE_SUMS + 2 * SUM_LANES };

typedef struct norm_case {
    const cpu_kernels *kernels;
    int step;
    int64_t lines;
    norm_tile tile;
} norm_case;

static void call_statistics(const norm_case *c) {
    const statistics_kernels *k = c->kernels->statistics;
    const norm_tile *t = &c->tile;
    const measurement measured = {t->sums, c->lines, 3, t->centred, t->eps};
    k->sum_groups(t->sums.x, t->mean_gradient, c->lines, c->lines % 3 ? c->lines : c->lines / 3);
    k->repeat(t->lines.shift, c->lines / 3, 3);
    k->improve_frames(&t->lines, &measured);
    k->take_given(&t->lines, t->sums.xy, c->lines, t->eps);
    k->update_running(t->mean_gradient, 0.9f, t->lines.rstd, 0.1f, c->lines);
    k->take_saved(&t->lines, c->lines, c->lines % 3 ? 1 : 3);
    k->finalise(&t->lines, &measured);
    k->find_spread(t->mean_dy_xhat, t->centred, &t->lines, &measured);
    k->find_means(t->sums, &measured);
}

static void call_norm(void *work) {
    const norm_case *c = work;
    const norm_kernels *k = c->kernels->norm;
    const norm_tile *t = &c->tile;
    norm_kernel *const steps[] = {k->add_residual,    k->reduce,         k->normalise,
                                  k->reduce_gradient, k->input_gradient, k->reduce_across_lines};
    if (c->step < COUNT_OF(steps)) steps[c->step](t);
    if (c->step == STATISTICS) call_statistics(c);
    if (c->step != FORWARD && c->step != BACKWARD) return;
    const pipeline_kernels *pipeline = c->kernels->pipeline;
    t->sums.x[0] = (float)(c->step == FORWARD ? pipeline->forward : pipeline->backward)(t); // So that it is hashed.
}

static void draw_options(fixture *t, int step, norm_tile *tile) {
    const bool pipelined = step == FORWARD || step == BACKWARD, usual = t->timed || pipelined;
    tile->type = usual ? ISOBIT_F32 : draw_type(t);
    tile->elementwise = pipelined || step == ACROSS_LINES || (t->timed ? tile->lines_are_rows : one_in(t, 2));
    tile->centred = t->timed || one_in(t, 2);
    tile->activation.kind = usual || one_in(t, 2) ? ISOBIT_IDENTITY : one_in(t, 2) ? ISOBIT_RELU : ISOBIT_GELU;
    tile->rows = draw_size(t, tile->lines_are_rows ? 8 : t->timed || one_in(t, 2) ? COLUMN_TILE_LENGTH : 40);
    tile->columns = draw_size(t, !tile->lines_are_rows ? 64 : t->timed || one_in(t, 2) ? 1536 : 40);
    tile->block = 1;
    tile->starts_block = tile->ends_block = true;
    tile->eps = (epsilon){0x1p-16f, 0x1p-8f};
}

static float_matrix draw_line_arrays(fixture *t, int64_t lines, norm_tile *tile) {
    const float_matrix arrays = draw_floats(t, LINE_ARRAYS, round_up(lines, STRIP) + STRIP, 1);
    line_statistics *s = &tile->lines;
    float **pointers[] = {&s->scale,
                          &s->shift,
                          &s->mean,
                          &s->remainder,
                          &s->rstd,
                          &s->offset,
                          &tile->mean_gradient,
                          &tile->mean_dy_xhat,
                          &tile->sums.x,
                          &tile->sums.xy,
                          &tile->lane_sums.x};
    for (int i = 0; i < COUNT_OF(pointers); i++) *pointers[i] = matrix_at(arrays, i, 0).data;
    tile->lane_sums.xy = matrix_at(arrays, LANE_SUMS + SUM_LANES, 0).data;
    tile->lane_stride = arrays.stride;
    for (int64_t line = 0; line < arrays.stride; line++) s->scale[line] = 1, tile->sums.xy[line] += 1;
    return arrays;
}

static void test_norm(fixture *t, const cpu_kernels *kernels, int variant) {
    norm_case c = {kernels, variant % COLUMNS, .tile.lines_are_rows = variant < COLUMNS};
    norm_tile *tile = &c.tile;
    draw_options(t, c.step, tile);
    c.lines = tile->lines_are_rows ? tile->rows : tile->columns;
    const int64_t length = tile->lines_are_rows ? tile->columns : tile->rows;
    const int64_t results = c.step == ACROSS_LINES ? length : c.lines;
    const float_matrix arrays = draw_line_arrays(t, imax(c.lines, results), tile);
    for (int which = 0; which < NORM_OPERANDS; which++)
        if (which == NORM_X || which == NORM_DY || which == NORM_RESULT ||
            (which == NORM_RESIDUAL && c.step == ADD_RESIDUAL))
            tile->operand[which] = draw_matrix(t, tile->type, tile->rows, tile->columns, 1);
    tile->weight = draw_floats(t, 1, tile->elementwise ? length : c.lines, tile->elementwise ? 1 : STRIP).data;
    tile->bias = draw_floats(t, 1, tile->elementwise ? length : c.lines, tile->elementwise ? 1 : STRIP).data;
    call_kernel(t, call_norm, &c);
    hash_matrix(t, tile->type, tile->operand[NORM_RESULT], tile->rows, tile->columns);
    hash_floats(t, arrays, LANE_SUMS, c.step == FORWARD ? imax((int64_t)tile->sums.x[0], 0) : results);
}

#define BOTH_WAYS(name, step) \
    {"norm " name " rows", test_norm, step}, { "norm " name " columns", test_norm, (step) + COLUMNS }

const kernel_test norm_tests[] = {
    {"norm add_residual", test_norm, ADD_RESIDUAL},
    BOTH_WAYS("reduce", REDUCE),
    BOTH_WAYS("normalise", NORMALISE),
    BOTH_WAYS("reduce_gradient", REDUCE_GRADIENT),
    BOTH_WAYS("input_gradient", INPUT_GRADIENT),
    {"norm reduce_across_lines", test_norm, ACROSS_LINES + COLUMNS},
    {"norm pipeline forward", test_norm, FORWARD},
    {"norm pipeline backward", test_norm, BACKWARD},
    {"norm statistics", test_norm, STATISTICS + COLUMNS},
    {0},
};
