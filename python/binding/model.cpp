// Whole models and their streams.
#include "array.h"
#include "contexts.h"
#include "gil.h"
#include "options.h"
#include "status.h"

#include <algorithm>
#include <list>
#include <memory>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>
#include <string>
#include <vector>

namespace {

template <typename Work> isobit_status without_gil(const Work &work) {
    PyThreadState *thread = PyEval_SaveThread();
    const isobit_status status = work();
    take_back_gil(thread);
    return status;
}

void check_model(isobit_status status) { check(status, nullptr); }

size_t bytes_of(const isobit_tensor &x) {
    size_t bytes = isobit_type_size(x.type);
    for (int axis = 0; axis < x.rank; axis++) bytes *= x.shape[axis];
    return bytes;
}

// A file's names need not be UTF-8.
nb::object to_text(const char *name) {
    return owned(PyUnicode_DecodeUTF8(name, Py_ssize_t(strlen(name)), "surrogateescape"));
}

// The inputs or the outputs.
class Ports {
  public:
    Ports(const isobit_model *model, const isobit_port *(*port_at)(const isobit_model *, int), const char *which)
        : kind(which) {
        while (const isobit_port *port = port_at(model, int(all.size()))) {
            names.append(to_text(port->name));
            places[names[all.size()]] = all.size();
            all.push_back(port);
        }
    }

    size_t find(nb::handle name) const {
        PyObject *place = PyDict_GetItemWithError(places.ptr(), name.ptr());
        if (place) return PyLong_AsSize_t(place);
        if (PyErr_Occurred()) throw nb::python_error();
        fail(PyExc_ValueError, "the model has no %s %R; it has %R", kind, name.ptr(), names.ptr());
    }

    // (name, dtype, shape) for each.
    nb::list describe() const {
        nb::list described;
        for (const isobit_port *port : all) {
            nb::list shape;
            for (int axis = 0; axis < port->rank; axis++)
                shape.append(port->shape[axis] >= 0   ? nb::cast(port->shape[axis])
                             : port->axis_names[axis] ? to_text(port->axis_names[axis])
                                                      : nb::none());
            described.append(
                nb::make_tuple(to_text(port->name), port->type ? to_text(DTYPE_NAMES[port->type]) : nb::none(), shape));
        }
        return described;
    }

    std::vector<const isobit_port *> all;

  private:
    const char *kind;
    nb::list names;
    nb::dict places;
};

struct Model {
    explicit Model(isobit_model *loaded)
        : handle(loaded, isobit_model_destroy), inputs(loaded, isobit_model_input, "input"),
          outputs(loaded, isobit_model_output, "output") {}

    std::unique_ptr<isobit_model, void (*)(isobit_model *)> handle;
    Ports inputs, outputs;
};

// `source` is the file's bytes, or with `is_path` its path.
std::shared_ptr<Model> load(const nb::bytes &source, bool is_path, nb::handle precision) {
    isobit_model_options options = isobit_model_defaults();
    options.precision = to_precision(precision);
    const char *bytes = source.c_str();
    const size_t size = source.size();
    isobit_model *loaded;
    check_model(without_gil([&] {
        return is_path ? isobit_model_load(bytes, &options, &loaded)
                       : isobit_model_load_bytes(bytes, size, &options, &loaded);
    }));
    return std::make_shared<Model>(loaded);
}

// A row-major array for each input. Those that are not given have no type.
using Feeds = std::vector<Array>;

class Runner {
  public:
    Runner(const Model &model, const Feeds &feeds, isobit_runner_options options, isobit_context *context)
        : threads(isobit_context_threads(context)) {
        std::vector<isobit_feed> given;
        for (size_t i = 0; i < feeds.size(); i++) {
            was_given.push_back(feeds[i].type);
            if (feeds[i].type) given.push_back({model.inputs.all[i]->name, feeds[i].view});
        }
        options.inputs = given.data();
        options.input_count = int(given.size());
        isobit_runner *made;
        check_model(without_gil([&] { return isobit_runner_create(context, model.handle.get(), &options, &made); }));
        handle.reset(made);
        for (const isobit_port *port : model.outputs.all) outputs.push_back(isobit_runner_output(made, port->name));
        for (const isobit_port *port : model.inputs.all) {
            inputs.push_back(isobit_runner_input(made, port->name));
            fixed.push_back(isobit_runner_is_fixed(made, port->name));
        }
    }

