// LSTM, GRU and RNN, as the library's recurrent layers.
#include "onnx/operators/recurrent.h"
#include "onnx/streaming.h"
#include "ops/recurrent/network.h"

enum { QUANTISED_LSTM = CELLS };

static bool same_but_for_case(const char *a, const char *b) {
    while (*a && (*a | 0x20) == (*b | 0x20) && *b) a++, b++;
    return !*a && !*b;
}

static float next_number(const invocation *op, const char *name, int64_t *used, float otherwise) {
    const onnx_attribute *list = isobit_attribute(op, name, FLOATS);
    if (list && *used < list->count) return list->floats[(*used)++];
    CHECK(op, !isnan(otherwise), "%s has too few numbers for the activations", name);
    return otherwise;
}

// Each activation takes the next numbers that it needs.
static gate_function read_function(const invocation *op, const char *name, int64_t used[2]) {
    static const struct {
        const char *name;
        int numbers;
        gate_function defaults;
    } known[] = {{"Sigmoid", 0, {ISOBIT_SIGMOID, 0, 0}},
                 {"Tanh", 0, {ISOBIT_TANH, 0, 0}},
                 {"Relu", 0, {ISOBIT_RELU, 0, 0}},
                 {"LeakyRelu", 1, {ISOBIT_LEAKY_RELU, 0.01f, 0}},
                 {"Affine", 2, {ISOBIT_AFFINE, NAN, NAN}},
                 {"HardSigmoid", 2, {ISOBIT_HARD_SIGMOID, 0.2f, 0.5f}},
                 {"ThresholdedRelu", 1, {THRESHOLDED_RELU, 1, 0}},
                 {"ScaledTanh", 2, {SCALED_TANH, NAN, NAN}},
                 {"Elu", 1, {ELU, 1, 0}},
                 {"Softsign", 0, {SOFTSIGN, 0, 0}},
                 {"Softplus", 0, {SOFTPLUS, 0, 0}}};
    for (int i = 0; i < COUNT_OF(known); i++) {
        if (!same_but_for_case(name, known[i].name)) continue;
        gate_function f = known[i].defaults;
        if (known[i].numbers > 0) f.alpha = next_number(op, "activation_alpha", &used[0], f.alpha);
        if (known[i].numbers > 1) f.beta = next_number(op, "activation_beta", &used[1], f.beta);
        return f;
    }
    UNSUPPORTED(op, "the activation \"%.60s\" is not supported", name);
}

static void read_functions(const invocation *op, recurrent_node *r) {
    const int count = r->options.cell == ISOBIT_LSTM ? 3 : r->options.cell == ISOBIT_RNN ? 1 : 2;
    const onnx_attribute *names = isobit_attribute(op, "activations", STRINGS);
    const bool given = names && names->count;
    CHECK(op, !given || names->count >= (int64_t)count * r->directions, "there are too few activations");
    int64_t used[2] = {0, 0};
    for (int side = 0; side < r->directions; side++)
        for (int i = 0; i < count; i++)
            r->functions[side][i] = read_function(op,
                                                  given                 ? names->strings[side * count + i]
                                                  : i == 0 && count > 1 ? "Sigmoid"
                                                                        : "Tanh",
                                                  used);
    // Runtimes disagree on whether an activation that needs no number still uses one up.
    for (int i = 0; i < 2 && used[0] + used[1]; i++) {
        const onnx_attribute *list = isobit_attribute(op, i ? "activation_beta" : "activation_alpha", FLOATS);
        CHECK(op, !list || !used[i] || used[i] == list->count || r->options.cell != ISOBIT_RNN,
              "%s has more numbers than the activations need, so it is unclear which they take", list->name);
    }
}

