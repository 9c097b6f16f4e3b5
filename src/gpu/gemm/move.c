#include "gpu/gemm/move.h"

bool isobit_gpu_has_dense_rows(const move_job *job, int elements) {
    const int64_t size = isobit_type_size(job->type);
    int64_t offsets = (int64_t)(uintptr_t)job->data | job->direction_pitch | job->step_pitch;
    for (int level = 0; level < job->sequences.levels; level++)
        if (job->sequences.extent[level] != 1) offsets |= job->sequences.pitch[level];
    return job->data && !is_byte(job->type) && !job->added.count && job->pitch == size &&
           offsets % (elements * size) == 0;
}

static bool moves_fours(const move_job *job) {
    return isobit_gpu_has_dense_rows(job, QUAD) && job->columns == job->width && job->width % QUAD == 0;
}

// A thread takes a few elements, unless its row is wider than its block can take so. It moves quads one after another,
// so it takes several only if the threads would still fill the chip.
isobit_status isobit_gpu_move(gpu_plan *plan, move_job *job) {
    enum { SM_THREADS = 1024 };
    if (job->width == 0) return ISOBIT_OK;
    const variant v = {ISOBIT_F32, .vectorised = moves_fours(job)};
    job->dense = job->width > 2 * PADDING && isobit_gpu_has_dense_rows(job, 1) && !job->saturates &&
                 job->activation.kind == ISOBIT_IDENTITY;
    if (!job->step_offsets) job->count = job->offsets.steps * job->offsets.batch;
    const int64_t quads = iclamp(job->count * job->width / QUAD / (SM_THREADS * (int64_t)plan->sm_count), 1, QUAD);
    const int64_t across = div_up(job->width, v.vectorised ? quads * QUAD : job->dense ? MAX_CHUNK_ELEMENTS : QUAD);
    job->across_bits = TRAILING_ZEROS(power_of_two_from(across, plan->threads));
    return ADD_LAUNCH(plan, MOVE_ROWS, v, div_up(job->count, plan->threads >> job->across_bits) << job->both, job);
}

isobit_status isobit_gpu_fill(gpu_plan *plan, matrices to, int64_t rows, int64_t columns, float value) {
    move_job job = rows_job(to, rows, columns);
    job.filler = value;
    return isobit_gpu_move(plan, &job);
}

isobit_status isobit_gpu_add_vector(gpu_plan *plan, matrices to, const isobit_tensor *vector, bool flushes) {
    if (!is_given(vector)) return ISOBIT_OK;
    move_job job = rows_job(to, 1, vector->shape[0]);
    job.added = (range){0, 1};
    job.flushes = flushes;
    const isobit_tensor values = bound(plan, vector);
    job.data = origin_of(&values);
    job.type = vector->type;
    job.pitch = pitch_of(vector, 0);
    return isobit_gpu_move(plan, &job);
}
