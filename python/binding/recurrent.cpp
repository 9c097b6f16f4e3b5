// Recurrent networks.
#include "call.h"
#include "options.h"

#include <memory>
#include <vector>

namespace {

// From an isobit.Weights, or its first two or four members. The scales apply only to weights that are read.
isobit_weights view_weights(Call &call, isobit_weight_layout layout, nb::handle given, bool written) {
    static const struct {
        const char *name;
        isobit_tensor isobit_weights::*place;
    } members[] = {
        {"input", &isobit_weights::input},
        {"recurrent", &isobit_weights::recurrent},
        {"bias", &isobit_weights::bias},
        {"recurrent_bias", &isobit_weights::recurrent_bias},
        {"peephole", &isobit_weights::peephole},
        {"projection", &isobit_weights::projection},
        {"input_scale", &isobit_weights::input_scale},
        {"recurrent_scale", &isobit_weights::recurrent_scale},
        {"projection_scale", &isobit_weights::projection_scale},
    };
    const size_t count = nb::isinstance<nb::tuple>(given) ? nb::len(given) : 0;
    if (count != 2 && count != 4 && count != std::size(members))
        fail(PyExc_TypeError, "weights holds a %s; expected isobit.Weights", nb::inst_name(given).c_str());
    isobit_weights weights = isobit_weights_defaults(layout);
    for (size_t index = 0; index < count; index++) {
        const auto &[name, place] = members[index];
        const nb::handle array = PyTuple_GetItem(given.ptr(), index);
        weights.*place = written ? call.optional_output(name, array) : call.optional_input(name, array);
    }
    return weights;
}

// One for each layer and direction, or none at all.
class WeightList {
  public:
    WeightList(Call &call, isobit_weight_layout layout, const nb::tuple &given, int planes, bool written) {
        if (given.size() != 0 && given.size() != size_t(planes))
            fail(PyExc_ValueError, "weights has %zu elements; expected %d", given.size(), planes);
        weights.reserve(given.size());
        for (const nb::handle plane : given)
            pointers.push_back(&weights.emplace_back(view_weights(call, layout, plane, written)));
    }

    const isobit_weights *const *data() const { return pointers.empty() ? nullptr : pointers.data(); }

  private:
    std::vector<isobit_weights> weights;
    std::vector<const isobit_weights *> pointers;
};

// A state is None, an array, or an LSTM's pair of them. Holding the parts keeps them alive if a list changes.
struct State {
    nb::object hidden = nb::none(), cell = nb::none();

    State(nb::handle given, bool paired) {
        if (given.is_none()) return;
        if (!paired) {
            hidden = nb::borrow(given);
        } else if ((nb::isinstance<nb::tuple>(given) || nb::isinstance<nb::list>(given)) && nb::len(given) == 2) {
            hidden = given[0], cell = given[1];
        } else {
            fail(PyExc_TypeError, "state is of type %s; expected an LSTM's pair (hidden, cell)",
                 nb::inst_name(given).c_str());
        }
    }

    isobit_state read(Call &call) const {
        return {call.optional_input("the hidden state", hidden), call.optional_input("the cell state", cell)};
    }

