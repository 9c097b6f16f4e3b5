// Norms at every size where a back end changes its plan.
#include "gpu_suites.h"

// Half of the fixtures keep to the options that have an inner loop of their own.
void draw_norm_options(fixture *t, norm_config *c) {
    const bool plain = one_in(t, 2);
    c->type = draw_type(t);
    c->activation = !plain                           ? draw(t, ISOBIT_IDENTITY, ISOBIT_GELU)
                    : c->kind <= RMS || one_in(t, 3) ? ISOBIT_IDENTITY
                    : one_in(t, 2)                   ? ISOBIT_RELU
                                                     : ISOBIT_SILU;
    c->residual = !plain && c->kind != GROUP && c->kind != INSTANCE && one_in(t, 2);
    c->training = c->kind == BATCH && !one_in(t, 5);
    c->weight = !one_in(t, 5);
    c->bias = !one_in(t, 4);
    c->narrow_parameters = one_in(t, 2);
    c->saved = one_in(t, 2);
    c->backward = true;
    c->in_place = one_in(t, 4);
    c->centre = one_in(t, 2) ? 0 : c->type == ISOBIT_F32 ? 5e5 : 20;
}

static void check_with_any_options(fixture *t, norm_config c) {
    draw_norm_options(t, &c);
    check_norm(set_up_norm(t, c));
}

// Part of a warp, a warp, several, a block, clusters, and past what any cluster holds.
static const int64_t widths[] = {8,    24,   96,   128,   320,   768,   1001,   1024,  1280,
                                 4096, 5120, 8200, 16384, 20001, 65536, 131072, 300000};

static void rows(fixture *t, int index) {
    const int64_t width = widths[index / 2];
    check_with_any_options(
        t, (norm_config){index % 2 ? RMS : LAYER, .shape = SHAPE(300000 / width + draw(t, 1, 3), width)});
}

static const int64_t edge_widths[] = {2, 16, 64, 256, 512, 1024, 2048, 3072, 4096, 8192};

// A few rows, with each number of threads that one can have in a small tensor, and around the edges of each.
static void few_rows(fixture *t, int index) {
    const int64_t width = edge_widths[index / 6] + index % 3 - 1;
    const int64_t most = index % 2 ? 3 : imin(200000 / width, 3000);
    check_with_any_options(t, (norm_config){one_in(t, 2) ? RMS : LAYER, .shape = SHAPE(draw(t, 1, (int)most), width)});
}

// Rows that start at every place in a chunk. Half are far enough from zero to be measured again.
static void check_odd_rows(fixture *t, int index, int64_t rows, int64_t width) {
    norm_config c = {index % 2 ? RMS : LAYER, .shape = SHAPE(rows, width)};
    draw_norm_options(t, &c);
    c.type = ISOBIT_F32 + index % 3;
    c.activation = ISOBIT_IDENTITY;
    c.residual = false;
    c.backward = rows * width < 1 << 22;
    c.centre = one_in(t, 2) ? 0 : 20;
    if (width < 128) c.layout = PADDED; // CUDA has another kernel for such rows if there are no gaps.
    check_norm(set_up_norm(t, c));
}

// For each size of thread group.
static void odd_rows(fixture *t, int index) {
    const int64_t least[] = {64, 128, 250, 1020, 2040, 8190, 33000}, width = least[index / 6] + draw(t, 0, 16);
    check_odd_rows(t, index, 540000 / width + draw(t, 1, 9), width);
}

// So many that CUDA keeps them in shared memory.
static void many_odd_rows(fixture *t, int index) {
    const int64_t width = (const int64_t[]){2049, 8193, 16387}[index / 3] + 2 * draw(t, 0, 20);
    check_odd_rows(t, index, (1 << 22) / width + draw(t, 1, 9), width);
}

// Backward's thread groups take several rows each, and some one more than others.
static void many_rows(fixture *t, int index) {
    const shape shapes[] = {SHAPE(20011, 96), SHAPE(2300, 768), SHAPE(601, 4096), SHAPE(301, 8192), SHAPE(141, 16384)};
    norm_config c = {LAYER, .shape = shapes[index]};
    draw_norm_options(t, &c);
    c.activation = ISOBIT_IDENTITY;
    check_norm(set_up_norm(t, c));
}

