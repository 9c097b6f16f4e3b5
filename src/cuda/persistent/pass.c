// A pass over a layer on the persistent path. In each span, GEMMs compute what does not depend on the step
// before, and one launch takes the steps. They work on the caller's tensors in place wherever those have the right
// layout.
#include "cuda/blas.h"
#include "cuda/launch.h"
#include "cuda/persistent/config.h"
#include "cuda/persistent/small_plan.h"
#include "gpu/recurrent/gradients.h"
#include "gpu/recurrent/moves.h"
#include "gpu/recurrent/steps.h"

static DEFINE_JOB_TYPE(persistent_job_type, persistent_job, PERSISTENT_POINTERS);
static DEFINE_JOB_TYPE(ring_job_type, ring_job, RING_POINTERS);

typedef struct persistent_pass {
    layer_pass pass;
    persistent_config forward, backward;
    char *ring, *streamed;

    // A span's rows.
    matrices inputs, hidden, preact_gradients; // Operands.
    matrices input_sums, results;              // f32. The results are y, dy or dx.
    matrices recomputed;                       // A tape, with its planes side by side.
    weight_sums sums;
} persistent_pass;

static bool recomputes(const layer_pass *pass) { return pass->backward && tape_kind_of(pass->problem) == STATES_ONLY; }

static int most_streamed(const persistent_config *config) {
    return config->may_stream ? config->k_blocks - REGISTER_K_BLOCKS : 0;
}

// The size of each part depends on neither the configuration nor the tensors' layouts, so that a smaller call never
// needs more.
static void take_scratch(persistent_pass *p) {
    const layer_pass *pass = &p->pass;
    const layer_spec *spec = pass->spec;
    const int64_t width = padded(spec->units), inputs = padded(spec->inputs), room = pass->room;
    arena *scratch = &pass->plan->scratch;
    p->ring =
        TAKE(scratch, char, isobit_cuda_most_ring_bytes(device_of(pass->plan->context), pass->problem, pass->backward));
    p->streamed = arena_take(scratch, imax(most_streamed(&p->forward), most_streamed(&p->backward)),
                             (int64_t)pass->plan->sm_count * PERSISTENT_WARPS * LARGEST_K_BLOCK_BYTES);
    p->inputs = take_rows_of(pass, spec->precision, room, inputs);
    p->results = take_rows_of(pass, ISOBIT_F32, room, pass->backward ? imax(width, inputs) : width);
    if (!pass->backward || recomputes(pass)) p->input_sums = take_rows_of(pass, ISOBIT_F32, room, spec->gates * width);
    if (!pass->backward) return;
    if (recomputes(pass))
        p->recomputed = take_rows_of(pass, ISOBIT_F32, room, (state_planes(spec) + spec->preacts) * width);
    p->hidden = take_rows_of(pass, spec->precision, room, width);
    p->preact_gradients = take_rows_of(pass, spec->precision, room, spec->preacts * width);
    p->sums = isobit_gpu_take_sums(pass);
}

// Whether rows of a tensor can be taken so many elements at a time, as operands or as f32.
static bool has_rows_of(const layer_pass *pass, const isobit_tensor *tensor, int elements) {
    const int64_t size = size_of(tensor->type),
                  offsets = (int64_t)(uintptr_t)origin_of(tensor) | pitch_of(tensor, 0) | pitch_of(tensor, 1);
    return !pass->problem->lengths && (tensor->type == pass->spec->precision || tensor->type == ISOBIT_F32) &&
           iabs(pitch_of(tensor, 0)) <= INT32_MAX && iabs(pitch_of(tensor, 1)) <= INT32_MAX &&
           tensor->shape[2] % elements == 0 && pitch_of(tensor, 2) == size && offsets % (elements * size) == 0;
}

// The span's part of x or dx, if it is a matrix with the span's rows in their order.
static bool is_matrix(const layer_pass *pass, const isobit_tensor *tensor, matrices *rows) {
    if (pass->problem->direction != ISOBIT_FORWARD || !has_rows_of(pass, tensor, PADDING) ||
        !is_even(tensor, axes_from(0, 2)))
        return false;
    const int64_t pitch = pitch_along(tensor, axes_from(0, 2));
    *rows = (matrices){origin_of(tensor) + pass->earlier_rows * pitch, pitch, 0, tensor->type};
    return pitch >= tensor->shape[2] * size_of(tensor->type);
}

