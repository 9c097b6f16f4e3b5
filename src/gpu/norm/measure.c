// Plans gpu/kernels/norm/measure.h. Small groups take one launch, unless they are too few to fill the chip. Others take
// one that fills it with rounds, and one with a block for each group. Only that block measures the group again, which
// sampling makes rare if the group is large.
#include "gpu/norm/layout.h"

enum { MOST_ROUNDS = 4 }; // That one block takes for a group.

measure_job isobit_gpu_with_whole_lines(const norm_job *given) {
    measure_job job = {*given, .run = imax(given->length, 1)};
    norm_job *norm = &job.norm;
    if (!given->sample_groups) {
        job.run_pitch = given->x.sample_pitch;
        norm->length *= norm->samples;
        norm->samples = 1;
    }
    set_step(&job, SUM_LANES);
    return job;
}

static bool has_quads(const measure_job *job, bool columns) {
    const norm_job *norm = &job->norm;
    return (columns ? norm->lines : job->run) % QUAD == 0 && job->run_pitch % (QUAD * size_of(norm->type)) == 0 &&
           isobit_gpu_is_vectorisable(&norm->x, norm->type, columns, QUAD);
}

// The lines that make loads efficient: a sector, or half of one if that would leave SMs idle.
static int64_t fewest_across(const gpu_plan *plan, const measure_job *job, variant v, measure_form form) {
    const int64_t sector = SECTOR_BYTES / size_of(v.type);
    return !v.columns ? 1 : form == WHOLE_GROUPS && job->lines < sector * plan->sm_count ? sector / 2 : sector;
}

// The shape of a round that leaves the fewest threads idle, within what keeps loads coalesced.
static int across_for(const measure_job *job, int blocks, int64_t lines, int64_t fewest) {
    int best = 0;
    int64_t least = INT64_MAX;
    for (int across = power_of_two_from(imin(lines, fewest), blocks); across <= blocks; across *= 2) {
        const int64_t rounds = div_up(lines, across) * div_up(job->tree.line_blocks, blocks / across);
        if (rounds <= least) least = rounds, best = across;
    }
    return best;
}

// Whole groups, as many as one round can take, and whole quads of lines.
static int64_t lines_of_tile(const measure_job *job, variant v, int blocks, int64_t fewest) {
    const int64_t group = job->tree.lines;
    const int64_t wanted = imin(imax(blocks / power_of_two_from(job->tree.line_blocks, blocks), fewest), blocks);
    int64_t lines = imax(wanted / group, 1) * group;
    while (v.vectorised && v.columns && lines % QUAD) lines += group;
    return imin(lines, job->lines);
}

static isobit_status add_launch(gpu_plan *plan, measure_job job, variant v, measure_form form) {
    const int blocks = round_blocks(v, plan->threads);
    const int64_t fewest = fewest_across(plan, &job, v, form);
    const int64_t lines = form == ONE_ROUND      ? job.lines
                          : form == WHOLE_GROUPS ? lines_of_tile(&job, v, blocks, fewest)
                                                 : job.tree.lines;
    const int across = across_for(&job, blocks, lines, fewest);
    job.across_bits = TRAILING_ZEROS(across);
    job.tile_lines = (uint32_t)(form == ONE_ROUND ? across : lines);
    job.tiles = (uint32_t)div_up(job.lines, job.tile_lines);
    job.form = form;
    v.form = (int)form | (!v.vectorised && v.plain && job.norm.length <= SUM_SPAN ? SHORT_LINES : 0);
    return ADD_LAUNCH(plan, MEASURE, v,
                      job.tiles * (form == ONE_ROUND ? div_up(job.tree.line_blocks, blocks / across) : 1), &job);
}

// A block takes its rounds one after another. If SMs would be idle meanwhile, a second launch costs less.
static bool suits_one_launch(const gpu_plan *plan, const measure_job *job, variant v) {
    const int blocks = round_blocks(v, plan->threads);
    const int64_t lines = lines_of_tile(job, v, blocks, fewest_across(plan, job, v, WHOLE_GROUPS));
    if (job->lines < lines * plan->sm_count && lines * job->tree.line_blocks > blocks) return false;
    return job->norm.count <= UNSAMPLED_GROUP &&
           (int64_t)job->tree.lines * job->tree.line_blocks <= (int64_t)MOST_ROUNDS * blocks;
}

isobit_status isobit_gpu_measure(gpu_plan *plan, const norm_job *given, bool columns) {
    measure_job job = isobit_gpu_with_whole_lines(given);
    const int64_t lines = job.norm.samples * job.norm.lines, blocks = mul_sat(lines, blocks_of_line(job.norm.length));
    if (lines == 0) return ISOBIT_OK;
    TRY(check_count(blocks));
    job.lines = (uint32_t)lines;
    job.tree = tree_of(job.norm.group_lines, job.norm.length);
    TRY(check_count(mul_sat(terms_of_tree(job.tree), NODE_TERMS)));
    job.norm.group_sums = TAKE(&plan->scratch, sum_pair, blocks);

    const bool one_run = job.run >= job.norm.length;
    const variant single = {job.norm.type, .columns = columns && one_run, .plain = one_run};
    variant v = single;
    // Quads take a quarter of the threads, so they must still fill the chip.
    v.vectorised = has_quads(&job, v.columns);
    v.vectorised &= blocks >= (int64_t)plan->sm_count * round_blocks(v, plan->threads);
    if (suits_one_launch(plan, &job, v)) return add_launch(plan, job, v, WHOLE_GROUPS);
    TRY(add_launch(plan, job, v, ONE_ROUND));
    return add_launch(plan, job, single, FINISH_GROUPS);
}
