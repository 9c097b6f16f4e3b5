#include "cpu/kernels/statistics.h"
#include "cpu/kernels/statistics_vec.h"
#include "cpu/kernels/typed.h"

#define EACH_VECTOR(at, count) for (int64_t at = 0; at < (count); at += LANES)

INLINE frame frame_at(const line_statistics *lines, int64_t at) {
    return (frame){vec_load(lines->scale + at), vec_load(lines->shift + at)};
}

// One level of the pairwise tree. Compilers make shuffles of the inner loop.
INLINE int64_t add_neighbours(float *values, int64_t count) {
    int64_t done = 0;
    for (; done + PAIR <= count; done += PAIR) {
        float pairs[PAIR], sums[LANES];
        memcpy(pairs, values + done, sizeof pairs);
        for (int64_t lane = 0; lane < LANES; lane++) sums[lane] = pairs[2 * lane] + pairs[2 * lane + 1];
        memcpy(values + done / 2, sums, sizeof sums);
    }
    for (; done < count; done += 2)
        values[done / 2] = done + 1 < count ? values[done] + values[done + 1] : values[done];
    return done / 2;
}

// The last vector overlaps the one before.
INLINE void fill_group(float *group, int64_t count, float value) {
    if (count < LANES) {
        for (int64_t line = 0; line < count; line++) group[line] = value;
    } else {
        EACH_VECTOR (at, count) vec_store(group + imin(at, count - LANES), vec_splat(value));
    }
}

static void sum_groups(float *sums, const float *weights, int64_t lines, int64_t group_lines) {
    if (weights)
        EACH_VECTOR (at, lines) vec_store(sums + at, vec_load(sums + at) * vec_load(weights + at));
    for (float *group = sums; group_lines > 1 && group < sums + lines; group += group_lines) {
        int64_t count = group_lines;
        while (count >= PAIR) count = add_neighbours(group, count);
        fill_group(group, group_lines, sum_pairwise(group, count));
    }
}

// Loading each vector only once keeps the loads from waiting for the masked stores beside them.
static void repeat(float *array, int64_t count, int64_t copies) {
    EACH_VECTOR (at, count) {
        const vec x = vec_load(array + at);
        for (int64_t copy = 1; copy < copies; copy++)
            store_typed(ISOBIT_F32, (char *)(array + copy * count + at), lanes_left(at, count), x);
    }
}

static bool improve_frames(const line_statistics *lines, const measurement *measured) {
    bool changed = false;
    EACH_VECTOR (at, measured->lines) {
        const sum_pair means = means_at(measured, at);
        const vec_mask real = lanes_below((int)imin(measured->lines - at, LANES));
        if (LIKELY(!any_lane(real & is_doubtful(means, measured->eps)))) continue;
        const frame old = frame_at(lines, at), better = better_frame(old, means, measured->eps);
        changed |= any_lane(real & frames_differ(old, better));
        vec_store(lines->scale + at, vec_select(real, better.scale, old.scale));
        vec_store(lines->shift + at, vec_select(real, better.shift, old.shift));
    }
    return changed;
}

static void finalise_lines(const line_statistics *lines, const measurement *measured) {
    EACH_VECTOR (at, measured->lines)
        store_statistics(lines, at, finalise(frame_at(lines, at), means_at(measured, at), measured->eps));
}

static void find_spread(float *spread, bool root, const line_statistics *lines, const measurement *measured) {
    EACH_VECTOR (at, measured->lines) {
        const frame f = frame_at(lines, at);
        vec_store(spread + at, root ? deviation_of(f, means_at(measured, at)) : variance_of(f, means_at(measured, at)));
    }
}

static void take_given(const line_statistics *lines, const float *variance, int64_t count, epsilon eps) {
    EACH_VECTOR (at, count)
        store_statistics(lines, at, given_statistics(vec_load(lines->mean + at), vec_load(variance + at), eps));
}

static void take_saved(const line_statistics *lines, int64_t count, int64_t group_lines) {
    for (int64_t first = 0; group_lines > 1 && first < count; first += group_lines) {
        fill_group(lines->mean + first, group_lines, lines->mean[first]);
        fill_group(lines->remainder + first, group_lines, lines->remainder[first]);
        fill_group(lines->rstd + first, group_lines, lines->rstd[first]);
    }
    EACH_VECTOR (at, count)
        store_statistics(
            lines, at,
            (statistics){vec_load(lines->mean + at), vec_load(lines->remainder + at), vec_load(lines->rstd + at)});
}

static void update_all_running(float *running, float keep, const float *measured, float momentum, int64_t count) {
    EACH_VECTOR (at, count)
        vec_store(running + at, update_running(vec_load(running + at), keep, vec_load(measured + at), momentum));
}

static void find_means(sum_arrays means, const measurement *measured) {
    EACH_VECTOR (at, measured->lines) store_pair(means, at, means_at(measured, at));
}

const statistics_kernels FOR_TARGET(statistics) = {sum_groups,  repeat,     improve_frames, finalise_lines,
                                                   find_spread, take_given, take_saved,     update_all_running,
                                                   find_means};