// An exact forward pass always moves x, since that flushes its subnormals.
static isobit_status find_inputs(const persistent_pass *p, matrices *inputs) {
    const isobit_tensor *x = p->pass.problem->x;
    const bool flushes = is_exact(p->pass.spec) && (!p->pass.backward || recomputes(&p->pass));
    if (!flushes && x->type == p->inputs.type && is_matrix(&p->pass, x, inputs)) return ISOBIT_OK;
    *inputs = p->inputs;
    return isobit_gpu_move_inputs(&p->pass, INWARD, x, p->inputs);
}

// Points the job at y or dy, and returns whether those have to be moved to or from the rows of results.
static bool aim_at_outputs(const persistent_pass *p, persistent_job *job) {
    const layer_pass *pass = &p->pass;
    const layer_problem *problem = pass->problem;
    if (!is_given(problem->y)) return false;
    const bool in_place = has_rows_of(pass, problem->y, 2) && pass->spec->units % 2 == 0 &&
                          (pass->backward || problem->direction != ISOBIT_BOTH_SUMMED);
    job->output_columns = job->units;
    job->outputs_by_row = !in_place;
    job->wide_outputs = !in_place || problem->y->type == ISOBIT_F32;
    for (int direction = 0; direction < pass->directions; direction++) {
        isobit_tensor half;
        const isobit_tensor *y = output_of(problem, direction, &half);
        const bool reversed = runs_reversed(problem, direction);
        const int64_t first = first_time_step(pass, direction), pitch = pitch_of(y, 0);
        job->outputs[direction] = in_place ? (output_rows){origin_of(y) + first * pitch,
                                                           (int)(reversed ? -pitch : pitch), (int)pitch_of(y, 1)}
                                           : (output_rows){one_direction(p->results, direction).data,
                                                           (int)p->results.pitch, (int)p->results.pitch};
    }
    return !in_place;
}

static void aim_at_tape(const persistent_pass *p, persistent_job *job) {
    const layer_pass *pass = &p->pass;
    const layer_tape *tape = pass->problem->tape;
    const int64_t pitch = job->width * (int64_t)sizeof(float);
    if (recomputes(pass)) {
        job->tape = p->recomputed;
        job->tape_plane_pitch = pitch;
    } else if (tape_kind_of(pass->problem) == WITH_PREACTS) {
        char *first = origin_of(&tape->hidden);
        job->tape = (matrices){first + pass->earlier_rows * pitch, pitch,
                               origin_of(&tape[pass->directions - 1].hidden) - first, ISOBIT_F32};
        job->tape_plane_pitch = (origin_of(&tape->preacts[0]) - first) / state_planes(pass->spec);
    }
}

static persistent_job job_of(const persistent_pass *p, bool backward) {
    const layer_pass *pass = &p->pass;
    const layer_spec *spec = pass->spec;
    persistent_job job = {backward ? p->backward : p->forward,
                          pass->offsets,
                          pass->directions,
                          .units = (int)spec->units,
                          padded(spec->units),
                          {spec->rules[0], spec->rules[1]},
                          pass->layer.recurrent.weights,
                          pass->layer.bias,
                          pass->layer.peepholes,
                          backward ? p->preact_gradients : p->input_sums,
                          .carried = backward ? pass->gradients : pass->values,
                          pass->at,
                          p->ring,
                          p->streamed};
    aim_at_tape(p, &job);
    return job;
}

static const void *kernel_of(const layer_spec *spec, persistent_variant v) {
    if (spec->precision == ISOBIT_F32)
        return spec->tf32 ? isobit_cuda_persistent_tf32(v) : isobit_cuda_persistent_f32(v);
    return spec->precision == ISOBIT_BF16 ? isobit_cuda_persistent_bf16(v) : isobit_cuda_persistent_f16(v);
}

static isobit_status clear_ring(const layer_pass *pass, const persistent_job *job, int64_t groups, int operands) {
    const ring_job ring = {job->ring, groups * RING_SLOTS * job->config.receive_bytes, job->config.receive_pitch,
                           operands * job->width * size_of(pass->spec->precision)};
    const launch_shape shape = {div_up(ring.bytes / CHUNK_BYTES, MAX_BLOCK_THREADS), MAX_BLOCK_THREADS, 1,
                                .cluster = 1};
    return isobit_cuda_add_launch(pass->plan, isobit_cuda_ring_kernel(), shape, ring_job_type(), &ring);
}

