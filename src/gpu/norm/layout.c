#include "gpu/norm/layout.h"
#include "gpu/blocked.h"

// With channels first, batch norm reduces over the batch and over space, which cannot be merged into one axis. So the
// batch becomes the samples.
static void part_batch_from_space(norm_problem *p) {
    if (is_even(p->x, p->reduced_axes) && is_even(p->dy, p->reduced_axes)) return;
    p->sample_axes = axes_from(0, 1);
    p->reduced_axes &= ~p->sample_axes;
}

// Puts the copy in the tensor's place.
static const isobit_tensor *replace(norm_layout *layout, const isobit_tensor **tensor, isobit_tensor copy,
                                    bool written) {
    struct staged_tensor *staged = &layout->staged[layout->staged_count++];
    *staged = (struct staged_tensor){copy, written ? *tensor : NULL};
    return *tensor = &staged->copy;
}

static isobit_status unblock(gpu_plan *plan, norm_layout *layout) {
    norm_problem *p = &layout->problem;
    const isobit_tensor **inputs[] = {&p->x, &p->residual, &p->dy}, **results[] = {&p->y, &p->dx, &p->dresidual};
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        const isobit_tensor *input = *inputs[i], *result = *results[i];
        if (input)
            TRY(isobit_gpu_unblock(plan, input,
                                   replace(layout, inputs[i], isobit_gpu_take_plain(plan, input, p->lines), false)));
        if (result) replace(layout, results[i], isobit_gpu_take_plain(plan, result, p->lines), true);
    }
    return ISOBIT_OK;
}

// Dense f32, with its axes in the same order in memory.
static isobit_tensor take_wide(gpu_plan *plan, const isobit_tensor *like) {
    int order[ISOBIT_MAX_RANK];
    axes_in_memory_order(like, order);
    isobit_tensor wide =
        isobit_dense(TAKE(&plan->scratch, float, element_count(like)), ISOBIT_F32, like->rank, like->shape);
    for (int64_t place = like->rank - 1, stride = 1; place >= 0; stride *= like->shape[order[place--]])
        wide.strides[order[place]] = stride;
    return wide;
}

static isobit_status widen(gpu_plan *plan, norm_layout *layout) {
    norm_problem *p = &layout->problem;
    const isobit_tensor **inputs[] = {&p->x, &p->residual, &p->dy, &p->dsum, &p->weight, &p->bias};
    const isobit_tensor **results[] = {&p->dx, &p->dresidual};
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        const isobit_tensor *input = *inputs[i];
        if (input && input->type != ISOBIT_F32)
            TRY(isobit_gpu_copy_changed(plan, input, (value_change){p->x_scale, false},
                                        replace(layout, inputs[i], take_wide(plan, input), false)));
    }
    for (int i = 0; i < COUNT_OF(results); i++)
        if (*results[i] && (*results[i])->type != ISOBIT_F32)
            replace(layout, results[i], take_wide(plan, *results[i]), true);
    return ISOBIT_OK;
}

// `sets` are the tensor's axes, innermost first. NULL stands for a table, which may have any strides.
static isobit_status stage_tensor(gpu_plan *plan, norm_layout *layout, const isobit_tensor **tensor,
                                  const axis_set *sets, bool read, bool written) {
    const isobit_tensor *original = *tensor;
    if (!original) return ISOBIT_OK;
    const bool even = !sets || (is_even(original, sets[0]) && is_even(original, sets[1]) && is_even(original, sets[2]));
    if (even && is_aligned(original)) return ISOBIT_OK;

    isobit_tensor copy = isobit_dense(NULL, original->type, original->rank, original->shape);
    int64_t elements = 1;
    for (int set = 0; sets && set < 3; set++)
        for (int axis = original->rank - 1; axis >= 0; axis--) {
            if (!has_axis(sets[set], axis)) continue;
            copy.strides[axis] = elements;
            elements *= original->shape[axis];
        }
    copy.data = arena_take(&plan->scratch, element_count(original), isobit_type_size(original->type));
    replace(layout, tensor, copy, written);
    return read ? isobit_gpu_copy(plan, original, &copy) : ISOBIT_OK;
}

