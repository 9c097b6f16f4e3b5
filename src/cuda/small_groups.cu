#include "cuda/small_groups.h"
#include "cuda/thread_group.cuh"

#include "gpu/kernels/norm/arithmetic.h"

#define EACH_TERM(j) EACH_FROM (j, 0, depth)

// The spare pair for each line puts neighbouring lines in different banks.
static __shared__ struct {
    sum_pair leaves[MOST_SMALL_SPANS * (LEAF_STRIDE + 1)];
    sum_pair sum_blocks[MOST_SMALL_SPANS];
    frame frames[MOST_SMALL_SPANS]; // These three are for each group.
    statistics found[MOST_SMALL_SPANS];
    sum_pair gradient_means[MOST_SMALL_SPANS];
} shared;

// A line, numbered within the block, through all the samples, and within its sample. Beyond the last, the last stands
// in.
typedef struct line_index {
    bool real;
    uint32_t own, whole, channel;
} line_index;

INLINE line_index line_at(const measure_job *job, uint32_t own) {
    const uint32_t wanted = block_index() * job->tile_lines + own, whole = min(wanted, job->lines - 1);
    return line_index{own < job->tile_lines && wanted < job->lines, own, whole, whole % (uint32_t)job->norm.lines};
}

template <int depth> struct lane_of_line {
    line_index line;
    uint32_t group, first_leaf;
    int count;
    int64_t start;      // Of the line, in bytes.
    int offsets[depth]; // From there. Those beyond `count` are 0.
};

template <int depth> INLINE lane_of_line<depth> own_lane(const small_groups_job *small) {
    const measure_job *job = &small->whole;
    const operand x = job->norm.x;
    const uint32_t rank = small->columns ? threadIdx.y : threadIdx.x, span = rank / SUM_LANES, run = job->run;
    const uint32_t position = span * SUM_SPAN + rank % SUM_LANES;
    lane_of_line<depth> own = {line_at(job, small->columns ? threadIdx.x : threadIdx.y)};
    own.group = own.line.own / job->tree.lines;
    own.first_leaf = own.line.own * (small->spans * LEAF_STRIDE + 1) + span * LEAF_STRIDE + rank % SUM_LANES;
    own.count =
        own.line.real ? ((int)job->norm.length - (int)position + SUM_LANES - 1) >> trailing_zeros(SUM_LANES) : 0;
    own.start = own.line.whole / (uint32_t)job->norm.lines * x.sample_pitch + own.line.channel * x.line_pitch;
    uint32_t within = position % run;
    int offset = position / run * (int)job->run_pitch + within * (int)x.element_pitch;
    EACH_TERM (j) {
        own.offsets[j] = j < own.count ? offset : 0;
        within += job->step_rest, offset += (int)job->step_pitch;
        if (within >= run) within -= run, offset += (int)job->run_pitch - run * (int)x.element_pitch;
    }
    return own;
}

// A lane's values, in chunks so that the formulas take them.
template <int depth> struct lane_values {
    static constexpr int chunks = (depth + MAX_CHUNK_ELEMENTS - 1) / MAX_CHUNK_ELEMENTS;
    chunk of[chunks];
    __device__ float &operator[](int j) { return of[j / MAX_CHUNK_ELEMENTS].value[j % MAX_CHUNK_ELEMENTS]; }
};

template <isobit_type type, int depth>
INLINE lane_values<depth> load_lane(const operand *o, const lane_of_line<depth> *own) {
    char *line = opaque_address(o->data + own->start);
    lane_values<depth> values = {};
    EACH_TERM (j) values[j] = load_element(line + own->offsets[j], type);
    return values;
}

template <isobit_type type, int depth>
INLINE void store_lane(const operand *o, const lane_of_line<depth> *own, lane_values<depth> values) {
    char *line = opaque_address(o->data + own->start);
    const int count = o->data ? own->count : 0;
    EACH_TERM (j) {
        const uint32_t bits = narrow(type, values[j]);
        if (j < count) store_bits(line + own->offsets[j], size_of(type), bits);
    }
}