    isobit_state write(Call &call) const {
        return {call.optional_output("the hidden state", hidden), call.optional_output("the cell state", cell)};
    }
};

// Points the run at the lengths, for as long as the result lives. An x without a batch axis holds packed sequences.
// Otherwise the library takes the count of the lengths on trust.
std::vector<int64_t> read_lengths(nb::handle given, const isobit_tensor &x, isobit_run &run) {
    std::vector<int64_t> lengths;
    if (given.is_none()) return lengths;
    const nb::object listed = nb::hasattr(given, "tolist") ? given.attr("tolist")() : nb::borrow(given);
    if (!PySequence_Check(listed.ptr()))
        fail(PyExc_TypeError, "lengths is %R; expected an integer for each sequence", given.ptr());
    for (const nb::handle length : listed) lengths.push_back(to_integer("an element of lengths", length));
    if (x.rank == 2) {
        run.packed_sequences = int64_t(lengths.size());
    } else if (int64_t(lengths.size()) != x.shape[1]) {
        fail(PyExc_ValueError, "lengths has %zu elements; expected one for each of the %lld sequences", lengths.size(),
             (long long)x.shape[1]);
    }
    run.lengths = lengths.empty() ? nullptr : lengths.data();
    return lengths;
}

// PyTorch lets a lone sequence, and its state, go without a batch axis.
void add_batch_axis(isobit_tensor &tensor) {
    if (tensor.type == ISOBIT_ABSENT) return;
    if (tensor.rank != 2) fail(PyExc_ValueError, "state has rank %d; expected 2, as x has no batch axis", tensor.rank);
    tensor.rank = 3;
    tensor.shape[2] = tensor.shape[1], tensor.strides[2] = tensor.strides[1];
    tensor.shape[1] = 1;
}

// A cell's tensors have no axis for the step or the layer, and perhaps none for the batch. All must have the rank of x,
// which comes first.
void add_leading_axes(std::initializer_list<isobit_tensor *> tensors) {
    const int rank = (*tensors.begin())->rank;
    if (rank != 1 && rank != 2) fail(PyExc_ValueError, "x has rank %d; expected [batch, inputs] or [inputs]", rank);
    for (isobit_tensor *tensor : tensors) {
        if (tensor->type == ISOBIT_ABSENT) continue;
        if (tensor->rank != rank)
            fail(PyExc_ValueError, "state has rank %d; expected %d, as x has", tensor->rank, rank);
        for (int axis = 2, old = rank - 1; axis >= 0; axis--, old--) {
            tensor->shape[axis] = old < 0 ? 1 : tensor->shape[old];
            tensor->strides[axis] = old < 0 ? 0 : tensor->strides[old];
        }
        tensor->rank = 3;
    }
}

void reverse_time(isobit_tensor &tensor) {
    if (tensor.shape[0] == 0) return;
    tensor.offset += (tensor.shape[0] - 1) * tensor.strides[0] * isobit_type_size(tensor.type);
    tensor.strides[0] = -tensor.strides[0];
}

class Network {
  public:
    Network(const isobit_network_options &chosen, isobit_weight_layout order, const nb::tuple &weights, bool flip,
            bool unchecked, bool cell)
        : options(chosen), layout(order), flip_output(flip), is_cell(cell) {
        options.layers = int(weights.size() / directions());
        if (weights.size() == 0 || weights.size() % directions())
            fail(PyExc_ValueError, "weights has %zu elements; expected %d for each layer", weights.size(),
                 directions());
        for (int index = 0; index < planes(); index++) {
            try {
                load(index, weights[index], unchecked);
            } catch (const nb::python_error &error) {
                if (planes() == 1 || !error.matches(PyExc_ValueError)) throw;
                fail(PyExc_ValueError, "%S (layer %d%s)", error.value().ptr(), index / directions(),
                     index % directions() ? ", reverse" : "");
            }
        }
    }

    // Inference, with the results allocated here so that a step crosses into Python as seldom as can be. Here and
    // below, only an unpacked network takes `weights`.
    nb::object infer(nb::handle given, nb::handle given_state, nb::handle given_lengths,
                     const nb::tuple &weights) const {
        Call call;
        Array x = call.input("x", given);
        if (x.view.rank + is_cell != 2 && x.view.rank + is_cell != 3)
            fail(PyExc_ValueError, "x has rank %d; expected [steps, batch, inputs] or [steps, inputs]", x.view.rank);
        const State state(given_state, is_lstm());
        isobit_run run = isobit_run_defaults();
        run.initial = state.read(call);

        const Array hidden = new_state(x, state.hidden, run.initial.hidden, outputs());
        const Array cell = is_lstm() ? new_state(x, state.cell, run.initial.cell, options.units) : Array{};
        Array y = is_cell ? Array{nb::none(), {}, ISOBIT_ABSENT, CPU, false, false}
                          : new_array(hidden,
                                      rows_like(x.view, outputs() * (options.direction == ISOBIT_BOTH_JOINED ? 2 : 1)));
        run.final = {hidden.view, cell.view};
        if (!is_cell && x.view.rank == 2)
            for (isobit_tensor *tensor :
                 {&x.view, &y.view, &run.initial.hidden, &run.initial.cell, &run.final.hidden, &run.final.cell})
                add_batch_axis(*tensor);
        if (flip_output) reverse_time(y.view);
        finish(call, run, given_lengths, weights, x.view, y.view);
        return nb::make_tuple(y.object, is_lstm() ? nb::make_tuple(hidden.object, cell.object) : hidden.object);
    }

