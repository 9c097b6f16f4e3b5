#include "cpu/recurrent/weight_gradients.h"
#include "core/threads.h"
#include "cpu/recurrent/threading.h"

static matrix_sums take_sums(arena *memory, int64_t rows, int64_t columns) {
    return (matrix_sums){take_rows(memory, rows, columns), .columns = columns};
}

void isobit_lay_out_gradients(const cpu_kernels *kernels, const layer_spec *spec, int64_t rows, arena *memory,
                              weight_gradients *g) {
    *g = (weight_gradients){spec, padded_width(kernels, spec->units), .preacts = gradient_preacts(spec)};
    g->x = isobit_take_packed(kernels, memory, ISOBIT_F32, spec->inputs, rows);
    g->hidden = isobit_take_packed(kernels, memory, ISOBIT_F32, spec->outputs, rows);
    g->inner = isobit_take_packed(kernels, memory, ISOBIT_F32, has_inner(spec) ? spec->units : 0, rows);
    g->transposed = take_rows(memory, padded_width(kernels, imax(spec->units, spec->outputs)), rows);
    g->block_sums = take_rows(memory, 1, g->preacts * g->width);

    g->preact_sums = take_rows(memory, 1, g->preacts * g->width);
    g->zeros = take_rows(memory, 1, imax(spec->inputs, imax(spec->units, spec->outputs)));
    for (int gate = 0; gate < spec->gates; gate++) {
        g->input[gate] = take_sums(memory, spec->units, spec->inputs);
        g->recurrent[gate] = take_sums(memory, spec->units, spec->outputs);
    }
    g->projection = take_sums(memory, spec->projected ? spec->outputs : 0, spec->units);
}

static void choose_place(matrix_sums *sums, const isobit_tensor *to) {
    const bool suits = is_given(to) && is_aligned_f32(to->type, origin_of(to)) && to->strides[1] == 1;
    sums->current = suits ? (float_matrix){(float *)origin_of(to), to->strides[0]} : sums->own;
}

void isobit_start_gradients(weight_gradients *g, const layer_weights *to) {
    g->has_sums = false;
    clear_rows(g->preact_sums, 1);
    clear_rows(g->zeros, 1);
    for (int gate = 0; gate < g->spec->gates; gate++) {
        choose_place(&g->input[gate], &to->input[gate].weights);
        choose_place(&g->recurrent[gate], &to->recurrent[gate].weights);
    }
    choose_place(&g->projection, &to->projection.weights);
}

// Each task takes some of the outputs of every matrix, so that its part of the sums stays in its own cache.
typedef struct gradient_job {
    gemm_context with;
    const weight_gradients *g;
    const gradient_block *block;
    int tasks;
} gradient_job;

// Packs what a matrix multiplied, so that the rows become K.
static void pack_rows(const gradient_job *job, packed_matrix to, float_matrix inputs, int task) {
    const cpu_kernels *kernels = job->with.kernels;
    const range panels = split_evenly(to.panels, job->tasks, task);
    for (int64_t panel = panels.first; panel < panels.first + panels.count; panel++)
        kernels->matrix->copy((float_matrix){(void *)(to.data + panel * to.panel_bytes), kernels->lanes},
                              matrix_at(inputs, 0, panel * kernels->lanes), to.k, kernels->lanes);
}

static void pack_task(void *work, int task) {
    const gradient_job *job = work;
    pack_rows(job, job->g->x, job->block->x, task);
    pack_rows(job, job->g->hidden, job->block->rows.hidden, task);
    pack_rows(job, job->g->inner, job->block->rows.inner, task);
}

// Makes rows of some columns. The GEMM would otherwise take a few bytes from each cache line.
static void transpose_columns(const gradient_job *job, float_matrix gradients, range own) {
    job->with.kernels->matrix->transpose(matrix_at(job->g->transposed, own.first, 0),
                                         matrix_at(gradients, 0, own.first), job->block->rows.count, own.count);
}

// sums[output][input] += Σ transposed[output][row] · inputs[row][input]
static void add_outer_product(const gradient_job *job, matrix_sums sums, range own, packed_matrix inputs) {
    const float_matrix c = matrix_at(sums.current, own.first, 0), zeros = {job->g->zeros.data, 0};
    const gemm_term term = {matrix_at(job->g->transposed, own.first, 0), .b = &inputs};
    const int missing = sums.current.data == sums.own.data ? 0 : missing_lanes(job->with.kernels, sums.columns);
    isobit_gemm(&job->with, &(gemm){own.count, job->g->has_sums ? c : zeros, c, &term, 1, .missing_lanes = missing});
}

