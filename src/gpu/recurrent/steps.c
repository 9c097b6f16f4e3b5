#include "gpu/recurrent/steps.h"
#include "gpu/recurrent/moves.h"

isobit_status isobit_gpu_gemm(const layer_pass *pass, gemm_job job) {
    gpu_plan *plan = pass->plan;
    if (!job.ordered && suits_vendor(plan, &job)) {
        if (pass->narrowed.data && job.inputs.type != job.weights.type) {
            TRY(isobit_gpu_copy_rows(pass, job.inputs, pass->narrowed, job.rows, job.k));
            job.inputs = pass->narrowed;
        }
        return plan->driver->plan_vendor_gemm(plan, &job, pass->workspace);
    }
    return isobit_gpu_tiled_gemm(plan, &job);
}

static isobit_status launch_steps(const layer_pass *pass, bool backward, const steps_job *job, int64_t sequences) {
    const gemm_job *gemm = &job->stages[0].gemm;
    const bool plain = gemm->columns == 0;
    const steps_form form = backward ? STEPS_BACKWARD : gemm->ordered && !plain ? STEPS_IN_CHAINS : STEPS_FORWARD;
    const variant v = {plain ? ISOBIT_F32 : gemm->weights.type, .plain = plain, .form = (int)form};
    return ADD_LAUNCH(pass->plan, RECURRENT_STEPS, v, div_up(sequences, job->sequences) * job->tiles * pass->directions,
                      job);
}

static bool fits_one_block(const gpu_plan *plan, const steps_job *job) {
    int64_t bytes = 0;
    for (const stage *now = job->stages; now < job->stages + job->stage_count; now++) {
        if (now->gemm.columns > (int64_t)plan->threads * QUAD) return false;
        bytes += now->gemm.k * now->gemm.columns * isobit_type_size(now->gemm.weights.type);
    }
    return bytes <= plan->driver->one_block_bytes;
}

static bool takes_whole_sequences(const layer_pass *pass, bool backward, const steps_job *job) {
    return !backward && pass->plan->driver->has_sequence_kernel && job->stage_count == 1 && job->rules[0].usual &&
           job->rules[1].usual && pass->spec->precision != ISOBIT_I8 && job->stages[0].width <= pass->plan->threads &&
           job->sequences <= 2;
}

// Blocks take several sequences only once every SM has one.
static isobit_status plan_one_launch(const layer_pass *pass, bool backward, steps_job job) {
    const int64_t sequences = isobit_gpu_rows_at(pass, 0).count;
    job.sequences = (int)iclamp(div_up(sequences * pass->directions, pass->plan->sm_count), 1, MAX_SEQUENCES);
    if (takes_whole_sequences(pass, backward, &job)) {
        const int thread_columns = power_of_two_from(div_up(job.stages->gemm.columns, pass->plan->threads), QUAD);
        const variant v = {pass->spec->precision, .form = sequence_form(job.cell, thread_columns)};
        return ADD_LAUNCH(pass->plan, RECURRENT_SEQUENCE, v, sequences * pass->directions, &job);
    }
    job.tiles = 1;
    for (stage *now = job.stages; now < job.stages + job.stage_count; now++) now->tile = now->width;
    return launch_steps(pass, backward, &job, sequences);
}

// Whether the steps kernel should take a stage's GEMM too. It reads the weights once for every MAX_SEQUENCES rows. A
// vendor's GEMM costs less as soon as that is twice, and the tiled one when the blocks no longer run all at once.
// That also streams the weights of long chains faster.
static bool keeps_gemm(const layer_pass *pass, const steps_job *job, int64_t rows) {
    enum { LONG_CHAIN = 512 };
    const gemm_job *gemm = &job->stages->gemm;
    const int64_t readings = div_up(rows, MAX_SEQUENCES);
    if (gemm->ordered && gemm->k > LONG_CHAIN) return false;
    if (readings <= 1 || (pass->plan->driver->plan_vendor_gemm && !gemm->ordered)) return readings <= 1;
    return readings * job->tiles * pass->directions <= pass->plan->sm_count;
}

