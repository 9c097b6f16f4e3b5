#include "cuda/persistent/pass.h"
#include "cuda/blas.h"
#include "cuda/launch.h"
#include "gpu/recurrent/moves.h"
#include "gpu/recurrent/steps.h"

static int most_streamed(const persistent_config *config) {
    return config->may_stream ? config->k_blocks - REGISTER_K_BLOCKS : 0;
}

// The size of each part depends on neither the configuration nor the tensors' layouts, so that a smaller call never
// needs more.
static void take_scratch(persistent_pass *p) {
    const layer_pass *pass = &p->pass;
    const layer_spec *spec = pass->spec;
    const isobit_type type = operand_type(spec);
    const int64_t width = padded(spec->units), inputs = padded(spec->inputs), outputs = padded(spec->outputs),
                  room = pass->room;
    arena *scratch = &pass->plan->scratch;
    EACH_ROLE (i, spec) {
        const int row_bytes = isobit_cuda_role_shape(spec, pass->backward, i).row_bytes;
        p->rings[i] =
            TAKE(scratch, char, isobit_cuda_most_ring_bytes(device_of(pass->plan->context), pass->problem, row_bytes));
    }
    p->streamed = arena_take(scratch, imax(most_streamed(p->forward.of), most_streamed(p->backward.of)),
                             (int64_t)pass->plan->sm_count * PERSISTENT_WARPS * LARGEST_K_BLOCK_BYTES);
    p->inputs = take_rows_of(pass, type, room, inputs);
    p->results = take_rows_of(pass, ISOBIT_F32, room, pass->backward ? imax(outputs, inputs) : outputs);
    if (!pass->backward || recomputes(pass)) p->input_sums = take_rows_of(pass, ISOBIT_F32, room, spec->gates * width);
    if (!pass->backward) return;
    if (recomputes(pass))
        p->recomputed =
            take_rows_of(pass, ISOBIT_F32, room, outputs + (HAS_CELL_STATE(spec->cell) + spec->preacts) * width);
    p->hidden = take_rows_of(pass, type, room, outputs);
    p->preact_gradients = take_rows_of(pass, type, room, spec->preacts * width);
    if (spec->projected) {
        p->inner = take_rows_of(pass, type, room, width);
        p->output_gradients = take_rows_of(pass, type, room, outputs);
    }
    p->sums = isobit_gpu_take_sums(pass);
}

// The span's part of x or dx, if it is a matrix with the span's rows in their order.
static bool is_matrix(const layer_pass *pass, const isobit_tensor *tensor, int elements, matrices *rows) {
    if (pass->problem->direction != ISOBIT_FORWARD || !is_operand_or_f32(pass, tensor) ||
        !has_rows_of(pass, tensor, elements) || !is_even(tensor, axes_from(0, 2)))
        return false;
    const int64_t pitch = pitch_along(tensor, axes_from(0, 2));
    *rows = (matrices){origin_of(tensor) + pass->earlier_rows * pitch, pitch, 0, tensor->type};
    return pitch >= tensor->shape[2] * size_of(tensor->type);
}

typedef struct span_inputs {
    matrices rows;
    int64_t width; // With any padding.
    bool tiled;    // They go through the tiled GEMM, and not the vendor's.
} span_inputs;

static gemm_job input_gemm(const persistent_pass *p, span_inputs inputs) {
    gemm_job job = overwriting_gemm(&p->pass, p->input_sums, inputs.rows, p->pass.layer.input);
    if (has_cpu_bits(p->pass.spec)) job.bias = (float *)p->pass.layer.bias.data;
    if (inputs.tiled) job.k = inputs.width, job.flushes = true;
    return job;
}

// The vendor's GEMM is slow to start, and takes only padded rows. This decides the bits, so it does not look at
// alignment.
static bool is_quicker_tiled(const persistent_pass *p) {
    // In an H100's cycles.
    enum { VENDOR_START = 4500, SUMS_EACH_CYCLE = 800, MOVE_START = 3500, ROWS_MOVED_EACH_CYCLE = 10 };
    const layer_pass *pass = &p->pass;
    if (pass->problem->tape || pass->spec->precision == ISOBIT_I8) return false;
    const gemm_job job = input_gemm(p, (span_inputs){p->inputs, pass->spec->inputs, true});
    const bool saves_a_move = pass->spec->inputs % PADDING && pass->problem->direction == ISOBIT_FORWARD;
    const int64_t vendor = VENDOR_START + job.rows * job.columns / SUMS_EACH_CYCLE +
                           (saves_a_move ? MOVE_START + job.rows / ROWS_MOVED_EACH_CYCLE : 0);
    return isobit_gpu_tiled_cycles(pass->plan->context->device, &job) < (double)vendor;
}

