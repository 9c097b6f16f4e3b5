#include "gpu/recurrent/steps.h"
#include "gpu/recurrent/moves.h"

enum {
    // One block reads this much from cache in about the time of a step's launches. Those are far quicker on CUDA.
    ONE_BLOCK_BYTES = 1 << 20,
    VENDOR_BLOCK_BYTES = 1 << 16,
    // With more rows, reading the weights once for each few costs more than a launch of the tiled GEMM. A vendor's
    // is faster yet.
    FEW_ROWS = 8 * MAX_SEQUENCES,
    // A vendor's GEMM, and narrowing its inputs, pay from this many terms.
    VENDOR_TERMS = 1 << 20,
};

static bool goes_to_vendor(const layer_pass *pass, const gemm_job *job) {
    return pass->workspace && mul_sat(mul_sat(job->rows, job->k), job->columns) >= VENDOR_TERMS;
}

isobit_status isobit_gpu_gemm(const layer_pass *pass, gemm_job job) {
    const gpu_queue *queue = pass->queue;
    if (goes_to_vendor(pass, &job)) {
        if (pass->narrowed.data && job.inputs.type != job.weights.type) {
            TRY(isobit_gpu_copy_rows(pass, job.inputs, pass->narrowed, job.rows, job.k));
            job.inputs = pass->narrowed;
        }
        return queue->driver->gemm(queue, &job, pass->workspace);
    }
    const int64_t tiles = div_up(job.rows, queue->threads / THREADS_A_TILE_ROW) * div_up(job.columns, TILE_COLUMNS);
    return launch(queue, RECURRENT_GEMM, (variant){.type = job.weights.type}, tiles * job.directions, &job);
}

static isobit_status launch_steps(const layer_pass *pass, bool backward, const steps_job *job, int64_t sequences) {
    const variant v = {job->stages[0].gemm.weights.type, .form = backward};
    return launch(pass->queue, RECURRENT_STEPS, v, div_up(sequences, job->sequences) * job->tiles * pass->directions,
                  job);
}

static bool fits_one_block(const gpu_queue *queue, const steps_job *job) {
    int64_t bytes = 0;
    for (const stage *now = job->stages; now < job->stages + job->stage_count; now++) {
        if (now->gemm.columns > (int64_t)queue->threads * FOUR) return false;
        bytes += now->gemm.k * now->gemm.columns * isobit_type_size(now->gemm.weights.type);
    }
    return bytes <= (queue->driver->gemm ? VENDOR_BLOCK_BYTES : ONE_BLOCK_BYTES);
}

// A back end that has persistent kernels does not compile this one.
static bool takes_whole_sequences(const layer_pass *pass, bool backward, const steps_job *job) {
    return !backward && !pass->queue->driver->reside && job->stage_count == 1 && job->rules[0].usual &&
           job->rules[1].usual && pass->spec->precision != ISOBIT_I8 && job->stages[0].width <= pass->queue->threads &&
           job->sequences <= 2;
}

// Blocks take several sequences only once every SM has one.
static isobit_status take_all_at_once(const layer_pass *pass, bool backward, steps_job job) {
    const int64_t sequences = isobit_gpu_rows_at(pass, 0).count;
    job.sequences = (int)iclamp(div_up(sequences * pass->directions, pass->queue->sm_count), 1, MAX_SEQUENCES);
    if (takes_whole_sequences(pass, backward, &job))
        return launch(pass->queue, RECURRENT_SEQUENCE, (variant){pass->spec->precision, .form = (int)job.cell},
                      sequences * pass->directions, &job);
    job.tiles = 1;
    for (stage *now = job.stages; now < job.stages + job.stage_count; now++) now->tile = now->width;
    return launch_steps(pass, backward, &job, sequences);
}

// `job` has one step of one stage.
static isobit_status take_stage(const layer_pass *pass, bool backward, steps_job job) {
    stage *now = job.stages;
    const range rows = isobit_gpu_rows_at(pass, job.first_step);
    const range multiplied = isobit_gpu_rows_at(pass, job.first_step + now->lagging);
    now->tile = PADDING;
    job.tiles = now->width / now->tile;
    job.sequences = MAX_SEQUENCES;
    if (multiplied.count <= (pass->workspace ? MAX_SEQUENCES : FEW_ROWS))
        return launch_steps(pass, backward, &job, imax(rows.count, multiplied.count));

    TRY(isobit_gpu_gemm(pass, gemm_rows(now->gemm, multiplied)));
    now->gemm.columns = 0;
    job.sequences = pass->queue->threads / now->tile;
    return launch_steps(pass, backward, &job, rows.count);
}

static isobit_status take_one_by_one(const layer_pass *pass, bool backward, const steps_job *all) {
    steps_job one = *all;
    one.step_count = one.stage_count = 1;
    for (int taken = 0; taken < all->step_count; taken++) {
        one.first_step = all->first_step + (backward ? -taken : taken);
        for (int index = 0; index < all->stage_count; index++) {
            one.stages[0] = all->stages[index];
            TRY(take_stage(pass, backward, one));
        }
    }
    return ISOBIT_OK;
}

isobit_status isobit_gpu_take_steps(const layer_pass *pass, bool backward, const stage *stages, int count) {
    const layer_spec *spec = pass->spec;
    steps_job job = {pass->offsets,
                     .first_step = backward ? pass->offsets.steps - 1 : 0,
                     .step_count = pass->offsets.steps + backward,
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
    return fits_one_block(pass->queue, &job) ? take_all_at_once(pass, backward, job)
                                             : take_one_by_one(pass, backward, &job);
}