// The hardware takes blocks and clusters in waves by itself. A grid's block groups have a launch for each wave.
static isobit_status plan_steps(const layer_pass *pass, persistent_job *job, bool backward) {
    const persistent_config *config = &job->config;
    const bool grid = config->scope == GRID;
    const void *kernel = kernel_of(pass->spec, (persistent_variant){pass->spec->cell, backward, grid,
                                                                    !job->rules[0].usual || !job->rules[1].usual});
    const int groups = config->groups * pass->directions, at_once = grid ? config->groups_at_once : groups;
    const int cluster = config->scope == CLUSTER ? config->blocks : 1;
    for (job->first_group = 0; job->first_group < groups; job->first_group += at_once) {
        const int64_t now = imin(at_once, groups - job->first_group);
        if (grid) TRY(clear_ring(pass, job, now, backward ? pass->spec->gates : 1));
        const launch_shape shape = {now * config->blocks, MAX_BLOCK_THREADS,  1, cluster,
                                    config->end,          .cooperative = grid};
        TRY(isobit_cuda_add_launch(pass->plan, kernel, shape, persistent_job_type(), job));
    }
    return ISOBIT_OK;
}

static isobit_status gemm(const layer_pass *pass, gemm_job job) {
    return isobit_cuda_plan_gemm(pass->plan, &job, pass->workspace);
}

static isobit_status multiply_inputs(const persistent_pass *p, matrices inputs) {
    const layer_pass *pass = &p->pass;
    gemm_job sums = overwriting_gemm(pass, p->input_sums, inputs, pass->layer.input);
    if (is_exact(pass->spec)) sums.bias = (float *)pass->layer.bias.data;
    return sums.bias ? isobit_gpu_tiled_gemm(pass->plan, &sums) : gemm(pass, sums);
}

static isobit_status forward_steps(const persistent_pass *p, matrices inputs, persistent_job *job) {
    TRY(multiply_inputs(p, inputs));
    return plan_steps(&p->pass, job, false);
}

static isobit_status small_span(const persistent_pass *p, int64_t span) {
    matrices inputs;
    TRY(find_inputs(p, &inputs));
    TRY(multiply_inputs(p, inputs));
    return isobit_cuda_plan_small_steps(&p->pass, p->input_sums, span);
}

static isobit_status forward_span(const persistent_pass *p) {
    const layer_pass *pass = &p->pass;
    matrices inputs;
    persistent_job job = job_of(p, false);
    const bool moved = aim_at_outputs(p, &job);
    if (tape_kind_of(pass->problem) == STATES_ONLY) TRY(isobit_gpu_move_tape(pass, OUTWARD));
    TRY(find_inputs(p, &inputs));
    TRY(forward_steps(p, inputs, &job));
    return moved ? isobit_gpu_move_outputs(pass, OUTWARD, p->results) : ISOBIT_OK;
}

static isobit_status write_input_gradient(const persistent_pass *p) {
    const layer_pass *pass = &p->pass;
    const packed_matrix weights = pass->layer.input;
    matrices dx;
    const bool in_place = is_matrix(pass, pass->problem->dx, &dx);
    gemm_job job = overwriting_gemm(pass, in_place ? dx : p->results, p->preact_gradients,
                                    float_weights(weights.weights, weights.columns, weights.k));
    job.transposed_weights = true;
    TRY(gemm(pass, job));
    return in_place ? ISOBIT_OK : isobit_gpu_move_inputs(pass, OUTWARD, pass->problem->dx, p->results);
}

static isobit_status add_weight_gradients(const persistent_pass *p, matrices inputs, matrices hidden) {
    const layer_pass *pass = &p->pass;
    const packed_matrix input = pass->layer.input, recurrent = pass->layer.recurrent;
    const matrices through_recurrent =
        part_of(p->preact_gradients, preact_columns(pass, first_recurrent_preact(pass->spec), 0).first);
    if (hidden.type != p->hidden.type) {
        TRY(isobit_gpu_copy_rows(pass, hidden, p->hidden, pass->rows, recurrent.k));
        hidden = p->hidden;
    }
    TRY(gemm(pass, isobit_gpu_outer_product(pass, p->sums.input, inputs, input.k, p->preact_gradients, input.columns)));
    return gemm(pass, isobit_gpu_outer_product(pass, p->sums.recurrent, hidden, recurrent.k, through_recurrent,
                                               recurrent.columns));
}

