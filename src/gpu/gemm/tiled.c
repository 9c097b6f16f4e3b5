#include "gpu/gemm/tiled.h"

static int64_t tiles_of(const gpu_plan *plan, const gemm_job *job, tile_form form) {
    return div_up(job->rows, tile_rows(form, plan->threads)) * div_up(job->columns, tile_columns(form)) *
           job->directions;
}

// A square tile has eight times the sums of a thin one, and takes about six times as long.
isobit_status isobit_gpu_tiled_gemm(gpu_plan *plan, const gemm_job *job) {
    const int64_t square = div_up(tiles_of(plan, job, SQUARE_TILE), plan->sm_count),
                  thin = div_up(tiles_of(plan, job, THIN_TILE), plan->sm_count);
    // Where there is a vendor's GEMM, it takes the large ones that sum over rows.
    const bool has_square = job->weights.type != ISOBIT_I8 && !(job->transposed && plan->driver->has_vendor_gemm);
    const tile_form form = has_square && 6 * square < thin ? SQUARE_TILE : THIN_TILE;
    // Without inputs, int8 weights have no scales.
    const variant v = {job->k ? job->weights.type : ISOBIT_F32, .columns = job->transposed, .form = (int)form};
    return ADD_LAUNCH(plan, TILED_GEMM, v, tiles_of(plan, job, form), job);
}