// For the last levels of the sums, the block's first threads each take one term of a group's tree.
typedef struct tree_term {
    bool busy; // Some lane of the warp has a term.
    uint32_t thread, group, index;
    line_index line;
} tree_term;

INLINE tree_term own_term(const small_groups_job *small) {
    const measure_job *job = &small->whole;
    const uint32_t thread = threadIdx.y * blockDim.x + threadIdx.x, group = thread >> small->tree_bits;
    const uint32_t index = thread - (group << small->tree_bits), line = index >> job->tree.line_bits;
    tree_term term = {(thread / WARP * WARP >> small->tree_bits) * job->tree.lines < job->tile_lines, thread, group,
                      index, line_at(job, group * job->tree.lines + line)};
    term.line.real &= line < job->tree.lines;
    return term;
}

// Sums a and a·b along every line, in the order of arithmetic. Each term of a tree gets its line's total.
template <int depth>
INLINE sum_pair sum_lines(const small_groups_job *small, const lane_of_line<depth> *own, const tree_term *term,
                          lane_values<depth> a, lane_values<depth> b) {
    constexpr int leaves = depth < LANE_LEAVES ? depth : LANE_LEAVES;
    EACH_FROM (leaf, 0, leaves) {
        sum_pair sum = zero_sums();
        EACH_TERM (j)
            if (j % LANE_LEAVES == leaf)
                sum = add_term(sum, j < own->count ? a[j] : 0.0f, j < own->count ? b[j] : 0.0f);
        shared.leaves[own->first_leaf + leaf * SUM_LANES] = sum;
    }
    block_barrier();

    const int bits = small->whole.tree.line_bits, block = term->thread / SUM_LANES, line = block >> bits;
    const int first_span = (block - (line << bits)) * BLOCK_SPANS;
    const int spans = line < small->whole.tile_lines ? small->spans - first_span : 0;
    const sum_pair *lane =
        shared.leaves + line * (small->spans * LEAF_STRIDE + 1) + first_span * LEAF_STRIDE + term->thread % SUM_LANES;
    sum_pair sum = zero_sums();
    EACH_FROM (span, 0, depth == LANE_TERMS ? BLOCK_SPANS : 1)
        EACH_FROM (leaf, 0, leaves)
            if (span < spans) sum = add_pairs(sum, lane[span * LEAF_STRIDE + leaf * SUM_LANES]);
    sum = fold_in_warp(sum, SUM_LANES);
    if (term->thread % SUM_LANES == 0) shared.sum_blocks[block] = sum;
    block_barrier();

    if (!term->busy) return zero_sums();
    const uint32_t own_block = (term->line.own << bits) + (term->index & ((1 << bits) - 1));
    return sum_in_warp(term->line.real ? shared.sum_blocks[own_block] : zero_sums(), 1 << bits);
}

// From the totals of a group's lines to its own.
INLINE sum_pair sum_group(const small_groups_job *small, sum_pair line) {
    NO_UNROLL
    for (int distance = 1 << small->whole.tree.line_bits; distance >> small->tree_bits == 0; distance *= 2)
        line = add_pairs(line, from_lane_at(distance, line));
    return line;
}