// Microsoft's quantised LSTM has bytes of [directions, inputs, outputs], with a scale for each direction or output.
static value dequantised_weights(graph *g, const invocation *op, int index, int scale_index, int8_weights *given) {
    isobit_expect_rank(g, "a weight", input(op, index), 3, 3);
    const value bytes = moved(input(op, index), 2, 1);
    const dims shape = DIMS(bytes.shape[0], count_of(input(op, scale_index)) / imax(bytes.shape[0], 1), 1);
    const value scale = isobit_reshaped(g, input(op, scale_index), shape),
                zero_point = isobit_reshaped(g, input(op, scale_index + 1), shape);
    if (bytes.type == ISOBIT_I8 && isobit_is_zero(g, zero_point))
        *given = (int8_weights){bytes, divide(g, real(g, 1), selected(scale, 2, 0))};
    return isobit_dequantise(g, bytes, scale, zero_point);
}

static value time_major(graph *g, const invocation *op, const char *role, value x) {
    isobit_expect_rank(g, role, x, 3, 3);
    return is_present(x) && int_attribute(op, "layout", 0) ? moved(x, 1, 0) : x;
}

static void check_tensors(graph *g, const recurrent_node *r) {
    const int64_t units = r->options.units, sums = GATES_OF(r->options.cell) * units;
    const value all[] = {r->x, r->input, r->recurrent, r->bias, r->peephole, r->hidden, r->cell};
    for (int i = 0; i < COUNT_OF(all); i++) isobit_expect_type(g, "an input", all[i], ISOBIT_F32);
    isobit_expect_shape(g, "W", r->input, DIMS(r->directions, sums, r->x.shape[2]));
    isobit_expect_shape(g, "R", r->recurrent, DIMS(r->directions, sums, units));
    isobit_expect_shape(g, "B", r->bias, DIMS(r->directions, 2 * sums));
    isobit_expect_shape(g, "P", r->peephole, DIMS(r->directions, 3 * units));
    isobit_expect_shape(g, "sequence_lens", r->lengths, DIMS(r->x.shape[1]));
    isobit_expect_shape(g, "initial_h", r->hidden, DIMS(r->directions, r->x.shape[1], units));
    isobit_expect_shape(g, "initial_c", r->cell, DIMS(r->directions, r->x.shape[1], units));
}

static recurrent_node read_node(graph *g, const invocation *op) {
    const bool quantised = op->variant == QUANTISED_LSTM;
    int8_weights bytes[2] = {0};
    recurrent_node r = {time_major(g, op, "X", input(op, 0)),
                        quantised ? dequantised_weights(g, op, 1, 8, &bytes[0]) : input(op, 1),
                        quantised ? dequantised_weights(g, op, 2, 10, &bytes[1]) : input(op, 2),
                        optional_input(op, 3),
                        optional_input(op, 7),
                        optional_input(op, 4),
                        time_major(g, op, "initial_h", optional_input(op, 5)),
                        time_major(g, op, "initial_c", optional_input(op, 6)),
                        .couples_gates = int_attribute(op, "input_forget", 0)};
    memcpy(r.integers, bytes, sizeof bytes);
    isobit_expect_rank(g, "R", r.recurrent, 3, 3);
    const int64_t units = r.recurrent.shape[2];
    CHECK(op, int_attribute(op, "hidden_size", units) == units, "hidden_size is not R's, %" PRId64, units);
    const bool resets_first = op->variant == ISOBIT_GRU && !int_attribute(op, "linear_before_reset", 0);
    r.options = isobit_network_defaults(quantised      ? ISOBIT_LSTM
                                        : resets_first ? ISOBIT_GRU_RESET_FIRST
                                                       : op->variant,
                                        r.x.shape[2], units);
    r.options.direction = isobit_choice(op, "direction", "forward reverse bidirectional");
    r.options.peepholes = is_present(r.peephole);
    r.options.clip = float_attribute(op, "clip", INFINITY);
    r.options.precision = quantised                                          ? ISOBIT_I8
                          : is_constant(r.input) && is_constant(r.recurrent) ? g->precision
                                                                             : ISOBIT_F32;
    r.directions = direction_count(r.options.direction);
    read_functions(op, &r);
    check_tensors(g, &r);
    if (is_present(r.lengths)) r.lengths = isobit_cast(g, r.lengths, ISOBIT_I64);
    if (is_present(r.lengths) && is_constant(r.lengths) &&
        isobit_is_zero(g, sub(g, r.lengths, integer(g, r.x.shape[0]))))
        r.lengths = NO_VALUE;
    return r;
}

