#include "gpu/gemm/tiled.h"

#include <math.h>

// The cycles for each value of K, on an H100: of a tile alone, and for each tile of an SM that has several. Starting
// and ending a tile take as long as `extra_k` values. An SM is given `together` tiles at a time,
// since those that share it end at the same time.
static const struct {
    int alone, each, extra_k, together;
} costs[] = {[THIN_TILE] = {42, 27, 60, 1},
             [SQUARE_TILE] = {190, 175, 20, 2},
             [MEDIUM_TILE] = {73, 49, 40, 1},
             [TALL_TILE] = {42, 28, 60, 1},
             [NARROW_TILE] = {8, 9, 250, 1}};

static int64_t tiles_of(const gpu_device *device, const gemm_job *job, tile_form form) {
    return div_up(job->rows, tile_rows(form, device->threads)) * div_up(job->columns, tile_columns(form)) *
           job->directions;
}

// Only the thin form is compiled for every GEMM. Where there is a vendor's, it takes the large ones that sum over rows.
static bool has_form(const gpu_device *device, const gemm_job *job, tile_form form) {
    if (form == THIN_TILE || job->weights.type == ISOBIT_I8) return form == THIN_TILE;
    if (form == MEDIUM_TILE && job->weights.type != ISOBIT_F32) return false;
    return form == SQUARE_TILE ? !(job->transposed && device->driver->plan_vendor_gemm)
                               : !job->transposed && device->threads == MAX_BLOCK_THREADS;
}

static double cycles_of(const gpu_device *device, const gemm_job *job, tile_form form) {
    if (!has_form(device, job, form)) return INFINITY;
    const int64_t waves = div_up(tiles_of(device, job, form), device->sm_count);
    const int64_t busiest = waves > 1 ? round_up(waves, costs[form].together) : waves;
    return (double)(job->k + costs[form].extra_k) * (double)imax(costs[form].alone, busiest * costs[form].each);
}

static tile_form best_form(const gpu_device *device, const gemm_job *job) {
    tile_form best = THIN_TILE;
    for (tile_form form = SQUARE_TILE; form <= NARROW_TILE; form++)
        if (cycles_of(device, job, form) < cycles_of(device, job, best)) best = form;
    return best;
}

double isobit_gpu_tiled_cycles(const gpu_device *device, const gemm_job *job) {
    return cycles_of(device, job, best_form(device, job));
}

isobit_status isobit_gpu_tiled_gemm(gpu_plan *plan, const gemm_job *job) {
    const gpu_device *device = plan->context->device;
    const tile_form form = best_form(device, job);
    const bool vectorised =
        job->transposed || (job->inputs.type == ISOBIT_F32 && job->k % QUAD == 0 &&
                            is_chunk_aligned((uintptr_t)job->inputs.data | (uint64_t)job->inputs.pitch));
    ASSERT(vectorised || job->inputs.type == job->weights.type);
    // Without inputs, int8 weights have no scales.
    const variant v = {job->k ? job->weights.type : ISOBIT_F32, vectorised, .columns = job->transposed,
                       .form = (int)form};
    launch_shape shape = {tiles_of(device, job, form), .cluster = 1};
    shape.spread = form != NARROW_TILE && shape.blocks <= 2 * (int64_t)device->sm_count && job->k >= 128;
    return isobit_gpu_add_launch(plan, TILED_GEMM, v, shape, TYPE_OF_JOB(job), job);
}
