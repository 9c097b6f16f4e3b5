// The merge of a distributed batch norm: from the moments of each part to the statistics of the whole.
#include "core/backend.h"
#include "core/threads.h"
#include "cpu/norm/tables.h"
#include "formulas/norm_tables.h"

static float moment(const isobit_tensor *moments, int64_t part, int row, int64_t channel) {
    float value;
    const int64_t offset = part * pitch_of(moments, 0) + row * pitch_of(moments, 1) + channel * pitch_of(moments, 2);
    memcpy(&value, origin_of(moments) + offset, sizeof value);
    return value;
}

static float total_count(const isobit_tensor *moments, int64_t channel) {
    float count = 0;
    for (int64_t part = 0; part < moments->shape[0]; part++) count += moment(moments, part, MOMENTS_COUNT, channel);
    return count;
}

static sum_pair means_in_frame(const isobit_tensor *moments, int64_t channel, frame f, float count) {
    sum_pair means = {0, 0};
    for (int64_t part = 0; part < moments->shape[0]; part++) {
        const float own_count = moment(moments, part, MOMENTS_COUNT, channel);
        if (own_count == 0) continue;
        means = add_moments(means, f, moment(moments, part, ISOBIT_SAVED_MEAN, channel),
                            moment(moments, part, ISOBIT_SAVED_REMAINDER, channel),
                            moment(moments, part, MOMENTS_DEVIATION, channel), own_count / count);
    }
    return means;
}

// A strip of channels goes through the same kernels as a panel's lines. Its "sums" are means already.
static void merge_strip(const cpu_kernels *kernels, const norm_problem *p, range channels) {
    float arrays[10][STRIP] = {{0}};
    const line_statistics lines = {arrays[0], arrays[1], arrays[2], arrays[3], arrays[4], arrays[5]};
    const measurement measured = {{arrays[6], arrays[7]}, channels.count, 1, true, epsilon_of(p)};
    const float count = total_count(p->moments, channels.first);
    for (int64_t i = 0; i < STRIP; i++) lines.scale[i] = 1;
    int passes = 0;
    do {
        for (int64_t i = 0; i < channels.count; i++) {
            const sum_pair means =
                means_in_frame(p->moments, channels.first + i, (frame){lines.scale[i], lines.shift[i]}, count);
            measured.sums.x[i] = means.x;
            measured.sums.xy[i] = means.xy;
        }
    } while (++passes < MAX_MEASUREMENTS && kernels->statistics->improve_frames(&lines, &measured));
    kernels->statistics->finalise(&lines, &measured);

    const group_statistics found = {kernels, p, &lines, channels, 1, {arrays[8], arrays[9]}};
    isobit_store_saved(&found);
    isobit_update_running(&found, &measured, count);
}

static void merge_task(void *work, int index) {
    (void)index;
    const isobit_plan *plan = work;
    const norm_problem *p = plan->problem;
    for (int64_t strip = 0; strip < div_up(p->lines, STRIP); strip++)
        merge_strip(kernels_of(plan->context), p, block_of(p->lines, STRIP, strip));
}

static isobit_status merge(const isobit_plan *plan, char *scratch) {
    (void)scratch;
    isobit_run_tasks(plan->context, 1, merge_task, (void *)plan);
    return ISOBIT_OK;
}

const routine isobit_cpu_norm_merge = {&isobit_norm_merge_operation, .run = merge};