static isobit_status stage_all(gpu_plan *plan, norm_layout *layout) {
    norm_problem *p = &layout->problem;
    const axis_set whole[3] = {ALL_AXES}, runs[3] = {p->reduced_axes, p->line_axes, p->sample_axes},
                   columns[3] = {p->line_axes, p->reduced_axes, p->sample_axes};
    const isobit_tensor **inputs[] = {&p->weight, &p->bias, &p->x, &p->residual, &p->dy, &p->dsum};
    const isobit_tensor **results[] = {&p->dweight, &p->dbias, &p->y, &p->sum, &p->dx, &p->dresidual};
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        const axis_set *sets = i < 2 ? whole : layout->columns ? columns : runs;
        TRY(stage_tensor(plan, layout, inputs[i], sets, true, false));
        TRY(stage_tensor(plan, layout, results[i], sets, false, true));
    }
    TRY(stage_tensor(plan, layout, &p->mean, NULL, true, p->source != READ_RUNNING));
    TRY(stage_tensor(plan, layout, &p->variance, NULL, true, p->source != READ_RUNNING));
    TRY(stage_tensor(plan, layout, &p->statistics, NULL, p->source == READ_SAVED, p->source != READ_SAVED));
    TRY(stage_tensor(plan, layout, &p->row_scales, NULL, false, true));
    TRY(stage_tensor(plan, layout, &p->sums, NULL, p->pass == NORM_GRADIENT_APPLY, p->pass != NORM_GRADIENT_APPLY));
    return stage_tensor(plan, layout, &p->moments, NULL, p->pass == NORM_MERGE, p->pass == NORM_MOMENTS);
}

isobit_status isobit_gpu_deliver_norm(gpu_plan *plan, const norm_layout *layout) {
    for (int index = layout->staged_count - 1; index >= 0; index--) {
        const isobit_tensor *copy = &layout->staged[index].copy, *destination = layout->staged[index].destination;
        if (destination)
            TRY((destination->rank > copy->rank ? isobit_gpu_block : isobit_gpu_copy)(plan, copy, destination));
    }
    return ISOBIT_OK;
}

static operand operand_of(const norm_problem *p, const isobit_tensor *tensor) {
    if (!tensor) return (operand){0};
    return (operand){origin_of(tensor), pitch_along(tensor, p->sample_axes), pitch_along(tensor, p->line_axes),
                     pitch_along(tensor, p->reduced_axes)};
}

static table parameter_of(const isobit_tensor *tensor) {
    return tensor ? (table){origin_of(tensor), 0, pitch_along(tensor, ALL_AXES), tensor->type} : (table){0};
}

static table rows_of(const isobit_tensor *tensor) {
    return tensor ? (table){origin_of(tensor), pitch_of(tensor, 0), pitch_of(tensor, 1), tensor->type} : (table){0};
}

// The job's numbers and tables, without the tensors of x's shape.
static norm_job job_with_tables(const norm_problem *p) {
    return (norm_job){
        .elementwise = p->elementwise,
        .centred = p->centred,
        .fixed_statistics = p->fixed_statistics && is_backward(p),
        .running = p->source == READ_RUNNING,
        .eps = epsilon_from(p->eps),
        .keep = (float)(1 - p->momentum),
        .momentum = (float)p->momentum,
        .unbiased = p->unbiased,
        .activation = p->activation,
        .weight = parameter_of(p->weight),
        .bias = parameter_of(p->bias),
        .statistics = rows_of(p->statistics),
        .mean = parameter_of(p->mean),
        .variance = parameter_of(p->variance),
        .exchanged_moments = rows_of(p->pass == NORM_MOMENTS ? p->moments : NULL),
        .sums = rows_of(p->sums),
        .dweight = parameter_of(p->dweight),
        .dbias = parameter_of(p->dbias),
        .row_scales = parameter_of(p->row_scales),
    };
}

// A line that is no multiple of a chunk is split into strided chunks, so that neighbouring threads still touch
// neighbouring elements.
line_split isobit_gpu_split_line(int64_t length, isobit_type type, bool columns) {
    if (columns) return (line_split){.steps = length, .stride = 1, .elements = 1};
    const int elements = chunk_elements(type);
    const int64_t steps = div_up(length, elements);
    if (length % elements == 0) return (line_split){steps, .stride = elements, .spacing = 1, .elements = elements};
    return (line_split){steps, .stride = 1, .spacing = steps, .longer = length % steps,
                        .elements = (int)(length / steps)};
}

