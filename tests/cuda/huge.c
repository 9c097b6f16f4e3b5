// Tensors of over 2³² elements, and bfloat16 math on every pair of operands.
#include "fixture/bf16.h"
#include "fixture/lrn.h"
#include "fixture/norm.h"
#include "suites.h"

// A huge tensor is a small array many times over, along axis 0. The array's size has an odd factor, so an index that
// wrapped round would find other values. The reference for the small problem then holds for the last repetition.
static int64_t repetitions(const array *a) {
    int64_t count = 1;
    while (count * a->count <= (int64_t)1 << 32) count *= 2;
    return count;
}

static void need_memory(fixture *t, size_t bytes) {
    size_t available, total;
    expect_success(t, cudaMemGetInfo(&available, &total));
    if (available < bytes) end_test(t, SKIPPED, "it needs %zu GB of GPU memory", bytes >> 30);
}

static isobit_tensor repeated(fixture *t, const array *a) {
    const size_t bytes = a->bytes * (size_t)repetitions(a);
    need_memory(t, bytes + bytes / 8);
    isobit_tensor huge = a->view;
    huge.shape[0] *= repetitions(a);
    huge.data = take_on_device(t, bytes);
    huge.offset -= (int64_t)a->skipped;
    t->device->driver->copy(huge.data, 0, a->view.data, a->skipped, a->bytes);
    for (size_t filled = a->bytes; filled < bytes; filled *= 2)
        t->device->driver->copy(huge.data, filled, huge.data, 0, filled);
    return huge;
}

static void take_last(const fixture *t, const array *a, const isobit_tensor *huge) {
    t->device->driver->copy(a->view.data, a->skipped, huge->data, a->bytes * (size_t)(repetitions(a) - 1), a->bytes);
}

static void huge_norm(fixture *t, int index) {
    const norm_config configs[] = {
        {LAYER, .shape = SHAPE(3, 768)},
        {RMS, .shape = SHAPE(3, 1001)},
        {GROUP, .shape = SHAPE(3, 12, 24, 24), .groups = 3},
        {GROUP, .shape = SHAPE(3, 12, 7, 7), .groups = 3},
        {BATCH, .shape = SHAPE(3, 24, 20, 20), .training = true},
        {BATCH, .shape = SHAPE(3, 24, 20, 20), CHANNELS_LAST, .training = true},
    };
    norm_config c = configs[index];
    c.type = ISOBIT_BF16;
    c.weight = c.backward = true;
    norm_fixture *small = set_up_norm(t, c), huge = *small;
    small->norm.unbiased = huge.norm.unbiased = false;
    huge.x = &(array){.view = repeated(t, small->x)};
    huge.y = &(array){.view = repeated(t, small->y)};
    huge.gradients.y = repeated(t, small->dy);
    huge.gradients.x = repeated(t, small->dx);
    CALL(t, run_norm(&huge));
    CALL(t, run_norm_backward(&huge));

    take_last(t, small->y, &huge.y->view);
    take_last(t, small->dx, &huge.gradients.x);
    fetch(t, small->dweight);
    for (int64_t i = 0; i < small->dweight->count; i++) small->dweight->values[i] /= (double)repetitions(small->x);
    store(t, small->dweight);
    small->stands_for_more = c.kind == BATCH;
    verify_norm(small);
}

static void expect_last_is_small(fixture *t, array *result, const isobit_tensor *huge) {
    const double *small = copy_of_values(t, result);
    take_last(t, result, huge);
    fetch(t, result);
    expect_same_bits(t, "result", result->values, small, result->count);
}

static void huge_lrn(fixture *t, int index) {
    (void)index;
    const lrn_fixture *n =
        set_up_lrn(t, (lrn_config){isobit_lrn_defaults(5), ISOBIT_BF16, SHAPE(3, 24, 35), .spread = 50});
    const isobit_tensor x = repeated(t, n->x), y = repeated(t, n->result);
    CALL(t, isobit_lrn(t->context, &n->config.options, &x, &y));
    expect_last_is_small(t, check_lrn(n)->result, &y);
}

static void huge_bf16(fixture *t, int index) {
    (void)index;
    const bf16_fixture *n = set_up_bf16(t, (bf16_config){ISOBIT_BF16_EXP, .count = 3001});
    const isobit_tensor x = repeated(t, n->operands[0]), y = repeated(t, n->result);
    CALL(t, isobit_bf16_unary(t->context, n->function, &x, &y));
    expect_last_is_small(t, check_bf16(n)->result, &y);
}

enum { VALUES_OF_BF16 = 1 << 16, OFFSETS = 64, PAIRS_A_CALL = OFFSETS * VALUES_OF_BF16 };

// x runs through every value again and again, and y does so a little later each time. Moving x on by that much, call
// after call, meets every pair. The addend of an fma is random.
static void apply_from(fixture *t, isobit_context *context, isobit_bf16_function function, isobit_bf16 *const arrays[4],
                       int first) {
    isobit_tensor views[4];
    for (int i = 0; i < 4; i++) views[i] = isobit_vector(arrays[i] + (i ? 0 : first), ISOBIT_BF16, PAIRS_A_CALL);
    CALL(t, function == ISOBIT_BF16_FMA
                ? isobit_bf16_ternary(context, function, &views[0], &views[1], &views[2], &views[3])
                : isobit_bf16_binary(context, function, &views[0], &views[1], &views[3]));
}

static void every_pair(fixture *t, int index) {
    const isobit_bf16_function function = ISOBIT_BF16_ADD + index;
    const size_t count = PAIRS_A_CALL + VALUES_OF_BF16, bytes = count * sizeof(isobit_bf16);
    isobit_bf16 *host[4], *gpu[4], *found = take_memory(t, 1, bytes);
    for (int which = 0; which < 4; which++) {
        host[which] = take_memory(t, 1, bytes);
        for (size_t i = 0; i < count; i++)
            host[which][i] = (isobit_bf16)(which < 2 ? i + which * (i / VALUES_OF_BF16) : draw_bits(t));
        gpu[which] = (isobit_bf16 *)take_on_device(t, bytes);
        t->device->driver->copy(gpu[which], 0, host[which], 0, bytes);
    }
    for (int first = 0; first < VALUES_OF_BF16; first += OFFSETS) {
        apply_from(t, t->context, function, gpu, first);
        apply_from(t, NULL, function, host, first);
        t->device->driver->copy(found, 0, gpu[3], 0, bytes);
        if (memcmp(found, host[3], bytes) == 0) continue;
        for (size_t i = 0; i < PAIRS_A_CALL; i++)
            EXPECT(t, found[i] == host[3][i], "%s(0x%04X, 0x%04X) is 0x%04X; expected the CPU's 0x%04X",
                   isobit_bf16_function_name(function), host[0][first + i], host[1][i], found[i], host[3][i]);
    }
}

const test_case cuda_huge_cases[] = {
    {"huge norms", huge_norm, 6, true},
    {"huge lrn", huge_lrn, 1, true},
    {"huge bf16", huge_bf16, 1, true},
    {"every pair of bf16", every_pair, BF16_FUNCTIONS - ISOBIT_BF16_ADD, true},
    {0},
};