// Groups that one block holds: lines of one element to many spans, and groups of one line to many.
static void small_groups(fixture *t, int index) {
    const int64_t lengths[] = {1, 3, 16, 17, 49, 64, 65, 256, 300, 1024, 1100, 3100, 8192}, length = lengths[index / 6];
    const norm_kind kind = index % 3 == 0 ? BATCH : index % 3 == 1 || length == 1 ? GROUP : INSTANCE;
    const int64_t samples = kind == BATCH ? draw(t, 2, 40) : draw(t, 1, 4), groups = draw(t, 1, length > 300 ? 5 : 70);
    const int64_t lines = kind == GROUP ? draw(t, 1 + (length == 1), imax(8192 / round_up(length, 256), 1)) : 1;
    const int64_t positions = kind == BATCH ? div_up(length, samples) : length;
    check_with_any_options(t,
                           (norm_config){kind, .shape = SHAPE(samples, groups * lines, positions),
                                         index / 3 % 2 ? CHANNELS_LAST : DENSE, .groups = kind == GROUP ? groups : 0});
}

static const norm_config shared_norms[] = {{INSTANCE, .shape = {3, .size = {2, 19, 2049}}},
                                           {INSTANCE, .shape = {3, .size = {1, 3, 40001}}},
                                           {INSTANCE, .shape = {3, .size = {1, 1, 131071}}},
                                           {BATCH, .shape = {3, .size = {13, 11, 771}}},
                                           {BATCH, .shape = {3, .size = {2500, 9, 5}}},
                                           {BATCH, .shape = {3, .size = {200, 21, 513}}},
                                           {BATCH, .shape = {3, .size = {8, 21, 300}}},
                                           {GROUP, .shape = {3, .size = {3, 79, 883}}, .groups = 1},
                                           {GROUP, .shape = {3, .size = {2, 512, 49}}, .groups = 1},
                                           {GROUP, .shape = {3, .size = {1, 300, 119}}, .groups = 2},
                                           {GROUP, .shape = {3, .size = {2, 15, 5001}}, .groups = 5},
                                           {GROUP, .shape = {3, .size = {1, 34, 2163}}, .groups = 2},
                                           {GROUP, .shape = {3, .size = {19, 510, 49}}, .groups = 1},
                                           {GROUP, .shape = {3, .size = {30, 300, 119}}, .groups = 3},
                                           {GROUP, .shape = {3, .size = {30, 300, 7}}, .groups = 60},
                                           {INSTANCE, .shape = {3, .size = {9, 1159, 81}}},
                                           {BATCH, .shape = {3, .size = {7, 9001, 9}}}};

// Groups that a cluster holds: it shares out long lines, many lines, or both. The last have so many short lines that a
// thread takes several lanes.
static void shared_groups(fixture *t, int index) {
    norm_config c = shared_norms[index / 4];
    c.layout = index % 2 ? CHANNELS_LAST : DENSE;
    draw_norm_options(t, &c);
    // Such groups are measured three times, and some blocks of a cluster have none of them.
    if (index % 4 == 2 && c.kind != BATCH) c.type = ISOBIT_F32, c.centre = 1e22, c.spread = 1e20;
    check_norm(set_up_norm(t, c));
}

static const norm_config odd_norms[] = {
    {BATCH, .shape = {3, .size = {24, 67, 513}}},
    {BATCH, .shape = {3, .size = {24, 64, 513}}},
    {BATCH, .shape = {3, .size = {130, 32, 196}}},
    {BATCH, .shape = {3, .size = {701, 16, 81}}},
    {BATCH, .shape = {3, .size = {701, 23, 49}}},
    {BATCH, .shape = {3, .size = {3, 1021, 257}}},
    {BATCH, .shape = {3, .size = {5, 5, 32771}}},
    {GROUP, .shape = {3, .size = {5, 84, 5003}}, .groups = 3},
    // These take two passes: the runs are short, the channels are last, or no cluster holds a group.
    {BATCH, .shape = {3, .size = {35, 1232, 49}}},
    {BATCH, .shape = {3, .size = {64, 1231, 27}}},
    {GROUP, .shape = {3, .size = {3, 21, 33336}}, CHANNELS_LAST, .groups = 3},
    {BATCH, .shape = {3, .size = {9, 3, 77704}}, CHANNELS_LAST},
    {BATCH, .shape = {3, .size = {67, 2, 16001}}},
    {BATCH, .shape = {3, .size = {3510, 2, 301}}},
    {GROUP, .shape = {3, .size = {1, 3, 350003}}, .groups = 1}};