// Returns false if the library's cells lack an option.
static bool set_activations(recurrent_node *r) {
    for (int side = 0; side < r->directions; side++) {
        for (int role = 0; role < ISOBIT_ROLES; role++) {
            const int which = r->options.cell == ISOBIT_RNN ? 0
                              : role == ISOBIT_CANDIDATE    ? 1
                              : role == ISOBIT_CELL_OUTPUT  ? 2
                                                            : 0;
            const gate_function f = r->functions[side][which];
            const bool is_used = r->options.cell == ISOBIT_LSTM || role == ISOBIT_CANDIDATE ||
                                 (r->options.cell != ISOBIT_RNN && role < ISOBIT_CANDIDATE);
            if (f.kind > ISOBIT_HARD_SIGMOID) return false;
            if (is_used) r->options.activations[side][role] = (isobit_activation){f.kind, f.alpha, f.beta};
        }
    }
    return !r->couples_gates;
}

// One copy of the whole is quicker than gathering each step, and the kernel for small layers takes nothing else.
static value with_dense_rows(graph *g, value x) {
    return is_present(x) && x.strides[2] != 1 ? isobit_row_major(g, x) : x;
}

static recurrent_results run_network(graph *g, const recurrent_node *r) {
    isobit_network network;
    refuse_on_error(g->on_failure, isobit_describe_network(g->context, &r->options, &network));
    const value packed = isobit_new_value(
        g, ISOBIT_U8, DIMS(round_up((int64_t)sizeof network + with_slack(network.weights.bytes), ARENA_ALIGNMENT)));
    const int64_t weights = count_of(r->input) + count_of(r->recurrent), steps = r->x.shape[0], batch = r->x.shape[1];
    const int8_weights *given = r->integers;
    network_pack_problem pack = {packed,
                                 is_present(given[0].bytes) ? given[0].bytes : r->input,
                                 is_present(given[1].bytes) ? given[1].bytes : r->recurrent,
                                 r->bias,
                                 r->peephole,
                                 given[0].inverse_scale,
                                 given[1].inverse_scale,
                                 r->options};
    CLEAR_PADDING(pack.options, isobit_network_options, tf32, inputs);
    isobit_emit(g, &isobit_network_pack_primitive, &pack, weights);

    const dims state = DIMS(r->directions, batch, r->options.units);
    const value y = isobit_new_value(g, ISOBIT_F32, DIMS(steps, batch, r->directions * r->options.units));
    const recurrent_results results = {
        moved(split_axis(g, y, 2, r->directions), 2, 1), isobit_new_value(g, ISOBIT_F32, state),
        HAS_CELL_STATE(r->options.cell) ? isobit_new_value(g, ISOBIT_F32, state) : NO_VALUE};
    network_problem run = {y,
                           results.hidden,
                           results.cell,
                           with_dense_rows(g, r->x),
                           packed,
                           with_dense_rows(g, r->hidden),
                           with_dense_rows(g, r->cell),
                           is_present(r->lengths) ? isobit_row_major(g, r->lengths) : NO_VALUE,
                           r->options};
    CLEAR_PADDING(run.options, isobit_network_options, tf32, inputs);
    isobit_emit(g, &isobit_network_primitive, &run, mul_sat(steps * batch, weights + 256));
    return results;
}

// ONNX Runtime gives an empty sequence a state of zero.
static value final_state(graph *g, const invocation *op, const recurrent_node *r, value state) {
    if (!is_present(state)) return state;
    if (is_present(r->lengths))
        state = where(g, along_axis(g, equal(g, r->lengths, integer(g, 0)), 1, 3), real(g, 0), state);
    return int_attribute(op, "layout", 0) ? moved(state, 1, 0) : state;
}

