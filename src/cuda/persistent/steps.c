// The launches that take a span's time steps, and where their jobs find each thing.
#include "cuda/launch.h"
#include "cuda/persistent/pass.h"
#include "cuda/persistent/small_plan.h"
#include "cuda/persistent/stepwise_plan.h"

static DEFINE_JOB_TYPE(persistent_jobs_type, persistent_jobs, PERSISTENT_POINTERS);
static DEFINE_JOB_TYPE(ring_job_type, ring_job, RING_POINTERS);

// A kernel knows a sequence only by its place, and a tape of states is filled from the carried rows.
bool isobit_cuda_state_is_in_place(const layer_pass *pass) {
    const layer_problem *problem = pass->problem;
    const isobit_tensor *planes[] = {&problem->before->hidden, &problem->before->cell, &problem->after->hidden,
                                     &problem->after->cell};
    for (int i = 0; i < COUNT_OF(planes); i++)
        if (is_given(planes[i]) && (is_byte(planes[i]->type) || !is_aligned(planes[i]))) return false;
    return !pass->backward && !problem->lengths && tape_kind_of(problem) != STATES_ONLY;
}

static state_plane callers_plane(const layer_pass *pass, const isobit_tensor *tensor) {
    if (!is_given(tensor)) return (state_plane){0};
    return (state_plane){plane_of(tensor, pass->problem->first_plane), pitch_of(tensor, 0)};
}

static state_plane carried_plane(matrices carried, int part) {
    return (state_plane){{part_of(carried, part).data, carried.pitch, sizeof(float), ISOBIT_F32},
                         carried.direction_pitch};
}

// From one span to the next, the state goes through the carried rows.
static span_state state_of_span(const layer_pass *pass, bool backward) {
    const isobit_state *before = pass->problem->before, *after = pass->problem->after;
    const sequence_offsets *offsets = &pass->offsets;
    const bool in_place = isobit_cuda_state_is_in_place(pass), first = in_place && offsets->first_step == 0,
               last = in_place && offsets->first_step + offsets->steps == offsets->all_steps;
    span_state s = {0};
    for (int plane = 0; plane < state_planes(pass->spec); plane++) {
        const bool cell = plane == CELL_PLANE;
        const state_plane carried =
            carried_plane(backward ? pass->gradients : pass->values, cell ? pass->at.cell : pass->at.hidden);
        s.before[plane] = first ? callers_plane(pass, cell ? &before->cell : &before->hidden) : carried;
        s.after[plane] = last ? callers_plane(pass, cell ? &after->cell : &after->hidden) : carried;
    }
    return s;
}

static bool has_pairs(const layer_pass *pass) {
    const isobit_tensor *y = pass->problem->y;
    return is_operand_or_f32(pass, y) && has_rows_of(pass, y, 2) && pass->spec->outputs % 2 == 0;
}

bool isobit_cuda_outputs_are_in_place(const layer_pass *pass) {
    if (pass->backward) return has_pairs(pass);
    return has_rows_of(pass, pass->problem->y, 1) && pass->problem->direction != ISOBIT_BOTH_SUMMED;
}

static void aim_at_rows(const layer_pass *pass, matrices rows, persistent_job *job) {
    job->output_type = rows.type;
    job->outputs_by_row = job->paired_outputs = true;
    for (int direction = 0; direction < pass->directions; direction++)
        job->outputs[direction] = (output_rows){one_direction(rows, direction).data, (int)rows.pitch, (int)rows.pitch};
}

// Points the job at y or dy.
static void aim_at_outputs(const persistent_pass *p, persistent_job *job) {
    const layer_pass *pass = &p->pass;
    const layer_problem *problem = pass->problem;
    job->output_columns = job->units;
    if (!isobit_cuda_outputs_are_in_place(pass)) {
        aim_at_rows(pass, p->results, job);
        return;
    }
    job->output_type = problem->y->type;
    job->paired_outputs = has_pairs(pass);
    for (int direction = 0; direction < pass->directions; direction++) {
        isobit_tensor half;
        const isobit_tensor *y = output_of(problem, direction, &half);
        const int64_t pitch = pitch_of(y, 0);
        job->outputs[direction] =
            (output_rows){origin_of(y) + first_time_step(pass, direction) * pitch,
                          (int)(runs_reversed(problem, direction) ? -pitch : pitch), (int)pitch_of(y, 1)};
    }
}

// The span's part of a plane of the first direction's tape.
static matrices taped_rows(const layer_pass *pass, const isobit_tensor *plane) {
    const layer_tape *tape = pass->problem->tape;
    const int64_t pitch = padded(plane->shape[2]) * (int64_t)sizeof(float);
    return (matrices){origin_of(plane) + pass->earlier_rows * pitch, pitch,
                      origin_of(&tape[pass->directions - 1].hidden) - origin_of(&tape->hidden), ISOBIT_F32};
}

matrices isobit_cuda_taped_hidden(const persistent_pass *p) {
    return recomputes(&p->pass) ? p->recomputed : taped_rows(&p->pass, &p->pass.problem->tape->hidden);
}

static void aim_at_tape(const persistent_pass *p, block_role role, persistent_job *job) {
    const layer_pass *pass = &p->pass;
    const layer_tape *tape = pass->problem->tape;
    if (recomputes(pass)) {
        job->tape = part_of(p->recomputed, role == CELL_ROLE ? padded(pass->spec->outputs) : 0);
        job->tape_plane_pitch = job->width * (int64_t)sizeof(float);
    } else if (tape_kind_of(pass->problem) == WITH_PREACTS) {
        job->tape = taped_rows(pass, role == CELL_ROLE ? &tape->cell : &tape->hidden);
        job->tape_plane_pitch =
            origin_of(&tape->preacts[0]) - origin_of(HAS_CELL_STATE(pass->spec->cell) ? &tape->cell : &tape->hidden);
    }
}

