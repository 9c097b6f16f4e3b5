// Checks that Isobit gives oneDNN's results on oneDNN's own layouts and types.
#include "agreement.h"

#include <stdio.h>

static shape draw_blocked_shape(fixture *t) {
    shape of = {.rank = draw(t, 3, 5)};
    for (int axis = 0; axis < of.rank; axis++) of.size[axis] = axis == 1 ? 3 * draw(t, 1, 16) : draw(t, 2, 5);
    of.block = draw_block(t);
    return of;
}

static void compare_norm(fixture *t, norm_config c) {
    timed_call peer;
    EXPECT(t, make_norm_peer(t, check_norm(set_up_norm(t, norm_workload(c).norm)), &peer), "oneDNN lacks the type");
}

static void blocked_norm(fixture *t, int index) {
    const norm_kind kind = GROUP + index % 3;
    compare_norm(t, (norm_config){kind, ISOBIT_F32, draw_blocked_shape(t), .groups = kind == GROUP ? 3 : 0,
                                  .training = kind == BATCH && index / 6 % 2, .backward = index / 3 % 2});
}

static void blocked_lrn(fixture *t, int index) {
    const lrn_config c = {.type = ISOBIT_F32, draw_blocked_shape(t), .backward = index % 2};
    timed_call peer;
    EXPECT(t, make_lrn_peer(t, check_lrn(set_up_lrn(t, lrn_workload(c).lrn)), &peer), "oneDNN lacks the type");
}

static void mixed_types(fixture *t, int index) {
    static const isobit_type types[] = {ISOBIT_F32, ISOBIT_I8, ISOBIT_U8};
    const norm_kind kind = index / 9;
    compare_norm(t, (norm_config){kind, types[index % 3], kind == GROUP ? SHAPE(2, 24, 5, 7) : SHAPE(13, 70),
                                  kind == GROUP ? CHANNELS_LAST : DENSE, .groups = kind == GROUP ? 3 : 0,
                                  .y_type = types[index / 3 % 3]});
}

static void int8_batch_norm(fixture *t, int index) {
    compare_norm(t, (norm_config){BATCH, ISOBIT_I8, SHAPE(3, 40, 6, 5), CHANNELS_LAST,
                                  .activation = index ? ISOBIT_RELU : ISOBIT_IDENTITY});
}

static void uint8_linear(fixture *t, int index) {
    const linear_config c = {SHAPE(1 + 9 * index, 50), 30, ISOBIT_I8, ISOBIT_U8, .bias = true, .static_scale = 127,
                             .static_shift = 128};
    timed_call peer;
    make_linear_peer(t, check_linear(set_up_linear(t, c)), &peer);
}

int main(void) {
    static const test_case cases[] = {
        {"blocked norms", blocked_norm, 72, false},        {"blocked LRN", blocked_lrn, 36, false},
        {"mixed types", mixed_types, 27, false},           {"int8 batch norm", int8_batch_norm, 2, false},
        {"uint8 linear", uint8_linear, 2, false},          {"AUGRU", compare_augru, 8, false},
        {"bidirectional stacks", compare_stack, 4, false}, {"int8 input to an LSTM", compare_int8_lstm, 1, false}};
    const device cpu = device_named(NULL);
    int failed = 0;
    for (const test_case *of = cases; of < cases + COUNT_OF(cases); of++)
        for (int index = 0; index < of->count; index++) {
            fixture t = {&cpu, 1, .random = mix(1, (uint64_t)index)};
            run_fixture(&t, run_instance, &(instance){of, index});
            if (t.verdict != PASSED) printf("FAILED %s #%d: %s\n    %s\n", of->name, index, t.subject, t.message);
            failed += t.verdict != PASSED;
        }
    return failed > 0;
}