// `job` has one step of one stage. `later` are the rows of the step after it.
static isobit_status plan_stage(const layer_pass *pass, bool backward, steps_job job, range rows, range later) {
    stage *now = job.stages;
    const range multiplied = now->lagging ? later : rows;
    now->tile = PADDING;
    job.tiles = now->width / now->tile;
    job.sequences = MAX_SEQUENCES;
    if (keeps_gemm(pass, &job, multiplied.count))
        return launch_steps(pass, backward, &job, imax(rows.count, multiplied.count));

    gemm_job gemm = gemm_rows(now->gemm, multiplied);
    gemm.inputs.data = isobit_gpu_moving(gemm.inputs.data);
    gemm.sums.data = isobit_gpu_moving(gemm.sums.data);
    TRY(isobit_gpu_gemm(pass, gemm));
    now->gemm.columns = 0;
    now->tile = now->width % (2 * PADDING) ? PADDING : 2 * PADDING; // A cache line of each row, if that leaves no tail.
    job.tiles = now->width / now->tile;
    enum { FEWEST_WAVES = 4, MOST_TURNS = 8 }; // A thread takes several rows if there are many, to share its set-up.
    const int64_t blocks = rows.count * now->width * pass->directions / pass->plan->threads;
    const int64_t turns = iclamp(blocks / (FEWEST_WAVES * (int64_t)pass->plan->sm_count), 1, MOST_TURNS);
    job.sequences = (int)turns * pass->plan->threads / now->tile;
    return launch_steps(pass, backward, &job, rows.count);
}

// How many steps, from this one on, have the same launches but for their rows. A backward step also takes the rows of
// the step after it.
static int turns_from(const layer_pass *pass, bool backward, int step) {
    const range alike = isobit_gpu_steps_like(pass, step);
    const int to_end = (int)(alike.first + alike.count - step);
    return !backward ? to_end : to_end == 1 ? 1 : step - (int)alike.first + 1;
}

static isobit_status plan_step_by_step(const layer_pass *pass, bool backward, const steps_job *all) {
    const int sign = backward ? -1 : 1;
    steps_job one = *all;
    one.step_count = one.stage_count = 1;
    for (int taken = 0; taken < all->step_count;) {
        const int step = one.first_step = all->first_step + sign * taken;
        const range rows = isobit_gpu_rows_at(pass, step), later = isobit_gpu_rows_at(pass, step + 1);
        const repeat turns = {pass->plan->used, turns_from(pass, backward, step), sign,
                              sign * rows.count * pass->values.pitch};
        for (int index = 0; index < all->stage_count; index++) {
            one.stages[0] = all->stages[index];
            TRY(plan_stage(pass, backward, one, rows, later));
        }
        TRY(isobit_gpu_add_repeat(pass->plan, turns));
        taken += turns.turns;
    }
    return ISOBIT_OK;
}

isobit_status isobit_gpu_plan_steps(const layer_pass *pass, bool backward, const stage *stages, int count) {
    const layer_spec *spec = pass->spec;
    steps_job job = {.first_step = backward ? pass->offsets.steps - 1 : 0,
                     .step_count = pass->offsets.steps + backward,
                     .offsets = pass->offsets,
                     .stage_count = count,
                     .cell = spec->cell,
                     .preacts = spec->preacts,
                     .projected = spec->projected,
                     .taped = pass->problem->tape,
                     .rules = {spec->rules[0], spec->rules[1]},
                     .peepholes = pass->layer.peepholes,
                     .values = pass->values,
                     .gradients = pass->gradients,
                     .at = pass->at,
                     .carried = pass->carried};
    for (int index = 0; index < count; index++) {
        stage *now = &job.stages[index];
        *now = stages[index];
        now->units = (int)(now->formula == PROJECTION_STAGE ? spec->outputs : spec->units);
        now->width = padded(now->units);
    }
    return fits_one_block(pass->plan, &job) ? plan_one_launch(pass, backward, job)
                                            : plan_step_by_step(pass, backward, &job);
}
