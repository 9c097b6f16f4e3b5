// Each line spoils a valid call in one way. The error must name the cause, and no tensor may change.
#include "core/view.h"
#include "tests.h"

// `change` may use `n`, which is what `set_up` returns.
#define REFUSED(kind, set_up, change, status, words)                                             \
    do {                                                                                         \
        kind##_fixture *n = set_up;                                                              \
        const uint64_t before = sum_##kind(n);                                                   \
        change;                                                                                  \
        expect_error(t, call_##kind(n), status, words);                                          \
        EXPECT(t, sum_##kind(n) == before, "the call that was refused for \"%s\" wrote", words); \
    } while (0)

static uint64_t sum_norm(const norm_fixture *n) {
    return CHECKSUM(n->x, n->y, n->sum, n->mean, n->variance, n->statistics, n->dx, n->dweight, n->dbias);
}

static isobit_status call_norm(const norm_fixture *n) {
    return n->config.backward ? run_norm_backward(n) : run_norm(n);
}

static norm_fixture *images(fixture *t, norm_kind kind, bool backward) {
    return set_up_norm(t, (norm_config){kind, ISOBIT_F32, SHAPE(2, 6, 4, 5), .groups = 3, .training = kind == BATCH,
                                        .weight = true, .bias = true, .saved = true, .backward = backward});
}

static void any_norm(fixture *t, int kind) {
#define NORM(change, status, words) REFUSED(norm, images(t, kind, false), change, status, words)
    NORM(n->y->view.shape[3] = 4, ISOBIT_BAD_ARGUMENT, "y has shape [2, 6, 4, 4]; expected [2, 6, 4, 5]");
    NORM(n->norm.weight.shape[0] = 2, ISOBIT_BAD_ARGUMENT, "weight has shape [2]");
    NORM(n->norm.bias.shape[0] = 2, ISOBIT_BAD_ARGUMENT, "bias has shape [2]");
    NORM(n->norm.statistics.shape[1] = 1, ISOBIT_BAD_ARGUMENT, "statistics has shape [3, 1]");
    NORM(n->norm.eps = -1, ISOBIT_BAD_ARGUMENT, "eps is -1");
    NORM(n->norm.eps = NAN, ISOBIT_BAD_ARGUMENT, "eps is nan");
    NORM(n->norm.activation.kind = ISOBIT_TANH, ISOBIT_BAD_ARGUMENT, "activation is tanh");
    NORM(n->norm.size += 8, ISOBIT_BAD_ARGUMENT, "norm.size is");
    NORM(n->y->view.type = ISOBIT_I32, ISOBIT_BAD_TYPE, "y is int32; expected f32");
    NORM(n->x->view.type = n->y->view.type = ISOBIT_I32, ISOBIT_BAD_TYPE, "x is int32; expected f32");
    NORM(n->x->view.type = ISOBIT_I8, ISOBIT_BAD_TYPE, "x is int8");
    NORM(n->norm.y_scale = 2, ISOBIT_BAD_ARGUMENT, "y_scale is set");
    NORM((n->y->view.type = ISOBIT_U8, n->norm.y_scale = NAN), ISOBIT_BAD_ARGUMENT, "y_scale is nan");
    NORM(n->x->view = isobit_slice(n->x->view, 1, 4, 3), ISOBIT_BAD_ARGUMENT, "x has rank -1, as it was made");
    NORM(n->x->view.rank = 9, ISOBIT_BAD_ARGUMENT, "x has rank 9");
    NORM(n->x->view.shape[0] = -2, ISOBIT_BAD_ARGUMENT, "x has shape [-2, 6, 4, 5]");
    NORM(n->x->view.data = NULL, ISOBIT_BAD_ARGUMENT, "x has a null pointer");
    NORM(n->y->view.data = NULL, ISOBIT_BAD_ARGUMENT, "y has a null pointer");
    NORM(n->x->view.shape[0] = INT64_MAX, ISOBIT_BAD_ARGUMENT, "x is too large");
    NORM(n->y->view.strides[1] = INT64_MIN, ISOBIT_BAD_ARGUMENT, "y is too large");
    NORM(n->y->view.offset = INT64_MAX, ISOBIT_BAD_ARGUMENT, "y is too large");
    NORM(n->y->view.strides[2] = 4, ISOBIT_BAD_ARGUMENT, "y overlaps itself");
    NORM((n->y->view = n->x->view, n->y->view.offset += 4), ISOBIT_BAD_ARGUMENT, "y overlaps x");
    NORM(n->norm.weight.data = n->y->view.data, ISOBIT_BAD_ARGUMENT, "overlaps");
#define BACKWARD(change, status, words) REFUSED(norm, images(t, kind, true), change, status, words)
    BACKWARD(n->gradients.y = (isobit_tensor){0}, ISOBIT_BAD_ARGUMENT, "gradients.y is missing");
    BACKWARD(n->gradients.x.shape[1] = 3, ISOBIT_BAD_ARGUMENT, "gradients.x has shape [2, 3, 4, 5]");
    BACKWARD(n->gradients.weight.shape[0] = 1, ISOBIT_BAD_ARGUMENT, "gradients.weight has shape [1]");
    BACKWARD(n->x->view.type = ISOBIT_I8, ISOBIT_BAD_TYPE, "x is int8");
    BACKWARD(n->gradients.x.type = ISOBIT_F16, ISOBIT_BAD_TYPE, "gradients.x is f16; expected f32");
    BACKWARD(n->gradients.x = n->x->view, ISOBIT_BAD_ARGUMENT, "gradients.x overlaps x");
}

static void each_norm(fixture *t, int index) {
    (void)index;
#define ONE_NORM(kind, change, words) REFUSED(norm, images(t, kind, false), change, ISOBIT_BAD_ARGUMENT, words)
    ONE_NORM(LAYER, n->norm.axis = 4, "axis is 4; expected -4 to 3");
    ONE_NORM(RMS, n->norm.axis_count = 2, "axis_count is 2");
    ONE_NORM(BATCH, n->norm.axis = 3, "only for layer and RMS norm");
    ONE_NORM(INSTANCE, n->norm.groups = 3, "groups is 3; expected it set only for group norm");
    ONE_NORM(GROUP, n->norm.groups = 4, "groups is 4; expected a divisor of the 6 channels");
    ONE_NORM(GROUP, n->norm.groups = 0, "groups is 0");
    ONE_NORM(GROUP, n->norm.residual = n->x->view, "residual is given");
    ONE_NORM(LAYER, n->norm.blocked_channels = 6, "blocked_channels is set");
    ONE_NORM(BATCH, n->norm.blocked_channels = 30, "expected blocks of 4, 8 or 16");
    ONE_NORM(BATCH, (n->x->view.shape[3] = 4, n->norm.blocked_channels = 25), "x has 6 blocks of 4; expected 7");
    ONE_NORM(GROUP, n->norm.row_scales = n->bias->view, "row_scales is given");
    ONE_NORM(RMS, (n->y->view.type = ISOBIT_F16, n->norm.residual = n->x->view), "sum is missing");
    ONE_NORM(BATCH, n->norm.momentum = 2, "momentum is 2");
    ONE_NORM(BATCH, n->norm.variance.shape[0] = 5, "variance has shape [5]; expected [6]");
    ONE_NORM(BATCH, n->norm.variance = n->norm.mean, "variance overlaps mean");
    ONE_NORM(BATCH, (n->norm.training = false, n->norm.mean = (isobit_tensor){0}), "mean is missing");
    REFUSED(norm, images(t, LAYER, true), (n->norm.residual = n->x->view, n->norm.sum = n->y->view),
            ISOBIT_BAD_ARGUMENT, "x is not norm.sum");
}

static uint64_t sum_lrn(const lrn_fixture *n) { return CHECKSUM(n->x, n->result); }
static isobit_status call_lrn(const lrn_fixture *n) { return run_lrn(n); }

static void lrn(fixture *t, int backward) {
    const lrn_config c = {isobit_lrn_defaults(4), ISOBIT_F32, SHAPE(2, 6, 5), .spread = 1, .backward = backward};
#define LRN(change, words) REFUSED(lrn, set_up_lrn(t, c), change, ISOBIT_BAD_ARGUMENT, words)
    LRN(n->config.options.window = 0, "size is 0");
    LRN(n->config.options.convention = ISOBIT_LRN_TENSORFLOW, "expected an odd one");
    LRN(n->config.options.beta = INFINITY, "beta is inf");
    LRN(n->result->view.shape[1] = 5, "has shape [2, 5, 5]; expected [2, 6, 5]");
    LRN(n->result->view = n->x->view, "overlaps x");
    LRN(n->x->view.data = NULL, "x has a null pointer");
}

static uint64_t sum_network(const network_fixture *n) {
    return CHECKSUM(n->in[HIDDEN], n->in[CELL], n->out[SEQUENCE], n->din[SEQUENCE], n->din[HIDDEN], n->din[CELL]);
}

static isobit_status call_network(const network_fixture *n) {
    return n->gradients.size ? run_network_backward(n) : run_network(n);
}

static network_fixture *streamed(fixture *t, isobit_type precision, bool backward) {
    network_config c = small_network(ISOBIT_LSTM, 4, 3);
    c.options.precision = precision;
    c.ragged = c.in_place = true;
    c.backward = backward;
    return set_up_network(t, c);
}

static void runs(fixture *t, int backward) {
#define RUN(change, words) REFUSED(network, streamed(t, ISOBIT_F32, backward), change, ISOBIT_BAD_ARGUMENT, words)
    RUN(n->lengths[2] = 5, "lengths[2] is 5; expected 0 to 4");
    RUN(n->lengths[0] = -1, "lengths[0] is -1");
    RUN(n->in[SEQUENCE]->view.shape[2] = 5, "x has shape [4, 3, 5]; expected [4, 3, 6]");
    RUN(n->in[SEQUENCE]->view.data = NULL, "x has a null pointer");
    RUN(n->network = NULL, "is NULL");
    RUN(n->run.packed_sequences = -1, "packed_sequences is -1");
    RUN(n->run.packed_sequences = 3, "x has rank 3; expected 2");
    RUN(n->run.attention = n->in[SEQUENCE]->view, "attention is given; expected it only for an AUGRU");
    network_config augru = small_network(ISOBIT_GRU, 4, 3);
    augru.attends = true;
    REFUSED(network, set_up_network(t, augru), n->run.attention = (isobit_tensor){0}, ISOBIT_BAD_ARGUMENT, "attention");
    if (backward) {
        RUN(n->run.tape.shape[0]--, "tape has shape");
        RUN(n->run.recompute_gates = true, "tape has shape");
        RUN(n->run.tape = (isobit_tensor){0}, "tape is missing");
        RUN(n->gradients.initial.cell.shape[1] = 2, "gradients.initial.cell has shape [1, 2, 5]");
        REFUSED(network, streamed(t, ISOBIT_I8, false), n->gradients = isobit_network_gradients_defaults(),
                ISOBIT_UNSUPPORTED, "network is int8");
        return;
    }
    RUN(n->run.initial.hidden.shape[2] = n->run.final.hidden.shape[2] = 4,
        "hidden has shape [1, 3, 4]; expected [1, 3, 5]");
    RUN(n->run.final.cell = n->run.final.hidden, "overlaps");
    RUN(n->run.tape = new_array(t, ISOBIT_U8, SHAPE(10), DENSE)->view, "tape has shape [10]");
}

static network_fixture *unpacked(fixture *t, bool backward) {
    network_config c = small_network(ISOBIT_LSTM, 1, 3);
    c.options.unpacked = true;
    c.backward = backward;
    return set_up_network(t, c);
}

static isobit_weights *first_weights(const network_fixture *n) { return (isobit_weights *)n->run.weights[0]; }

static void unpacked_runs(fixture *t, int backward) {
#define UNPACKED(change, words) REFUSED(network, unpacked(t, backward), change, ISOBIT_BAD_ARGUMENT, words)
    UNPACKED(n->run.weights = NULL, "weights is NULL");
    UNPACKED(n->run.lengths = ((int64_t[]){1, 1, 1}), "lengths is given");
    UNPACKED(first_weights(n)->recurrent.shape[1]--, "weights.recurrent has shape");
    UNPACKED(first_weights(n)->input = (isobit_tensor){0}, "weights.input is missing");
    if (backward) {
        UNPACKED(n->gradients.weights = n->run.weights, "overlaps");
    } else {
        UNPACKED(n->run.final.hidden.data = first_weights(n)->input.data, "overlaps");
        UNPACKED(n->in[SEQUENCE]->view.shape[0] = n->out[SEQUENCE]->view.shape[0] = 0, "x has 0 steps; expected 1");
    }
    RUN(n->run.weights = unpacked(t, false)->run.weights, "expected it only for an unpacked network");
}

// Seven rows: the first step of three sequences, and then two steps of two.
static network_fixture *packed(fixture *t) {
    network_fixture *n = streamed(t, ISOBIT_F32, false);
    n->in[SEQUENCE] = random_array(t, ISOBIT_F32, SHAPE(7, 6), DENSE, 0, 1);
    n->out[SEQUENCE] = new_array(t, ISOBIT_F32, SHAPE(7, 5), DENSE);
    n->run.packed_sequences = 3;
    memcpy(n->lengths, (int64_t[]){3, 3, 1}, 3 * sizeof(int64_t));
    CALL(t, run_network(n));
    return n;
}

static void packed_runs(fixture *t, int index) {
    (void)index;
#define PACKED(change, words) REFUSED(network, packed(t), change, ISOBIT_BAD_ARGUMENT, words)
    PACKED(n->run.lengths = NULL, "lengths is NULL");
    PACKED((n->lengths[0] = 2, n->lengths[2] = 2), "lengths[1] is 3; expected 0 to 2, as packed");
    PACKED(n->lengths[2] = 2, "x has 7 rows; expected 8");
    PACKED(n->out[SEQUENCE]->view.shape[0] = 6, "y has shape [6, 5]; expected [7, 5]");
    PACKED(n->run.packed_sequences = 2, "hidden has shape [1, 3, 5]; expected [1, 2, 5]");
}

static void loads(fixture *t, int index) {
    (void)index;
    const network_fixture *n = check_network(streamed(t, ISOBIT_I8, false));
    isobit_weights weights = isobit_weights_defaults(ISOBIT_LAYOUT_TORCH);
    weights.input = random_array(t, ISOBIT_I8, SHAPE(20, 6), DENSE, 0, 127)->view;
    weights.recurrent = random_array(t, ISOBIT_I8, SHAPE(20, 5), DENSE, 0, 127)->view;
    weights.input_scale = random_array(t, ISOBIT_F32, SHAPE(20), DENSE, 100, 1)->view;
    expect_error(t, isobit_network_load(t->context, n->network, 0, 0, &weights), ISOBIT_BAD_ARGUMENT,
                 "recurrent_scale is missing");
    expect_error(t, isobit_network_load(t->context, n->network, 1, 0, &weights), ISOBIT_BAD_ARGUMENT, "layer is 1");
    expect_error(t, isobit_network_load(t->context, n->network, ISOBIT_EVERY, 0, &weights), ISOBIT_BAD_ARGUMENT,
                 "input");

    network_config c = small_network(ISOBIT_GRU, 1, 1);
    c.options.layers = 2;
    c.options.direction = ISOBIT_BOTH_JOINED;
    weights = isobit_weights_defaults(ISOBIT_LAYOUT_ONEDNN);
    weights.input = random_array(t, ISOBIT_F32, SHAPE(6, 3, 5), DENSE, 0, 1)->view;
    weights.recurrent = random_array(t, ISOBIT_F32, SHAPE(5, 3, 5), DENSE, 0, 1)->view;
    expect_error(t, isobit_network_load(t->context, set_up_network(t, c)->network, 0, 0, &weights), ISOBIT_BAD_ARGUMENT,
                 "layout is oneDNN's");

    weights = isobit_weights_defaults(ISOBIT_LAYOUT_KERAS);
    weights.input = random_array(t, ISOBIT_F32, SHAPE(6, 15), DENSE, 0, 1)->view;
    weights.recurrent = random_array(t, ISOBIT_F32, SHAPE(5, 15), DENSE, 0, 1)->view;
    weights.bias = random_array(t, ISOBIT_F32, SHAPE(2, 15), DENSE, 0, 1)->view;
    isobit_network *reset_first = set_up_network(t, small_network(ISOBIT_GRU_RESET_FIRST, 1, 1))->network;
    expect_error(t, isobit_network_load(t->context, reset_first, 0, 0, &weights), ISOBIT_BAD_ARGUMENT, "reset_after");
}

// Tensors whose ranges of addresses overlap, but whose elements do not, must be accepted.
static void column_slices(fixture *t, int index) {
    array *both = random_array(t, ISOBIT_F32, SHAPE(3, 4), DENSE, 0, 1);
    fill(t, both, VALUES(-3, 3, -3, 3));
    const isobit_tensor x = slice_of(&both->view, 1, (range){2 * (int64_t)index, 2});
    const isobit_tensor y = slice_of(&both->view, 1, (range){2 - 2 * (int64_t)index, 2});
    const isobit_tensor straddling = slice_of(&both->view, 1, (range){1, 2});
    expect_error(t, isobit_layer_norm(t->context, NULL, &x, &straddling), ISOBIT_BAD_ARGUMENT, "y overlaps x");
    CALL(t, isobit_layer_norm(t->context, NULL, &x, &y));
    fetch(t, both);
    expect_values(t, "both", both, 1e-5, index ? (double[]){-1, 1, -3, 3} : (double[]){-3, 3, -1, 1}, 4);
}

// In these three, going through the long axis would take days.
static void many_empty_rows(fixture *t, int index) {
    (void)index;
    const isobit_tensor x = isobit_matrix(NULL, ISOBIT_F32, (int64_t)1 << 50, 0);
    CALL(t, isobit_layer_norm(t->context, NULL, &x, &x));
}

static void many_empty_samples(fixture *t, int index) {
    (void)index;
    const isobit_tensor x = isobit_dense(NULL, ISOBIT_F32, 3, (int64_t[]){(int64_t)1 << 50, 2, 0});
    array *dweight = random_array(t, ISOBIT_F32, SHAPE(2), DENSE, 5, 1);
    isobit_norm_gradients gradients = isobit_norm_gradients_defaults();
    gradients.y = x;
    gradients.weight = dweight->view;
    CALL(t, isobit_instance_norm_backward(t->context, NULL, &x, &gradients));
    fetch(t, dweight);
    expect_values(t, "gradients.weight", dweight, 0, (double[]){0, 0}, 2);
}

static void many_empty_steps(fixture *t, int ragged) {
    network_config c = small_network(ISOBIT_LSTM, 1, 0);
    c.backward = true;
    network_fixture *n = set_up_network(t, c);
    n->run.lengths = ragged ? (int64_t[]){0} : NULL;
    n->in[SEQUENCE]->view.shape[0] = n->out[SEQUENCE]->view.shape[0] = (int64_t)1 << 50;
    n->gradients.x.shape[0] = n->gradients.y.shape[0] = (int64_t)1 << 50;
    CALL(t, run_network(n));
    CALL(t, run_network_backward(n));
}

static void networks(fixture *t, int index) {
    (void)index;
#define CREATE(change, status, words)                                                 \
    do {                                                                              \
        isobit_network_options o = isobit_network_defaults(ISOBIT_GRU, 3, 4);         \
        isobit_network *made = NULL;                                                  \
        change;                                                                       \
        expect_error(t, isobit_network_create(t->context, &o, &made), status, words); \
        EXPECT(t, !made, "a network came back despite \"%s\"", words);                \
    } while (0)
    CREATE(o.units = 0, ISOBIT_BAD_ARGUMENT, "units is 0");
    CREATE(o.units = INT64_MAX, ISOBIT_BAD_ARGUMENT, "units is 9223372036854775807");
    CREATE(o.layers = ISOBIT_MAX_LAYERS + 1, ISOBIT_BAD_ARGUMENT, "layers is 65");
    CREATE(o.projection = 2, ISOBIT_BAD_ARGUMENT, "projection is set");
    CREATE(o.activations[0][ISOBIT_RESET_GATE].kind = ISOBIT_HARD_SIGMOID, ISOBIT_BAD_ARGUMENT, "no defaults");
    CREATE(o.clip = -1, ISOBIT_BAD_ARGUMENT, "clip is -1");
    CREATE((o.precision = ISOBIT_I8, o.inputs = 65537), ISOBIT_BAD_ARGUMENT, "inputs is 65537");
    CREATE((o.cell = ISOBIT_AUGRU, o.layers = 2), ISOBIT_BAD_ARGUMENT, "the AUGRU has several layers");
    CREATE(o.static_scale = 1, ISOBIT_BAD_ARGUMENT, "static_scale is set; expected it only for int8");
    CREATE((o.precision = ISOBIT_I8, o.static_scale = 1), ISOBIT_BAD_ARGUMENT, "without static_shift");

    isobit_context_options options = isobit_context_defaults();
    options.target = "z80";
    expect_error(t, isobit_context_create(&options, &(isobit_context *){NULL}), ISOBIT_UNSUPPORTED, "\"z80\"");
}

const test_case refusal_tests[] = {
    {"refusals of any norm", any_norm, BATCH + 1, false},
    {"refusals of each norm", each_norm, 1, false},
    {"refusals of LRN", lrn, 2, false},
    {"refusals of runs", runs, 2, false},
    {"refusals of unpacked runs", unpacked_runs, 2, false},
    {"refusals of packed runs", packed_runs, 1, false},
    {"refusals of weights", loads, 1, false},
    {"refusals spare column slices", column_slices, 2, false},
    {"refusals spare many empty rows", many_empty_rows, 1, false},
    {"refusals spare many empty samples", many_empty_samples, 1, false},
    {"refusals spare many empty steps", many_empty_steps, 2, false},
    {"refusals of networks and contexts", networks, 1, false},
    {0},
};