// Settles which way chunks lie and what each set of axes holds.
static void arrange_axes(norm_layout *layout) {
    norm_problem *p = &layout->problem;
    layout->columns = !reduces_innermost_axis(p) && !(p->elementwise && p->length == 1);
    layout->batch = !p->elementwise && has_axis(p->reduced_axes, 0);
    if (p->elementwise && !layout->columns) { // One row is like another, whichever sample it is in.
        p->line_axes |= p->sample_axes;
        p->sample_axes = 0;
    }
    if (layout->batch) part_batch_from_space(p);
}

bool isobit_gpu_is_vectorisable(const operand *o, isobit_type type, bool columns, int elements) {
    const int64_t size = isobit_type_size(type), inner = columns ? o->line_pitch : o->element_pitch,
                  outer = columns ? o->element_pitch : o->line_pitch;
    return inner == size &&
           ((uintptr_t)o->data | (uint64_t)(o->sample_pitch | outer)) % (uint64_t)(elements * size) == 0;
}

static void bind_tensors(gpu_plan *plan, norm_layout *layout) {
    norm_problem *p = &layout->problem;
    const isobit_tensor **tensors[NORM_TENSORS] = {
        &p->x,        &p->residual,  &p->weight,  &p->bias,    &p->statistics, &p->mean,
        &p->variance, &p->sum,       &p->y,       &p->moments, &p->dy,         &p->dsum,
        &p->dx,       &p->dresidual, &p->dweight, &p->dbias,   &p->sums,       &p->row_scales};
    for (int i = 0; i < NORM_TENSORS; i++) {
        if (!*tensors[i]) continue;
        layout->bound[i] = bound(plan, *tensors[i]);
        *tensors[i] = &layout->bound[i];
    }
}

isobit_status isobit_gpu_lay_out_norm(gpu_plan *plan, const norm_problem *problem, norm_layout *layout) {
    norm_problem *p = &layout->problem;
    *p = *problem;
    bind_tensors(plan, layout);
    layout->staged_count = 0;
    layout->columns = layout->batch = false;
    if (p->block > 1) TRY(unblock(plan, layout));
    if (p->pass != NORM_MERGE && (is_quantised(p->x->type) || (p->dy && p->dy->type != p->x->type)))
        TRY(widen(plan, layout));
    if (p->pass != NORM_MERGE) arrange_axes(layout);
    TRY(stage_all(plan, layout));

    norm_job *job = &layout->job;
    *job = job_with_tables(p);
    if (p->pass == NORM_MERGE) return ISOBIT_OK;
    job->type = p->x->type;
    job->samples = extent_of(p->x, p->sample_axes);
    job->lines = extent_of(p->x, p->line_axes);
    job->length = extent_of(p->x, p->reduced_axes);
    job->group_lines = p->group_lines;
    job->weight_lines = 1;
    job->sample_groups = layout->batch ? 0 : job->lines / job->group_lines;
    job->split = isobit_gpu_split_line(job->length, job->type, layout->columns);
    job->count = (float)(problem->length * problem->group_lines);
    job->sampled = job->centred && problem->length * problem->group_lines > UNSAMPLED_GROUP;
    job->inverse_count = job->count > 0 ? 1 / job->count : 0;
    job->has_addend = p->dsum || p->residual;
    job->x = operand_of(p, p->x);
    job->dy = operand_of(p, p->dy);
    job->addend = operand_of(p, p->dsum ? p->dsum : p->residual);
    job->result = operand_of(p, is_backward(p) ? p->dx : p->y);
    job->second_result = operand_of(p, is_backward(p) ? p->dresidual : p->sum);
    if (p->y && p->y->type != job->type)
        job->conversion =
            (conversion){p->y->type, isobit_gpu_is_vectorisable(&job->result, p->y->type, layout->columns, QUAD),
                         p->y_scale != 0 ? 1 / p->y_scale : 0};
    return ISOBIT_OK;
}

variant isobit_gpu_norm_variant(const norm_job *job, bool columns) {
    bool vectorised = (columns ? job->lines : job->length) % chunk_elements(job->type) == 0;
    EACH_OPERAND (o, job)
        if (o != &job->result || !job->conversion.type)
            vectorised &= isobit_gpu_is_vectorisable(o, job->type, columns, chunk_elements(job->type));
    if (job->elementwise && !columns) vectorised &= has_whole_chunks(&job->weight) && has_whole_chunks(&job->bias);
    return (variant){job->type, .vectorised = vectorised, .columns = columns};
}