static void add_preact_sums(const gradient_job *job, int64_t first, int64_t count) {
    const cpu_kernels *kernels = job->with.kernels;
    const float_matrix block = {job->g->block_sums.data + first, 0};
    memset(block.data, 0, (size_t)padded_width(job->with.kernels, count) * sizeof(float));
    kernels->matrix->add(block, matrix_at(job->block->dpreacts, 0, first), job->block->rows.count, count);
    kernels->matrix->add(matrix_at(job->g->preact_sums, 0, first), block, 1, count);
}

static void gate_task(void *work, int task) {
    const gradient_job *job = work;
    const weight_gradients *g = job->g;
    const range own = own_columns(job->with.kernels, g->spec->units, job->tasks, task);
    if (own.count == 0) return;
    for (int gate = 0; gate < g->spec->gates; gate++) {
        const int preact = recurrent_preact(g->spec, gate);
        const bool reset = g->spec->cell == ISOBIT_GRU_RESET_FIRST && gate == GRU_CANDIDATE;
        transpose_columns(job, matrix_at(job->block->dpreacts, 0, gate * g->width), own);
        add_outer_product(job, g->input[gate], own, g->x);
        if (preact != gate) transpose_columns(job, matrix_at(job->block->dpreacts, 0, preact * g->width), own);
        add_outer_product(job, g->recurrent[gate], own, reset ? g->inner : g->hidden);
    }
    // Each column is a chain, so it pays to take as many at once as lie together.
    if (job->tasks == 1) add_preact_sums(job, 0, g->preacts * g->width);
    for (int64_t preact = 0; job->tasks > 1 && preact < g->preacts; preact++)
        add_preact_sums(job, preact * g->width + own.first, own.count);
}

static void projection_task(void *work, int task) {
    const gradient_job *job = work;
    const range own = own_columns(job->with.kernels, job->g->spec->outputs, job->tasks, task);
    if (own.count == 0) return;
    transpose_columns(job, job->block->dy, own);
    add_outer_product(job, job->g->projection, own, job->g->inner);
}

void isobit_add_gradients(const isobit_context *context, weight_gradients *g, const gradient_block *block) {
    const cpu_kernels *kernels = kernels_of(context);
    const int64_t rows = g->x.k = g->hidden.k = g->inner.k = block->rows.count;
    const int tasks = (int)imin(step_threads(context, g->spec, rows), g->width / kernels->lanes);
    gradient_job job = {{context, kernels, .adds_initial_last = true}, g, block, tasks};
    isobit_run_tasks(context, tasks, pack_task, &job);
    isobit_run_tasks(context, tasks, gate_task, &job);
    if (g->spec->projected) isobit_run_tasks(context, tasks, projection_task, &job);
    g->has_sums = true;
}

static void store(const cpu_kernels *kernels, const isobit_tensor *to, float_matrix sums) {
    if (!is_given(to) || element_count(to) == 0) return;
    const element_rows rows = {run_along(to, to->rank - 1, 0), pitch_of(to, 0)};
    isobit_move_rows(kernels, rows, float_rows(sums.data, sums.stride), to->rank == 2 ? to->shape[0] : 1,
                     to->shape[to->rank - 1]);
}

static void store_matrix(const cpu_kernels *kernels, const weight_gradients *g, const isobit_tensor *to,
                         matrix_sums sums) {
    if (!g->has_sums) store(kernels, to, (float_matrix){g->zeros.data, 0});
    if (g->has_sums && sums.current.data == sums.own.data) store(kernels, to, sums.own);
}

void isobit_store_gradients(const cpu_kernels *kernels, const weight_gradients *g, const layer_weights *to) {
    const float_matrix preacts = {g->preact_sums.data, g->width};
    for (int gate = 0; gate < g->spec->gates; gate++) {
        store_matrix(kernels, g, &to->input[gate].weights, g->input[gate]);
        store_matrix(kernels, g, &to->recurrent[gate].weights, g->recurrent[gate]);
        store(kernels, &to->bias[gate], matrix_at(preacts, gate, 0));
        store(kernels, &to->recurrent_bias[gate], matrix_at(preacts, recurrent_preact(g->spec, gate), 0));
    }
    for (int which = 0; g->spec->rules[0].peepholes && which < PEEPHOLES; which++)
        store(kernels, &to->peepholes[which], matrix_at(preacts, MAX_PREACTS + which, 0));
    store_matrix(kernels, g, &to->projection.weights, g->projection);
}