// The tiled GEMM takes rows of any length. int8 always moves x, since that flushes its subnormals, and so does the
// exact backward pass: cuBLAS, which multiplies it there, would not flush them.
static isobit_status find_inputs(const persistent_pass *p, span_inputs *inputs) {
    const layer_pass *pass = &p->pass;
    const isobit_tensor *x = pass->problem->x;
    const bool exact = is_exact(pass->spec), tiled = exact || is_quicker_tiled(p);
    const bool may_stay = x->type == pass->spec->precision && !(exact && pass->backward);
    *inputs = (span_inputs){.width = pass->spec->inputs, .tiled = tiled};
    if (may_stay && is_matrix(pass, x, tiled ? 1 : PADDING, &inputs->rows)) return ISOBIT_OK;
    *inputs = (span_inputs){p->inputs, pass->layer.input.k, tiled};
    return isobit_gpu_move_inputs(pass, INWARD, x, p->inputs);
}

static isobit_status gemm(const layer_pass *pass, gemm_job job) {
    return isobit_cuda_plan_gemm(pass->plan, &job, pass->workspace);
}

static isobit_status forward_steps(const persistent_pass *p, span_inputs inputs) {
    const gemm_job job = input_gemm(p, inputs);
    TRY(inputs.tiled ? isobit_gpu_tiled_gemm(p->pass.plan, &job) : gemm(&p->pass, job));
    return isobit_cuda_plan_span_steps(p, false);
}

static bool moves_outputs(const layer_pass *pass) {
    return is_given(pass->problem->y) && !isobit_cuda_outputs_are_in_place(pass);
}

static isobit_status forward_span(const persistent_pass *p) {
    const layer_pass *pass = &p->pass;
    span_inputs inputs;
    if (tape_kind_of(pass->problem) == STATES_ONLY) TRY(isobit_gpu_move_tape(pass, OUTWARD));
    TRY(find_inputs(p, &inputs));
    TRY(forward_steps(p, inputs));
    return p->forward.method == BLOCK_GROUPS && moves_outputs(pass) ? isobit_gpu_move_outputs(pass, OUTWARD, p->results)
                                                                    : ISOBIT_OK;
}

static isobit_status write_input_gradient(const persistent_pass *p) {
    const layer_pass *pass = &p->pass;
    const packed_matrix weights = pass->layer.input;
    matrices dx;
    const bool in_place = is_matrix(pass, pass->problem->dx, PADDING, &dx);
    gemm_job job = overwriting_gemm(pass, in_place ? dx : p->results, p->preact_gradients,
                                    float_weights(weights.weights, weights.columns, weights.k));
    job.transposed_weights = true;
    TRY(gemm(pass, job));
    return in_place ? ISOBIT_OK : isobit_gpu_move_inputs(pass, OUTWARD, pass->problem->dx, p->results);
}

static isobit_status add_weight_gradients(const persistent_pass *p, matrices inputs) {
    const layer_pass *pass = &p->pass;
    matrices hidden = isobit_cuda_taped_hidden(p);
    const packed_matrix input = pass->layer.input, recurrent = pass->layer.recurrent,
                        projection = pass->layer.projection;
    const matrices through_recurrent =
        part_of(p->preact_gradients, preact_columns(pass, first_recurrent_preact(pass->spec), 0).first);
    if (hidden.type != p->hidden.type) {
        TRY(isobit_gpu_copy_rows(pass, hidden, p->hidden, pass->rows, recurrent.k));
        hidden = p->hidden;
    }
    TRY(gemm(pass, isobit_gpu_outer_product(pass, p->sums.input, inputs, input.k, p->preact_gradients, input.columns)));
    if (pass->spec->projected)
        TRY(gemm(pass, isobit_gpu_outer_product(pass, p->sums.projection, p->inner, projection.k, p->output_gradients,
                                                projection.columns)));
    return gemm(pass, isobit_gpu_outer_product(pass, p->sums.recurrent, hidden, recurrent.k, through_recurrent,
                                               recurrent.columns));
}

static isobit_status backward_span(const persistent_pass *p) {
    const layer_pass *pass = &p->pass;
    span_inputs inputs = {0};
    if (p->sums.wanted || recomputes(pass)) TRY(find_inputs(p, &inputs));
    if (recomputes(pass)) {
        TRY(isobit_gpu_move_tape(pass, INWARD));
        TRY(forward_steps(p, inputs));
    }
    if (moves_outputs(pass)) TRY(isobit_gpu_move_outputs(pass, INWARD, p->results));
    TRY(isobit_cuda_plan_span_steps(p, true));
    if (is_given(pass->problem->dx)) TRY(write_input_gradient(p));
    return p->sums.wanted ? add_weight_gradients(p, inputs.rows) : ISOBIT_OK;
}

static isobit_status plan_forward(persistent_pass *p) {
    layer_pass *pass = &p->pass;
    const bool in_place = isobit_cuda_state_is_in_place(pass);
    if (!in_place) TRY(isobit_gpu_move_state(pass, INWARD, pass->problem->before, pass->values));
    for (int64_t span = 0; span < pass->spans; span++) {
        TRY(isobit_gpu_begin_span(pass, span));
        TRY(forward_span(p));
    }
    return in_place ? ISOBIT_OK : isobit_gpu_move_state(pass, OUTWARD, pass->problem->after, pass->values);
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
    persistent_pass p = {.streamed = NULL};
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