// The matrix that multiplies what a role receives.
static packed_matrix matrix_of(const layer_pass *pass, block_role role, bool backward) {
    return role == (backward ? CELL_ROLE : PROJECTION_ROLE) ? pass->layer.projection : pass->layer.recurrent;
}

// A matrix's scales or balance, which are as far apart as its weights.
static matrices beside(packed_matrix m, void *data) {
    return (matrices){data, 0, m.weights.direction_pitch, ISOBIT_F32};
}

static persistent_job job_of(const persistent_pass *p, bool backward, int index) {
    const layer_pass *pass = &p->pass;
    const layer_spec *spec = pass->spec;
    const role_shape shape = isobit_cuda_role_shape(spec, backward, index);
    const packed_matrix own = matrix_of(pass, shape.role, backward),
                        receivers = matrix_of(pass, SENDING_ROLE(shape.role), backward);
    const matrices gradients = shape.role == PROJECTION_ROLE ? p->output_gradients : p->preact_gradients;
    persistent_job job = {.config = (backward ? &p->backward : &p->forward)->of[index],
                          .offsets = pass->offsets,
                          .directions = pass->directions,
                          .units = shape.units,
                          .width = shape.width,
                          .sender_width = shape.sender_width,
                          .rules = {spec->rules[0], spec->rules[1]},
                          .weights = own.weights,
                          .bias = pass->layer.bias,
                          .peepholes = pass->layer.peepholes,
                          .scales = beside(own, own.scales),
                          .balance = beside(receivers, receivers.balance),
                          .quantiser = {spec->static_scale, spec->static_shift},
                          .preacts = backward ? gradients : p->input_sums,
                          .state = state_of_span(pass, backward),
                          .preact_sums = preacts_of(pass, pass->gradients, 0),
                          .ring = p->rings[index],
                          .streamed = p->streamed};
    aim_at_tape(p, shape.role, &job);
    if (shape.role == CELL_ROLE && backward) aim_at_rows(pass, p->inner, &job);
    if (shape.role != CELL_ROLE && backward == pass->backward && is_given(pass->problem->y)) aim_at_outputs(p, &job);
    return job;
}

static const void *kernel_of(const layer_spec *spec, bool backward, bool grid) {
    const persistent_variant v = {spec->cell, backward, grid, !spec->rules[0].usual || !spec->rules[1].usual,
                                  spec->projected};
    switch (spec->precision) {
    case ISOBIT_I8: return isobit_cuda_persistent_int8(v);
    case ISOBIT_F16: return isobit_cuda_persistent_f16(v);
    case ISOBIT_BF16: return isobit_cuda_persistent_bf16(v);
    default: return spec->tf32 ? isobit_cuda_persistent_tf32(v) : isobit_cuda_persistent_f32(v);
    }
}

static isobit_status clear_ring(const layer_pass *pass, const persistent_job *job, int64_t groups, int row_bytes) {
    const ring_job ring = {job->ring, groups * RING_SLOTS * job->config.receive_bytes, job->config.receive_pitch,
                           row_bytes};
    const launch_shape shape = {div_up(ring.bytes / CHUNK_BYTES, MAX_BLOCK_THREADS), MAX_BLOCK_THREADS, 1,
                                .cluster = 1};
    return isobit_cuda_add_launch(pass->plan, isobit_cuda_ring_kernel(), shape, ring_job_type(), &ring);
}

static isobit_status plan_plain_steps(const persistent_pass *p) {
    const plain_job job = isobit_cuda_plain_job(&p->pass, p->input_sums, state_of_span(&p->pass, false));
    return p->forward.method == SMALL_KERNEL ? isobit_cuda_plan_small_steps(&p->pass, &job)
                                             : isobit_cuda_plan_stepwise(&p->pass, &job, p->results);
}

// The hardware takes blocks and clusters in waves by itself. A grid's block groups have a launch for each wave.
isobit_status isobit_cuda_plan_span_steps(const persistent_pass *p, bool backward) {
    const layer_pass *pass = &p->pass;
    if (!backward && p->forward.method != BLOCK_GROUPS) return plan_plain_steps(p);
    persistent_jobs jobs = {0};
    EACH_ROLE (i, pass->spec) jobs.of[i] = job_of(p, backward, i);
    const persistent_config *config = &jobs.of[0].config;
    const bool grid = config->scope == GRID;
    const int groups = config->groups * pass->directions, at_once = grid ? config->groups_at_once : groups;
    for (int first = 0; first < groups; first += at_once) {
        const int64_t now = imin(at_once, groups - first);
        EACH_ROLE (i, pass->spec) {
            jobs.of[i].first_group = first;
            if (grid)
                TRY(clear_ring(pass, &jobs.of[i], now, isobit_cuda_role_shape(pass->spec, backward, i).row_bytes));
        }
        const launch_shape shape = {now * config->group_blocks,
                                    MAX_BLOCK_THREADS,
                                    1,
                                    config->scope == CLUSTER ? config->group_blocks : 1,
                                    imax(config->end, jobs.of[1].config.end),
                                    .cooperative = grid};
        TRY(isobit_cuda_add_launch(pass->plan, kernel_of(pass->spec, backward, grid), shape, persistent_jobs_type(),
                                   &jobs));
    }
    return ISOBIT_OK;
}