    void forward(nb::handle given, nb::handle out, nb::handle initial, nb::handle final, nb::handle lengths,
                 nb::handle tape, bool recompute_gates, const nb::tuple &weights) const {
        Call call;
        const isobit_tensor x = call.input("x", given).view, y = call.optional_output("y", out);
        const State before(initial, is_lstm()), after(final, is_lstm());
        isobit_run run = isobit_run_defaults();
        run.initial = before.read(call);
        run.final = after.write(call);
        run.tape = call.optional_output("tape", tape);
        run.recompute_gates = recompute_gates;
        finish(call, run, lengths, weights, x, y);
    }

    bool is_unpacked() const { return options.unpacked; }

    size_t tape_size(int64_t steps, int64_t batch, bool recompute_gates) const {
        size_t bytes;
        check(isobit_network_tape_size(network.get(), steps, batch, recompute_gates, &bytes));
        return bytes;
    }

    void backward(nb::handle given, nb::handle dy, nb::handle dfinal, nb::handle dx, nb::handle dinitial,
                  const nb::tuple &dweights, nb::handle given_lengths, nb::handle tape, bool recompute_gates,
                  const nb::tuple &weights) const {
        Call call;
        isobit_tensor x = call.input("x", given).view;
        isobit_run run = isobit_run_defaults();
        const std::vector<int64_t> lengths = read_lengths(given_lengths, x, run);
        run.tape = call.input("tape", tape).view;
        run.recompute_gates = recompute_gates;

        const WeightList unpacked(call, layout, weights, planes(), false),
            written(call, layout, dweights, planes(), true);
        run.weights = unpacked.data();

        const State before(dinitial, is_lstm()), after(dfinal, is_lstm());
        isobit_network_gradients gradients = isobit_network_gradients_defaults();
        gradients.y = call.optional_input("dy", dy);
        gradients.final = after.read(call);
        gradients.x = call.optional_output("dx", dx);
        gradients.initial = before.write(call);
        gradients.weights = written.data();
        if (is_cell)
            add_leading_axes({&x, &gradients.x, &gradients.initial.hidden, &gradients.initial.cell,
                              &gradients.final.hidden, &gradients.final.cell});
        call.run([&](isobit_context *context) {
            return isobit_network_backward(context, network.get(), &run, &x, &gradients);
        });
    }

  private:
    bool is_lstm() const { return options.cell == ISOBIT_LSTM; }
    int directions() const { return options.direction >= ISOBIT_BOTH_JOINED ? 2 : 1; }
    int planes() const { return options.layers * directions(); }
    int64_t outputs() const { return options.projection ? options.projection : options.units; }

    // The first weights also say which device the network is for.
    void load(int index, nb::handle given, bool unchecked) {
        Call call(Call::PACKING);
        isobit_weights weights = view_weights(call, layout, given, false);
        weights.unchecked = unchecked;
        if (!network) {
            isobit_network *made;
            check(isobit_network_create(call.context(), &options, &made));
            network.reset(made);
        }
        if (options.unpacked) return;
        call.run([&](isobit_context *context) {
            return isobit_network_load(context, network.get(), index / directions(), index % directions(), &weights);
        });
    }

    // f32 unless the caller's own state is not, since only that streams exactly.
    Array new_state(const Array &x, const nb::object &given, const isobit_tensor &initial, int64_t width) const {
        const isobit_type type = initial.type == ISOBIT_ABSENT ? ISOBIT_F32 : initial.type;
        int64_t shape[] = {is_cell ? x.view.shape[0] : planes(), x.view.shape[1], width};
        shape[x.view.rank - 1] = width;
        const isobit_tensor dense = isobit_dense(nullptr, type, x.view.rank, shape);
        if (!given.type().is(x.object.type())) return new_array(x, dense);
        return new_array({given, initial, type, x.device, x.from_torch, false}, dense);
    }