// A group whose frame was good is measured again with the rest of its block, and gets the same sums.
template <isobit_type type, int depth>
static __global__ void __launch_bounds__(MOST_SMALL_SPANS *SUM_LANES)
    forward_small(const __grid_constant__ small_groups_job small) {
    const norm_job *job = &small.whole.norm;
    const lane_of_line<depth> own = own_lane<depth>(&small);
    const tree_term term = own_term(&small);
    const bool owner = term.line.real && term.index == 0;
    await_earlier_work();
    lane_values<depth> x = load_lane<type>(&job->x, &own);
    const float weight = parameter(&job->weight, own.line.channel, NEUTRAL_WEIGHT);
    const float bias = parameter(&job->bias, own.line.channel, NEUTRAL_BIAS);

    measurement m = start_measurement(first_frame(false, 0.0f));
    for (lane_values<depth> d = x;;) {
        sum_pair sums = sum_lines(&small, &own, &term, d, d);
        if (term.busy) sums = sum_group(&small, sums);
        bool again = false;
        if (owner) {
            m.means = means_of(sums, job->count, job->centred);
            again = improve_frame(&m, job->eps);
            shared.frames[term.group] = m.frame;
            if (!again) shared.found[term.group] = statistics_from(m, job->eps);
        }
        if (LIKELY(!block_any(again, NULL))) break;
        EACH_TERM (j) d[j] = in_frame(x[j], shared.frames[own.group]);
    }
    EACH_FROM (i, 0, x.chunks)
        x.of[i] = activated(job->activation,
                            weighted(all_standardised(x.of[i], shared.found[own.group]), splat(weight), splat(bias)));
    store_lane<type>(&job->result, &own, x);
    if (owner)
        record_statistics(job, term.line.whole / small.whole.tree.lines, m, shared.found[term.group], job->count);
}

// With one sample, a line's sums are its weight's gradients. Otherwise they are a part for the final reduction.
template <isobit_type type, int depth>
static __global__ void __launch_bounds__(MOST_SMALL_SPANS *SUM_LANES)
    backward_small(const __grid_constant__ small_groups_job small) {
    const norm_job *job = &small.whole.norm;
    const lane_of_line<depth> own = own_lane<depth>(&small);
    const tree_term term = own_term(&small);
    const uint32_t group = own.line.whole / small.whole.tree.lines;
    await_earlier_work();
    lane_values<depth> x = load_lane<type>(&job->x, &own), dy = load_lane<type>(&job->dy, &own);
    const statistics saved = saved_statistics(job, group);
    const float weight = parameter(&job->weight, own.line.channel, NEUTRAL_WEIGHT);
    const float bias = parameter(&job->bias, own.line.channel, NEUTRAL_BIAS);
    const float terms_weight = term.line.real ? parameter(&job->weight, term.line.channel, NEUTRAL_WEIGHT) : 0.0f;

    EACH_FROM (i, 0, x.chunks) {
        x.of[i] = all_standardised(x.of[i], saved);
        dy.of[i] = before_activation(job->activation, weighted(x.of[i], splat(weight), splat(bias)), dy.of[i]);
    }
    const sum_pair line = sum_lines(&small, &own, &term, dy, x);
    if (term.busy) {
        const sum_pair total = sum_group(&small, sum_pair{line.x * terms_weight, line.xy * terms_weight});
        if (term.line.real && term.index == 0)
            shared.gradient_means[term.group] = gradient_means(total, job->inverse_count, job->centred);
    }
    block_barrier();
    EACH_FROM (i, 0, x.chunks)
        dy.of[i] =
            input_gradient(multiplied(dy.of[i], splat(weight)), x.of[i], saved, shared.gradient_means[own.group]);
    store_lane<type>(&job->result, &own, dy);
    if (!term.line.real || term.index & ((1 << small.whole.tree.line_bits) - 1)) return;
    if (job->weight_sums) job->weight_sums[term.line.whole] = line;
    if (!job->weight_sums) record_weight_gradients(job, term.line.channel, line);
}

template <int room> static const void *kernel_with_room(isobit_type type, bool backward, int depth) {
    if constexpr (room < LANE_TERMS)
        if (depth > room) return kernel_with_room<2 * room>(type, backward, depth);
    return backward ? FOR_TYPE(type, backward_small, room) : FOR_TYPE(type, forward_small, room);
}

const void *isobit_cuda_small_groups_kernel(isobit_type type, bool backward, int depth) {
    return kernel_with_room<2>(type, backward, depth);
}