    // A stream that starts without a state needs the shape that planning chooses for it, and not one that was given.
    bool suits(const Feeds &feeds, int wanted_threads, bool starts) const {
        for (size_t i = 0; i < feeds.size(); i++) {
            const isobit_tensor &x = feeds[i].view, &own = *inputs[i];
            if (!x.type && starts && was_given[i]) return false;
            if (!x.type) continue;
            if (x.type != own.type || !std::equal(x.shape, x.shape + x.rank, own.shape, own.shape + own.rank))
                return false;
            if (fixed[i] && memcmp(x.data, own.data, bytes_of(x)) != 0) return false;
        }
        return threads == wanted_threads;
    }

    nb::list run(const Feeds &feeds, const std::vector<size_t> &wanted, const std::vector<bool> &is_state) {
        std::vector<std::pair<void *, std::string>> replaced; // The states that are fed, in case the run fails.
        for (size_t i = 0; i < feeds.size(); i++)
            if (feeds[i].type && is_state[i])
                replaced.emplace_back(inputs[i]->data, std::string((char *)inputs[i]->data, bytes_of(*inputs[i])));
        check_model(without_gil([&] {
            for (size_t i = 0; i < feeds.size(); i++)
                if (feeds[i].type) memmove(inputs[i]->data, feeds[i].view.data, bytes_of(*inputs[i]));
            const isobit_status status = isobit_runner_run(handle.get());
            if (status != ISOBIT_OK)
                for (const auto &[place, before] : replaced) before.copy((char *)place, before.size());
            return status;
        }));
        nb::list results;
        for (const size_t index : wanted) {
            const Array y = new_numpy_array(*outputs[index]);
            memcpy(y.view.data, outputs[index]->data, bytes_of(y.view));
            results.append(y.object);
        }
        return results;
    }

    std::unique_ptr<isobit_runner, void (*)(isobit_runner *)> handle{nullptr, isobit_runner_destroy};
    std::vector<const isobit_tensor *> inputs, outputs;

  private:
    std::vector<bool> was_given, fixed;
    int threads;
};

// Runs a model with the runners that it has made for recent shapes. The GIL guards them, and a runner is taken off the
// list while it runs. With states or time axes it is a stream, whose state is in the first runner of the list.
class Session {
  public:
    Session(std::shared_ptr<Model> loaded, const nb::dict &carried, const nb::dict &axes, int count)
        : model(std::move(loaded)), is_state(model->inputs.all.size()) {
        std::vector<bool> is_carried(model->outputs.all.size());
        for (const auto [input, output] : carried) {
            const size_t from = model->outputs.find(output), to = model->inputs.find(input);
            states.push_back({model->inputs.all[to]->name, model->outputs.all[from]->name});
            is_state[to] = is_carried[from] = true;
        }
        for (size_t index = 0; index < is_carried.size(); index++)
            if (!is_carried[index]) usual_outputs.push_back(index);
        for (const auto [input, axis] : axes)
            time_axes.push_back({model->inputs.all[model->inputs.find(input)]->name, nb::cast<int>(axis)});
        options.states = states.data();
        options.state_count = int(states.size());
        options.time_axes = time_axes.data();
        options.time_axis_count = int(time_axes.size());
        options.streams = count;
    }

    Session(const Session &) = delete;

    nb::list run(nb::handle names, nb::handle given) {
        const std::vector<size_t> chosen = choose_outputs(names);
        Feeds feeds = read_feeds(given);
        check_idle();
        const Use use(*this);
        const Runner *holder = has_state ? &idle.front() : nullptr;
        std::list<Runner> taken = take_runner(feeds);
        Return put_back{*this, taken, !has_state || &taken.front() == holder};
        const nb::list results = taken.front().run(feeds, chosen.empty() ? usual_outputs : chosen, is_state);
        put_back.goes_first = true;
        has_state = is_stream();
        return results;
    }

    void reset() {
        check_idle();
        has_state = false;
    }

    void reset_stream(int index) {
        check_idle();
        const int count = std::max(options.streams, 1);
        if (index < 0 || index >= count) fail(PyExc_IndexError, "there is no stream %d of %d", index, count);
        if (has_state) check_model(isobit_runner_reset_stream(idle.front().handle.get(), index));
    }

    // Of each output. Only a plan knows them, so there are none before the first run.
    std::vector<int64_t> delays() const {
        check_idle();
        std::vector<int64_t> all;
        for (size_t i = 0; !idle.empty() && i < model->outputs.all.size(); i++)
            all.push_back(isobit_runner_delay(idle.front().handle.get(), model->outputs.all[i]->name));
        return all;
    }