    void finish(Call &call, isobit_run &run, nb::handle given_lengths, const nb::tuple &weights, isobit_tensor x,
                const isobit_tensor &y) const {
        if (is_cell) add_leading_axes({&x, &run.initial.hidden, &run.initial.cell, &run.final.hidden, &run.final.cell});
        const std::vector<int64_t> lengths = read_lengths(given_lengths, x, run);
        const WeightList unpacked(call, layout, weights, planes(), false);
        run.weights = unpacked.data();
        call.run([&](isobit_context *context) { return isobit_network_run(context, network.get(), &run, &x, &y); });
    }

    isobit_network_options options;
    isobit_weight_layout layout;
    bool flip_output;
    bool is_cell; // It takes one step, and has no y.
    std::unique_ptr<isobit_network, void (*)(isobit_network *)> network{nullptr, isobit_network_destroy};
};

// `activations` maps (direction, role) to an activation.
void make_network(Network *place, nb::handle cell, const nb::tuple &weights, int64_t inputs, int64_t units,
                  int64_t projection, bool peepholes, nb::handle layout, nb::handle direction, nb::handle precision,
                  const nb::dict &activations, nb::handle clip, nb::handle cell_clip, nb::handle static_scale,
                  nb::handle static_shift, bool flip_output, bool unchecked, bool unpacked, bool is_cell) {
    isobit_network_options options = isobit_network_defaults(
        isobit_cell(choose("cell", cell, {"rnn", "lstm", "gru", "gru_reset_first"})), inputs, units);
    options.projection = projection;
    options.peepholes = peepholes;
    options.unpacked = unpacked;
    options.direction = isobit_direction(choose("direction", direction, {"forward", "reverse", "joined", "summed"}));
    options.precision = to_precision(precision);
    options.tf32 = precision.equal(nb::str("tf32"));
    for (const auto [key, activation] : activations) {
        const unsigned side = nb::cast<unsigned>(key[0]), role = nb::cast<unsigned>(key[1]);
        if (side >= 2 || role >= ISOBIT_ROLES) fail(PyExc_ValueError, "activations has no place %R", key.ptr());
        options.activations[side][role] = to_activation(activation);
    }
    if (!clip.is_none()) options.clip = float(to_number("clip", clip));
    if (!cell_clip.is_none()) options.cell_clip = float(to_number("cell_clip", cell_clip));
    options.static_scale = float(to_number("static_scale", static_scale));
    if (!static_shift.is_none()) options.static_shift = float(to_number("static_shift", static_shift));
    const auto order = isobit_weight_layout(choose("layout", layout, {"torch", "onnx", "keras", "onednn"}));
    new (place) Network(options, order, weights, flip_output, unchecked, is_cell);
}

} // namespace

void bind_recurrent(nb::module_ &module) {
    nb::class_<Network>(module, "Network")
        .def("__init__", make_network, "cell"_a, "weights"_a, "inputs"_a, "units"_a, "projection"_a = 0,
             "peepholes"_a = false, "layout"_a.none() = "torch", "direction"_a.none() = "forward",
             "precision"_a.none() = "f32", "activations"_a = nb::dict(), "clip"_a = nb::none(),
             "cell_clip"_a = nb::none(), "static_scale"_a.none() = 0.0, "static_shift"_a = nb::none(),
             "flip_output"_a = false, "unchecked"_a = false, "unpacked"_a = false, "is_cell"_a = false)
        .def("infer", &Network::infer, "x"_a.none(), "state"_a.none(), "lengths"_a.none(), "weights"_a = nb::tuple())
        .def("forward", &Network::forward, "x"_a, "y"_a.none(), "initial"_a.none(), "final"_a.none(),
             "lengths"_a = nb::none(), "tape"_a = nb::none(), "recompute_gates"_a = false, "weights"_a = nb::tuple())
        .def("tape_size", &Network::tape_size, "steps"_a, "batch"_a, "recompute_gates"_a = false)
        .def("backward", &Network::backward, "x"_a, "dy"_a.none(), "dfinal"_a.none(), "dx"_a.none(),
             "dinitial"_a.none(), "dweights"_a, "lengths"_a.none(), "tape"_a, "recompute_gates"_a = false,
             "weights"_a = nb::tuple())
        .def_prop_ro("unpacked", &Network::is_unpacked);
}