// Large tensors whose lines start at every place in a chunk. A fourth have gaps, or operands that lie otherwise than x.
static void odd_runs(fixture *t, int index) {
    norm_config c = odd_norms[index / 4];
    draw_norm_options(t, &c);
    if (index % 4 < 3) c.type = ISOBIT_F32 + index % 4, c.centre = 20 * draw(t, 0, 1);
    if (index % 4 == 3 && one_in(t, 2)) c.layout = PADDED;
    c.mixed_layouts = index % 4 == 3 && c.layout != PADDED;
    check_norm(set_up_norm(t, c));
}

static const norm_config aligned_norms[] = {
    {GROUP, .shape = {3, .size = {17, 64, 1024}}, .groups = 32},
    {BATCH, .shape = {3, .size = {8, 260, 512}}, .training = true},
    {INSTANCE, .shape = {3, .size = {3, 5, 64}}},
    {INSTANCE, .shape = {3, .size = {3, 251, 784}}},
    {GROUP, .shape = {3, .size = {21, 512, 49}}, .groups = 32},
    {BATCH, .shape = {3, .size = {65, 260, 64}}, .training = true},
    {BATCH, .shape = {3, .size = {24, 67, 513}}, .training = true},
    {BATCH, .shape = {3, .size = {67, 2, 16001}}, .training = true},
    {BATCH, .shape = {3, .size = {9, 3, 77704}}, CHANNELS_LAST, .training = true},
    {GROUP, .shape = {3, .size = {5, 84, 5003}}, .groups = 3},
    {LAYER, .shape = {2, .size = {700, 768}}},
    {LAYER, .shape = {2, .size = {70, 768}}}};

// Planning chooses other kernels for unaligned tensors, and those must still add in the same order.
static void unaligned_gradients(fixture *t, int index) {
    norm_config c = aligned_norms[index];
    c.type = draw_type(t);
    c.weight = c.bias = c.saved = c.backward = true;
    norm_fixture *n = check_norm(set_up_norm(t, c));
    const double *dx = copy_of_values(t, n->dx), *dweight = copy_of_values(t, n->dweight);
    place_on_device(t, n->x, isobit_type_size(c.type));
    CALL(t, run_norm_backward(n));
    fetch(t, n->dx);
    fetch(t, n->dweight);
    expect_same_bits(t, "dx", n->dx->values, dx, n->dx->count);
    expect_same_bits(t, "the weight's gradient", n->dweight->values, dweight, n->dweight->count);
}

static const norm_config channel_norms[] = {
    {INSTANCE, .shape = {4, .size = {37, 9, 4, 4}}},
    {GROUP, .shape = {3, .size = {5, 36, 8}}, .groups = 3},
    {GROUP, .shape = {4, .size = {3, 64, 16, 16}}, .groups = 8},
    {GROUP, .shape = {4, .size = {1, 40, 64, 64}}, .groups = 4},
    {GROUP, .shape = {4, .size = {1, 6, 201, 203}}, .groups = 2},
    {GROUP, .shape = {3, .size = {2, 2011, 53}}, .groups = 1},
    {GROUP, .shape = {3, .size = {300, 96, 16}}, .groups = 1},
    // These three have short lines, and too many elements for CUDA's kernels for small tensors.
    {GROUP, .shape = {3, .size = {100, 96, 56}}, .groups = 4},
    {INSTANCE, .shape = {4, .size = {11, 900, 7, 8}}},
    {BATCH, .shape = {4, .size = {67, 1000, 4, 4}}},
    // CUDA keeps these two in shared memory: in registers, one would leave threads idle and the other would not fit.
    {GROUP, .shape = {4, .size = {7, 40, 66, 64}}, .groups = 4},
    {BATCH, .shape = {4, .size = {45, 8, 56, 56}}},
    {GROUP, .shape = {4, .size = {1, 4, 520, 512}}, .groups = 1},
    {BATCH, .shape = {4, .size = {33, 5, 56, 56}}},
    {BATCH, .shape = {4, .size = {70, 3, 55, 55}}},
    {BATCH, .shape = {4, .size = {40, 24, 14, 14}}},
    {BATCH, .shape = {4, .size = {5, 1, 512, 512}}},
    {GROUP, .shape = {4, .size = {2, 320, 64, 56}}, CHANNELS_LAST, .groups = 32},
    {GROUP, .shape = {4, .size = {2, 320, 24, 24}}, CHANNELS_LAST, .groups = 32},
    {GROUP, .shape = {4, .size = {1, 16, 160, 160}}, CHANNELS_LAST, .groups = 4},
    {BATCH, .shape = {4, .size = {8, 72, 28, 28}}, CHANNELS_LAST},
    {LAYER, .shape = {4, .size = {3, 96, 24, 24}}, .axis = 1, .axis_count = 1},
    {LAYER, .shape = {4, .size = {3, 96, 24, 24}}, CHANNELS_LAST, .axis = 1, .axis_count = 1},
};

