// The norms' routine: lays out scratch, deals the panels out to threads, and adds up the parameters' gradients.
#include "core/backend.h"
#include "core/threads.h"
#include "cpu/norm/tables.h"
#include "cpu/norm/tile.h"

typedef struct norm_job {
    const norm_plan *plan;
    float *chunk_sums; // [chunks][2][width]
    char *worker_scratch, *helper_scratch;
} norm_job;

static int64_t lay_out_job(const norm_plan *plan, char *scratch, norm_job *job) {
    arena memory = {scratch, 0};
    job->plan = plan;
    job->chunk_sums =
        TAKE(&memory, float, plan->weights ? mul_sat(2 * imax(plan->chunks, 1), sums_width(plan->weights)) : 0);
    if (scratch) memset(scratch, 0, (size_t)memory.used);
    job->worker_scratch = arena_take(&memory, plan->workers, plan->worker_bytes + plan->thread_bytes);
    job->helper_scratch = arena_take(&memory, plan->helpers - 1, plan->thread_bytes);
    return memory.used;
}

// How many of the parameters' gradients a panel has a part in.
static int64_t panel_weights(const norm_plan *plan, int64_t lines) {
    return plan->problem->elementwise ? plan->weights : lines;
}

static void lay_out_panel(const norm_plan *plan, arena *memory, panel *at) {
    const int64_t width = sums_width(plan->panel_lines);
    line_statistics *s = &at->statistics;
    float **arrays[] = {&s->scale,   &s->shift, &s->mean,           &s->remainder,     &s->rstd,    &s->offset,
                        &at->weight, &at->bias, &at->mean_gradient, &at->mean_dy_xhat, &at->largest};
    const int64_t repeated_width = repeats_terms(plan) ? sums_width(SUM_LANES * plan->panel_lines) : width;
    for (int i = 0; i < COUNT_OF(arrays); i++) *arrays[i] = TAKE(memory, float, repeated_width);
    at->segment_sums = TAKE(memory, float, plan->segments * 2 * width);
    // This keeps slow subnormals out of the padding.
    if (memory->memory) memset(memory->memory, 0, (size_t)memory->used);
    if (plan->weights)
        at->weight_sums =
            take_pairwise(plan->kernels, memory, panel_weights(plan, plan->panel_lines), plan->chunk_terms);
    at->plan = plan;
}

static void run_panel(panel *at, int64_t sample, range lines) {
    at->sample = sample;
    at->lines = lines;
    if (is_backward(at->plan->problem)) {
        isobit_backward_panel(at);
    } else {
        isobit_forward_panel(at);
    }
}

// The rows are counted through all the samples.
static void run_chain_of_rows(panel *at, int64_t chain) {
    const norm_plan *plan = at->plan;
    const int64_t lines = plan->problem->lines;
    const range rows = block_of(plan->problem->samples * lines, NORM_CHAIN_ROWS, chain);
    for (int64_t row = rows.first, end = rows.first + rows.count, count = 0; row < end; row += count) {
        count = imin(imin(end - row, lines - row % lines), plan->panel_lines);
        run_panel(at, row / lines, (range){row % lines, count});
    }
}

// For elementwise weights.
static void run_term(panel *at, int64_t term) {
    const norm_plan *plan = at->plan;
    if (plan->weights) memset(next_term(&at->weight_sums).x, 0, 2 * (size_t)at->weight_sums.width * sizeof(float));
    if (sums_chains_of_rows(plan)) {
        run_chain_of_rows(at, term);
    } else {
        run_panel(at, term / plan->panels_per_sample,
                  block_of(plan->problem->lines, plan->panel_lines, term % plan->panels_per_sample));
    }
    if (plan->weights) add_term_pairwise(&at->weight_sums, plan->weights);
}

