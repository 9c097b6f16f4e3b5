#include "gpu/norm/pass.h"
#include "gpu/norm/layout.h"

enum {
    // Steps for each thread. A few keep several loads in flight, and more amortise loading its lines' terms and
    // reducing their sums. In columns a thread has many lines, so reducing costs more.
    FEWEST_STEPS = 2,
    USUAL_STEPS = 16,
    COLUMN_SUM_STEPS = 32,
    SHORTEST_WITH_ENDS = 32, // Of a line. The ends are most of a shorter one.
    CHUNKS_ACROSS = 8,       // Of a tile of columns: a cache line or two.
    FEWEST_ALONG = 8,        // A block has a thread for each of its lines, and neighbours on a run share cache lines.
};

// In the column layout, a *row* has one element of each line. This many make whole chunks.
static int64_t rows_for_whole_chunks(int64_t lines, isobit_type type) {
    const int64_t bytes = lines * size_of(type) | CHUNK_BYTES;
    return CHUNK_BYTES >> TRAILING_ZEROS(bytes);
}

// Short runs would leave threads idle. So in a batch norm each position in space becomes a line instead, which runs
// along the batch. If those lines make no whole chunks, that pays only for runs that are too short for ends.
static bool suits_a_line_for_each_position(const norm_job *job) {
    enum { SHORT_RUN = 256, LONG_COLUMN = 8 };
    EACH_OPERAND (o, job)
        if (job->lines > 1 && o->line_pitch != job->length * o->element_pitch) return false;
    const int64_t rows = rows_for_whole_chunks(job->lines * job->length, job->type);
    const bool whole_chunks = job->samples % rows == 0 && job->samples >= LONG_COLUMN * rows;
    return !job->sample_groups && job->samples >= LONG_COLUMN && job->length > 1 &&
           job->length < (whole_chunks ? SHORT_RUN : SHORTEST_WITH_ENDS);
}

static operand along_the_batch(operand o) { return (operand){o.data, 0, o.element_pitch, o.sample_pitch}; }

static void make_each_position_a_line(norm_job *job) {
    job->group_lines = job->weight_lines = job->length;
    job->lines *= job->length;
    job->length = job->samples;
    job->samples = 1;
    permute_operands(job, along_the_batch);
    job->conversion.vectorised =
        job->conversion.type && isobit_gpu_is_vectorisable(&job->result, job->conversion.type, true, QUAD);
}

// Dense rows that are no whole chunks are joined into longer ones that are, in which the lines repeat.
static void join_rows(norm_job *job) {
    const int64_t rows = rows_for_whole_chunks(job->lines, job->type), size = size_of(job->type);
    EACH_OPERAND (o, job)
        if (o->element_pitch != job->lines * size || (job->lines > 1 && o->line_pitch != size)) return;
    if (rows == 1 || job->length % rows || job->lines * rows > INT32_MAX) return;
    job->period = (uint32_t)job->lines;
    job->lines *= rows;
    job->length /= rows;
    operand *joined[] = OPERANDS_OF(job);
    for (int i = 0; i < COUNT_OF(joined); i++) joined[i]->line_pitch = size, joined[i]->element_pitch *= rows;
}

static bool starts_aligned(const norm_job *job) {
    EACH_OPERAND (o, job)
        if (!is_chunk_aligned((uintptr_t)o->data)) return false;
    return true;
}

// Ends decide the order of sums, which must not depend on alignment. Where nothing is summed, they may.
static bool suits_ends(gpu_kernel kernel, const norm_job *job) {
    EACH_OPERAND (o, job)
        if (!has_lines_like(o, &job->x, job->type)) return false;
    const bool whole_chunks =
        is_chunk_aligned((uint64_t)(job->length * size_of(job->type) | job->x.line_pitch | job->x.sample_pitch));
    return !whole_chunks && job->length >= SHORTEST_WITH_ENDS && (!applies(kernel) || starts_aligned(job));
}