  private:
    enum { MAX_RUNNERS = 8 };

    struct Use {
        explicit Use(Session &in) : session(in) { session.users++; }
        ~Use() { session.users--; }
        Session &session;
    };

    struct Return {
        ~Return() {
            session.idle.splice(std::next(session.idle.begin(), !goes_first), taken);
            if (session.idle.size() > MAX_RUNNERS) session.idle.pop_back();
        }
        Session &session;
        std::list<Runner> &taken;
        bool goes_first; // After a failure, the runner that holds the state must stay in front.
    };

    bool is_stream() const { return !states.empty() || !time_axes.empty(); }

    void check_idle() const {
        if (users && is_stream())
            fail(PyExc_RuntimeError, "the stream is running in another thread; expected one stream for each");
    }

    std::vector<size_t> choose_outputs(nb::handle names) const {
        std::vector<size_t> chosen;
        if (names.is_none()) return chosen;
        if (nb::isinstance<nb::str>(names))
            fail(PyExc_TypeError, "output_names is %R; expected a list of names, or None", names.ptr());
        for (const nb::handle name : names) chosen.push_back(model->outputs.find(name));
        return chosen;
    }

    Feeds read_feeds(nb::handle given) const {
        const std::vector<const isobit_port *> &ports = model->inputs.all;
        Feeds feeds(ports.size());
        const nb::object by_name =
            PyDict_Check(given.ptr()) ? nb::borrow(given) : nb::handle((PyObject *)&PyDict_Type)(given);
        for (const auto [name, array] : nb::borrow<nb::dict>(by_name)) {
            const size_t index = model->inputs.find(name);
            feeds[index] = row_major_array(ports[index]->name, array, ports[index]->type);
        }
        for (size_t index = 0; index < ports.size(); index++)
            if (!feeds[index].type && !is_state[index])
                fail(PyExc_ValueError, "the input \"%s\" is missing", ports[index]->name);
        return feeds;
    }

    // A stream that goes on feeds its state to whichever runner comes next.
    std::list<Runner> take_runner(Feeds &feeds) {
        isobit_context *context = context_for(CPU, false);
        const int threads = isobit_context_threads(context);
        const isobit_runner *latest = has_state ? idle.front().handle.get() : nullptr;
        const bool stays = has_state && idle.front().suits(feeds, threads, false);
        for (size_t i = 0; has_state && !stays && i < feeds.size(); i++)
            if (!feeds[i].type) feeds[i].view = *idle.front().inputs[i], feeds[i].type = feeds[i].view.type;
        const auto found = std::find_if(idle.begin(), idle.end(),
                                        [&](const Runner &runner) { return runner.suits(feeds, threads, !has_state); });
        std::list<Runner> taken;
        if (found == idle.end()) {
            taken.emplace_back(*model, feeds, options, context);
        } else {
            taken.splice(taken.begin(), idle, found);
        }
        isobit_runner *runner = taken.front().handle.get();
        if (!has_state) isobit_runner_reset(runner);
        if (latest && !stays && !time_axes.empty()) check_model(isobit_runner_take_state(runner, latest));
        return taken;
    }

    std::shared_ptr<Model> model; // It outlives the runners, which come after it.
    std::vector<isobit_carried_state> states;
    std::vector<isobit_time_axis> time_axes;
    isobit_runner_options options = isobit_runner_defaults();
    std::vector<bool> is_state;
    std::vector<size_t> usual_outputs;
    std::list<Runner> idle; // The latest first.
    int users = 0;
    bool has_state = false;
};

} // namespace

void bind_models(nb::module_ &module) {
    nb::class_<Model>(module, "Model")
        .def_static("load", load, "source"_a, "is_path"_a, "precision"_a.none())
        .def("inputs", [](const Model &model) { return model.inputs.describe(); })
        .def("outputs", [](const Model &model) { return model.outputs.describe(); });
    nb::class_<Session>(module, "Session")
        .def(nb::init<std::shared_ptr<Model>, nb::dict, nb::dict, int>(), "model"_a, "states"_a, "time_axes"_a,
             "count"_a)
        .def("run", &Session::run, "output_names"_a.none(), "input_feed"_a)
        .def("reset", &Session::reset)
        .def("reset_stream", &Session::reset_stream, "index"_a)
        .def("delays", &Session::delays);
}