static recurrent_results run_layer(graph *g, recurrent_node *r) {
    const bool is_native = set_activations(r) && !is_empty(r->x) && r->options.units > 0;
    return is_native ? run_network(g, r) : isobit_lower_recurrent_steps(g, r);
}

// The node's own initial state holds until the first real frame has passed.
static value resumed(graph *g, value state, value initial, value has_started) {
    return is_present(initial) && !isobit_is_zero(g, initial) ? where(g, has_started, state, initial) : state;
}

// While the input's delay lasts, the chunk is shifted to begin at its first real frame, and has a shorter length.
static recurrent_results run_chunk(graph *g, const invocation *op, recurrent_node r, int64_t delay) {
    if (r.options.direction != ISOBIT_FORWARD) CANNOT_STREAM(op, "it runs backwards in time");
    if (is_present(r.lengths)) CANNOT_STREAM(op, "its sequences have lengths of their own");
    const int64_t steps = r.x.shape[0];
    const dims shape = DIMS(1, r.x.shape[1], r.options.units);
    const value hidden = isobit_new_state(op, ISOBIT_F32, shape),
                cell = HAS_CELL_STATE(r.options.cell) ? isobit_new_state(op, ISOBIT_F32, shape) : NO_VALUE;
    const value to_wait = sub(g, integer(g, delay), isobit_frames_before(op, r.x, 0)),
                has_started = less(g, to_wait, integer(g, 0));
    const value skipped = binary(g, OP_MIN, binary(g, OP_MAX, to_wait, integer(g, 0)), integer(g, steps)),
                times = isobit_iota(g, steps);
    r.hidden = resumed(g, hidden, r.hidden, has_started);
    r.cell = resumed(g, cell, r.cell, has_started);
    if (delay > 0) {
        r.x = isobit_take(g, r.x, 0, binary(g, OP_MIN, add(g, times, skipped), integer(g, steps - 1)));
        r.lengths = isobit_broadcast(g, sub(g, integer(g, steps), skipped), DIMS(r.x.shape[1]));
    }
    recurrent_results results = run_layer(g, &r);
    if (delay > 0) results.y = isobit_take(g, results.y, 0, binary(g, OP_MAX, sub(g, times, skipped), integer(g, 0)));
    results.y = isobit_streamed_result(op, results.y, (timing){0, delay});
    const carried_value states[] = {{hidden, results.hidden}, {cell, results.cell}};
    for (int i = 0; i < COUNT_OF(states) && is_present(states[i].state); i++) {
        isobit_carry(op, states[i].state, states[i].next);
        buffer_of(states[i].next)->time.is_final = true;
    }
    return results;
}

static value lower_recurrent(graph *g, const invocation *op) {
    recurrent_node r = read_node(g, op);
    r.is_streamed = op->stream;
    const bool is_batch_major = int_attribute(op, "layout", 0);
    const timing time = timing_of(op, 0);
    const recurrent_results results = time.axis == is_batch_major ? run_chunk(g, op, r, time.delay) : run_layer(g, &r);
    op->outputs[1].x = final_state(g, op, &r, results.hidden);
    op->outputs[2].x = final_state(g, op, &r, results.cell);
    return is_batch_major ? moved(results.y, 2, 0) : results.y;
}

#define COMMON "activations activation_alpha activation_beta clip direction hidden_size layout"

const onnx_operator isobit_onnx_recurrent[] = {
    {"LSTM", lower_recurrent, 8, 3, COMMON " input_forget", .variant = ISOBIT_LSTM},
    {"GRU", lower_recurrent, 6, 2, COMMON " linear_before_reset", .variant = ISOBIT_GRU},
    {"RNN", lower_recurrent, 6, 2, COMMON, .variant = ISOBIT_RNN},
    {"DynamicQuantizeLSTM", lower_recurrent, 12, 3, COMMON " input_forget", QUANTISED_LSTM, .domain = "com.microsoft"},
    {0},
};