static void channels(fixture *t, int index) { check_with_any_options(t, channel_norms[index]); }

// A row has the same bits among others, alone, and at an address that rules out wide accesses.
static void row_bits(fixture *t, int index) {
    const int64_t width = widths[index];
    norm_config c = {one_in(t, 2) ? RMS : LAYER, .shape = SHAPE(600000 / width + 2, width), .weight = true,
                     .bias = true};
    c.type = draw_type(t);
    const norm_fixture *n = set_up_norm(t, c);
    for (int64_t i = 0; i < width; i++) n->x->values[i] += 50; // Its neighbours in the warp must measure again too.
    store(t, n->x);
    CALL(t, run_norm(n));
    fetch(t, n->y);

    array *padded = new_array(t, c.type, SHAPE(2, width), PADDED), *y = new_array(t, c.type, SHAPE(2, width), PADDED);
    fill(t, padded, n->x->values + width, width);
    CALL(t, (c.kind == RMS ? isobit_rms_norm : isobit_layer_norm)(t->context, &n->norm, &padded->view, &y->view));
    fetch(t, y);
    expect_same_bits(t, "y", y->values + width, n->y->values + width, width);
}

// A back end may have other kernels for a small tensor.
static void row_gradient_bits(fixture *t, int index) {
    const int64_t width = widths[index], rows = 2200000 / width + 2;
    norm_config c = {one_in(t, 2) ? RMS : LAYER, .shape = SHAPE(rows, width), .weight = true, .backward = true};
    c.type = draw_type(t);
    const norm_fixture *n = set_up_norm(t, c);
    CALL(t, run_norm_backward(n));
    fetch(t, n->dx);

    c.shape = SHAPE(1, width);
    const norm_fixture *alone = set_up_norm(t, c);
    fill(t, alone->x, n->x->values, width);
    fill(t, alone->dy, n->dy->values, width);
    fill(t, alone->weight, n->weight->values, width);
    CALL(t, run_norm_backward(alone));
    fetch(t, alone->dx);
    expect_same_bits(t, "dx", alone->dx->values, n->dx->values, width);
}

static void repeats(fixture *t, int index) {
    const int count = COUNT_OF(channel_norms);
    norm_config c =
        index < count ? channel_norms[index] : (norm_config){LAYER, .shape = SHAPE(601, 1024 << (index - count))};
    draw_norm_options(t, &c);
    c.in_place = false;
    c.weight = true;
    const norm_fixture *n = set_up_norm(t, c);
    uint64_t hashes[2];
    for (int run = 0; run < COUNT_OF(hashes); run++) {
        CALL(t, run_norm(n));
        CALL(t, run_norm_backward(n));
        t->hash = 0;
        array *results[] = {n->y, n->dx, n->dweight, n->dbias};
        for (int i = 0; i < COUNT_OF(results); i++) fetch(t, results[i]);
        hashes[run] = t->hash;
    }
    EXPECT(t, hashes[0] == hashes[1], "a second run gave other bits");
}

const test_case gpu_norm_cases[] = {
    {"norm rows of every width", rows, 2 * COUNT_OF(widths), false},
    {"norm rows of odd widths", odd_rows, 7 * 6, false},
    {"norm many rows of odd widths", many_odd_rows, 3 * 3, false},
    {"norm few rows", few_rows, 6 * COUNT_OF(edge_widths), false},
    {"norm groups that blocks share", shared_groups, 4 * COUNT_OF(shared_norms), false},
    {"norm runs of odd lengths", odd_runs, 4 * COUNT_OF(odd_norms), false},
    {"norm small groups", small_groups, 13 * 6, false},
    {"norm gradients at any alignment", unaligned_gradients, COUNT_OF(aligned_norms), false},
    {"norm many rows", many_rows, 5, false},
    {"norm groups of every size", channels, COUNT_OF(channel_norms), false},
    {"norm a row's bits", row_bits, COUNT_OF(widths), false},
    {"norm a row's gradient's bits", row_gradient_bits, COUNT_OF(widths), false},
    {"norm results repeat", repeats, COUNT_OF(channel_norms) + 2, false},
    {0},
};