// Splits the lines into segments so that the blocks make whole waves across the chip.
static int64_t segments_in_waves(const gpu_plan *plan, int64_t blocks_per_segment, int64_t fewest, int64_t most,
                                 int blocks_per_sm) {
    const int64_t wave = (int64_t)plan->sm_count * blocks_per_sm;
    const int64_t waves = div_up(mul_sat(blocks_per_segment, fewest), wave);
    return iclamp(waves * wave / imax(blocks_per_segment, 1), fewest, most);
}

// A row of a layer norm must have the same gradient in any batch, so there the split depends on the length alone.
static isobit_status share_among_blocks(const gpu_plan *plan, gpu_kernel kernel, norm_job *job, bool columns) {
    const int64_t steps = job->split.steps,
                  width = columns ? div_up(job->lines, chunk_elements(job->type)) : job->lines;
    const int blocks_per_sm = BLOCKS_PER_SM(columns);
    const int usual = columns && !applies(kernel) ? COLUMN_SUM_STEPS : USUAL_STEPS;
    const int64_t threads = (int64_t)plan->sm_count * blocks_per_sm * plan->threads;
    const int64_t each = job->elementwise ? usual : iclamp(job->samples * width * steps / threads, FEWEST_STEPS, usual);
    const int widest = (int)imin(CHUNKS_ACROSS, plan->threads / FEWEST_ALONG);
    const int fewest_across = columns ? power_of_two_from(job->elementwise ? widest : width, widest) : 1;
    const int along = power_of_two_from(imax(div_up(steps, each), FEWEST_ALONG), plan->threads / fewest_across);
    const int64_t tiles = div_up(width, plan->threads / along);

    int64_t segments = div_up(steps, (int64_t)along * usual);
    if (!job->elementwise)
        segments = segments_in_waves(plan, job->samples * tiles, segments, div_up(steps, (int64_t)along * FEWEST_STEPS),
                                     blocks_per_sm);
    TRY(check_count(
        imax(mul_sat(mul_sat(job->samples, segments), imax(tiles, job->weight_lines * repeats_of_lines(job))),
             mul_sat(segments, job->group_lines * repeats_of_lines(job)))));
    const int segment_steps = segments ? (int)round_up(div_up(steps, segments), FEWEST_ALONG) : 1;
    job->pass = (pass_shape){TRAILING_ZEROS(plan->threads / along), segment_steps, (uint32_t)tiles,
                             (uint32_t)div_up(steps, segment_steps), (uint32_t)(plan->sm_count * blocks_per_sm)};
    return ISOBIT_OK;
}

isobit_status isobit_gpu_shape_pass(const gpu_plan *plan, gpu_kernel kernel, bool columns, norm_job *job, variant *v) {
    if (!columns && suits_a_line_for_each_position(job)) make_each_position_a_line(job), columns = true;
    // Weights along a line, or a y of another type, would have to be rearranged too.
    const bool can_rearrange = kernel != PASS_WEIGHT_SUMS && !job->elementwise && !job->conversion.type;
    if (columns && can_rearrange) join_rows(job);
    *v = isobit_gpu_norm_variant(job, columns);
    if (kernel == PASS_WEIGHT_SUMS && !columns) v->vectorised &= has_whole_chunks(&job->statistics);
    if (!columns && can_rearrange && suits_ends(kernel, job)) {
        job->split = isobit_gpu_split_line(job->length - job->length % chunk_elements(job->type), job->type, false);
        job->split.has_ends = true;
        v->vectorised = starts_aligned(job);
    } else {
        job->split = isobit_gpu_split_line(job->length, job->type, columns);
    }
    return share_among_blocks(plan, kernel, job, columns);
}

isobit_status isobit_gpu_add_pass(gpu_plan *plan, gpu_kernel kernel, const norm_job *job, variant v) {
    const isobit_activation_kind kind = job->activation.kind;
    v.plain = kernel != PASS_WEIGHT_SUMS && kind != ISOBIT_LEAKY_RELU && is_plain(job, v, kind);
    v.activation = v.plain ? kind : ISOBIT_IDENTITY;
    return ADD_LAUNCH(plan, kernel, v, job->samples * job->pass.segments * job->pass.tiles, job);
}
