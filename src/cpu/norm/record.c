#include "cpu/norm/record.h"
#include "core/backend.h"
#include "core/threads.h"
#include "cpu/elements.h"

#include <math.h>

void isobit_move_row(const record *at, transfer way, const isobit_tensor *table, int row, float *lines) {
    const element_run own = run_from(run_along(table, 1, row * pitch_of(table, 0)), at->groups.first);
    const element_run firsts = {(char *)lines, ISOBIT_F32, at->group_lines * (int64_t)sizeof(float)};
    isobit_move_elements(at->kernels, way == GATHER ? firsts : own, way == GATHER ? own : firsts, at->groups.count);
}

static void move_saved(const record *at, transfer way) {
    isobit_move_row(at, way, at->problem->statistics, ISOBIT_SAVED_MEAN, at->statistics->mean);
    isobit_move_row(at, way, at->problem->statistics, ISOBIT_SAVED_REMAINDER, at->statistics->remainder);
    isobit_move_row(at, way, at->problem->statistics, ISOBIT_SAVED_INVERSE_DEVIATION, at->statistics->scale);
}

void isobit_load_saved(const record *at) {
    const line_statistics *s = at->statistics;
    move_saved(at, GATHER);
    for (int64_t first = 0; first < at->groups.count * at->group_lines; first += at->group_lines) {
        const float mean = s->mean[first], scale = s->scale[first], shift = -s->remainder[first] * scale;
        for (int64_t line = first; line < first + at->group_lines; line++) {
            s->mean[line] = mean;
            s->scale[line] = scale;
            s->shift[line] = shift;
        }
    }
}

static void load_exact(const record *at, const isobit_tensor *tensor, double *exact) {
    isobit_move_floats(at->kernels, GATHER, tensor, at->groups, at->spare);
    for (int64_t i = 0; i < at->groups.count; i++) exact[i] = at->spare[i];
}

void isobit_load_running(const record *at) {
    load_exact(at, at->problem->mean, at->statistics->exact_mean);
    load_exact(at, at->problem->variance, at->statistics->variance);
    at->kernels->statistics->finish(at->statistics, at->groups.count, at->problem->eps);
}

static void blend(const record *at, const isobit_tensor *running, const double *batch, double correction) {
    if (!running) return;
    const double momentum = at->problem->momentum;
    isobit_move_floats(at->kernels, GATHER, running, at->groups, at->spare);
    for (int64_t i = 0; i < at->groups.count; i++)
        at->spare[i] = (float)((1 - momentum) * at->spare[i] + momentum * correction * batch[i]);
    isobit_move_floats(at->kernels, SCATTER, running, at->groups, at->spare);
}

static void store_moments(const record *at, double count) {
    const isobit_tensor *moments = at->problem->moments;
    isobit_move_row(at, SCATTER, moments, ISOBIT_SAVED_MEAN, at->statistics->mean);
    isobit_move_row(at, SCATTER, moments, ISOBIT_SAVED_REMAINDER, at->statistics->remainder);
    for (int64_t i = 0; i < at->groups.count; i++) at->spare[i] = (float)sqrt(at->statistics->variance[i]);
    isobit_move_row(at, SCATTER, moments, MOMENTS_DEVIATION, at->spare);
    for (int64_t i = 0; i < at->groups.count; i++) at->spare[i] = (float)count;
    isobit_move_row(at, SCATTER, moments, MOMENTS_COUNT, at->spare);
}

void isobit_store_statistics(const record *at, double count) {
    const norm_problem *p = at->problem;
    if (p->statistics) {
        move_saved(at, SCATTER);
    } else if (p->moments) {
        store_moments(at, count);
    }
    if (p->source != MEASURE_INPUT || count == 0) return;
    blend(at, p->mean, at->statistics->exact_mean, 1);
    blend(at, p->variance, at->statistics->variance, p->unbiased && count > 1 ? count / (count - 1) : 1);
}

typedef struct merger {
    const cpu_kernels *kernels;
    const norm_problem *problem;
} merger;

static double moment(const isobit_tensor *moments, int64_t part, int row, int64_t channel) {
    float value;
    const int64_t offset = part * pitch_of(moments, 0) + row * pitch_of(moments, 1) + channel * pitch_of(moments, 2);
    memcpy(&value, origin_of(moments) + offset, sizeof value);
    return value;
}

// Chan's update, which adds each part about the mean so far and so never cancels. Returns the count.
static double merge_channel(const isobit_tensor *moments, int64_t channel, double *mean, double *variance) {
    double count = 0, squares = 0;
    *mean = 0;
    for (int64_t part = 0; part < moments->shape[0]; part++) {
        const double added = moment(moments, part, MOMENTS_COUNT, channel);
        if (added == 0) continue;
        const double deviation = moment(moments, part, MOMENTS_DEVIATION, channel), fraction = added / (count + added);
        const double gap = moment(moments, part, ISOBIT_SAVED_MEAN, channel) +
                           moment(moments, part, ISOBIT_SAVED_REMAINDER, channel) - *mean;
        *mean += gap * fraction;
        squares += added * deviation * deviation + gap * gap * count * fraction;
        count += added;
    }
    *variance = count == 0 ? 0 : squares / count;
    return count;
}

static void merge_channels(void *work, int index) {
    (void)index;
    const merger *job = work;
    float scale[STRIP], shift[STRIP], mean[STRIP], remainder[STRIP], spare[STRIP];
    double exact_mean[STRIP], variance[STRIP];
    const line_statistics statistics = {scale, shift, mean, remainder, exact_mean, variance};
    for (int64_t block = 0; block < div_up(job->problem->lines, STRIP); block++) {
        const range channels = block_of(job->problem->lines, STRIP, block);
        double count = 0;
        for (int64_t i = 0; i < channels.count; i++)
            count = merge_channel(job->problem->moments, channels.first + i, &exact_mean[i], &variance[i]);
        job->kernels->statistics->finish(&statistics, channels.count, job->problem->eps);
        isobit_store_statistics(&(record){job->kernels, job->problem, &statistics, channels, 1, spare}, count);
    }
}

static isobit_status merge(const isobit_plan *plan, char *scratch) {
    (void)scratch;
    isobit_run_tasks(plan->context, 1, merge_channels, &(merger){kernels_of(plan->context), plan->problem});
    return ISOBIT_OK;
}

const routine isobit_cpu_norm_merge = {&isobit_norm_merge_operation, .run = merge};