static isobit_status backward_span(const persistent_pass *p) {
    const layer_pass *pass = &p->pass;
    matrices inputs = {0};
    if (p->sums.wanted || recomputes(pass)) TRY(find_inputs(p, &inputs));
    if (recomputes(pass)) {
        persistent_job again = job_of(p, false);
        TRY(isobit_gpu_move_tape(pass, INWARD));
        TRY(forward_steps(p, inputs, &again));
    }
    persistent_job job = job_of(p, true);
    if (aim_at_outputs(p, &job)) TRY(isobit_gpu_move_outputs(pass, INWARD, p->results));
    TRY(plan_steps(pass, &job, true));
    if (is_given(pass->problem->dx)) TRY(write_input_gradient(p));
    return p->sums.wanted ? add_weight_gradients(p, inputs, job.tape) : ISOBIT_OK;
}

static isobit_status plan_forward(persistent_pass *p) {
    layer_pass *pass = &p->pass;
    const bool small = p->forward.small;
    if (!small) TRY(isobit_gpu_move_state(pass, INWARD, pass->problem->before, pass->values));
    for (int64_t span = 0; span < pass->spans; span++) {
        TRY(isobit_gpu_begin_span(pass, span));
        TRY(small ? small_span(p, span) : forward_span(p));
    }
    return small ? ISOBIT_OK : isobit_gpu_move_state(pass, OUTWARD, pass->problem->after, pass->values);
}

static isobit_status plan_backward(persistent_pass *p) {
    layer_pass *pass = &p->pass;
    const int64_t batch = pass->offsets.batch;
    TRY(isobit_gpu_fill(pass->plan, pass->gradients, pass->directions * batch, pass->at.end, 0));
    TRY(isobit_gpu_move_state(pass, INWARD, pass->problem->after, pass->gradients));
    for (int64_t span = pass->spans - 1; span >= 0; span--) {
        TRY(isobit_gpu_begin_span(pass, span));
        TRY(backward_span(p));
    }
    if (p->sums.wanted) TRY(isobit_gpu_sum_carried_preacts(pass, &p->sums));
    TRY(isobit_gpu_store_sums(pass, &p->sums));
    return isobit_gpu_move_state(pass, OUTWARD, pass->problem->before, pass->gradients);
}

// Recomputed gates must be the forward pass's own, so then the two passes take the same path.
static bool configure(const gpu_plan *plan, const layer_problem *problem, bool backward, persistent_pass *p,
                      bool *worthwhile) {
    const cuda_device *device = device_of(plan->context);
    const bool both = tape_kind_of(problem) == STATES_ONLY;
    bool pays[2] = {true, true};
    if ((both || !backward) && !isobit_cuda_configure_persistent(device, problem, false, &p->forward, &pays[0]))
        return false;
    if ((both || backward) && !isobit_cuda_configure_persistent(device, problem, true, &p->backward, &pays[1]))
        return false;
    *worthwhile = pays[0] && pays[1];
    return true;
}

isobit_status isobit_cuda_plan_persistent(gpu_plan *plan, const layer_problem *problem, bool backward, bool *planned) {
    persistent_pass p = {.ring = NULL};
    bool worthwhile;
    // Scratch that is measured must also serve smaller calls, for which this path may well be worthwhile.
    if (!configure(plan, problem, backward, &p, &worthwhile) || !(worthwhile || plan->covers_smaller)) return ISOBIT_OK;
    TRY(isobit_gpu_lay_out_pass(plan, problem, backward, true, &p.pass));
    take_scratch(&p);
    *planned = worthwhile && (!problem->tape || is_chunk_aligned((uintptr_t)origin_of(&problem->tape->hidden)));
    if (!*planned) return ISOBIT_OK;
    TRY(isobit_gpu_begin_pass(&p.pass));
    return backward ? plan_backward(&p) : plan_forward(&p);
}