// Where each line has a weight.
static void run_samples(panel *at, range samples, range lines) {
    const norm_plan *plan = at->plan;
    const int64_t copies = repeats_terms(plan) ? SUM_LANES : imin(plan->samples_per_panel, samples.count);
    isobit_read_parameter(plan->kernels, plan->problem->weight, NEUTRAL_WEIGHT, lines, at->weight);
    isobit_read_parameter(plan->kernels, plan->problem->bias, NEUTRAL_BIAS, lines, at->bias);
    if (copies > 1) plan->kernels->statistics->repeat(at->weight, lines.count, copies);
    if (copies > 1) plan->kernels->statistics->repeat(at->bias, lines.count, copies);
    for (int64_t done = 0, count = 0; done < samples.count; done += count) {
        count = imin(samples.count - done, plan->samples_per_panel);
        run_panel(at, samples.first + done, (range){lines.first, lines.count * count});
    }
}

static void run_chunk(const norm_job *job, panel *at, int64_t chunk, int64_t weight_panel) {
    const norm_plan *plan = job->plan;
    const norm_problem *p = plan->problem;
    const range lines = block_of(p->lines, plan->panel_lines, weight_panel),
                terms = block_of(plan->terms, plan->chunk_terms, chunk);
    if (!p->elementwise) run_samples(at, terms, lines);
    for (int64_t term = terms.first; p->elementwise && term < terms.first + terms.count; term++) run_term(at, term);
    if (!plan->weights) return;
    const sum_arrays totals = sums_from(sums_at(job->chunk_sums, sums_width(plan->weights), chunk), lines.first);
    finish_pairwise(&at->weight_sums, totals, panel_weights(plan, lines.count));
}

static void worker_task(void *work, int worker) {
    const norm_job *job = work;
    const norm_plan *plan = job->plan;
    char *own = job->worker_scratch + worker * (plan->worker_bytes + plan->thread_bytes);
    thread_scratch thread;
    panel at = {.eps = epsilon_of(plan->problem), .thread = &thread, .helper_scratch = job->helper_scratch};
    lay_out_panel(plan, &(arena){own, 0}, &at);
    isobit_lay_out_thread(plan, &(arena){own + plan->worker_bytes, 0}, &thread);
    const range tasks = split_evenly(plan->chunks * plan->weight_panels, plan->workers, worker);
    for (int64_t task = tasks.first; task < tasks.first + tasks.count; task++)
        run_chunk(job, &at, task / plan->weight_panels, task % plan->weight_panels);
}

static void store_gradients_task(void *work, int index) {
    (void)index;
    const norm_job *job = work;
    const norm_plan *plan = job->plan;
    const norm_problem *p = plan->problem;
    const int64_t width = sums_width(plan->weights);
    const sum_arrays totals = sums_at(job->chunk_sums, width, 0);
    sum_terms_pairwise(plan->kernels, job->chunk_sums, width, plan->chunks, plan->weights);
    if (p->dbias) isobit_move_floats(plan->kernels, SCATTER, p->dbias, (range){0, plan->weights}, totals.x);
    if (p->dweight) isobit_move_floats(plan->kernels, SCATTER, p->dweight, (range){0, plan->weights}, totals.xy);
}

static isobit_status plan_norm(isobit_plan *whole) {
    norm_plan *plan = whole->state;
    isobit_choose_norm_blocking(whole->context, whole->problem, plan);
    arena worker = {0}, thread = {0};
    panel unused_panel;
    thread_scratch unused_thread;
    lay_out_panel(plan, &worker, &unused_panel);
    isobit_lay_out_thread(plan, &thread, &unused_thread);
    plan->worker_bytes = worker.used;
    plan->thread_bytes = thread.used;
    whole->scratch_bytes = lay_out_job(plan, NULL, &(norm_job){0});
    return ISOBIT_OK;
}

static isobit_status run_norm(const isobit_plan *whole, char *scratch) {
    const norm_plan *plan = whole->state;
    norm_job job;
    lay_out_job(plan, scratch, &job);
    isobit_run_tasks(plan->context, plan->workers, worker_task, &job);
    if (plan->weights) isobit_run_tasks(plan->context, 1, store_gradients_task, &job);
    return ISOBIT_OK;
}

_Static_assert(sizeof(norm_plan) <= MAX_PLAN_STATE_BYTES, "a one-off call keeps its plan on the stack");

const routine isobit_cpu_norm = {&isobit_norm_operation, sizeof(norm_plan), plan_norm, .run = run_norm};
