#include "call.h"
#include "cuda.h"
#include "gil.h"
#include "options.h"
#include "pytorch.h"

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

namespace {

using Context = std::unique_ptr<isobit_context, void (*)(isobit_context *)>;

struct Contexts {
    Context own{nullptr, isobit_context_destroy}, on_torch_threads{nullptr, isobit_context_destroy};
    std::vector<Context> cuda;
};

thread_local Contexts contexts;

// A context keeps no more scratch than this between calls. A call that needs more takes far longer than allocating it.
constexpr size_t MOST_SCRATCH_KEPT = 32 << 20;

int chosen_threads; // 0 until set_num_threads.

// Fixed at first use, as a network must run on the target that it was packed for, from whichever thread.
const char *cpu_target;

isobit_context *cpu_context(Context &context, isobit_parallel_for threads) {
    if (context) return context.get();
    isobit_context_options options = isobit_context_defaults();
    options.target = cpu_target;
    options.parallel_for = threads;
    isobit_context *made;
    check(isobit_context_create(&options, &made));
    context.reset(made);
    cpu_target = isobit_context_name(made);
    return made;
}

isobit_context *own_context() {
    isobit_context *context = cpu_context(contexts.own, {});
    check(isobit_context_set_threads(context, chosen_threads));
    return context;
}

isobit_context *context_on_torch_threads() {
    isobit_context *context = cpu_context(contexts.on_torch_threads, pytorch::parallel_for());
    const int available = std::min(pytorch::thread_count(), isobit_usable_threads());
    check(isobit_context_set_threads(context, chosen_threads ? std::min(chosen_threads, available) : available));
    return context;
}

const cuda_functions &cuda() {
    static const cuda_functions *functions;
    if (functions) return *functions;
    try {
        functions = (cuda_functions *)nb::cast<nb::capsule>(nb::module_::import_(CUDA_MODULE).attr("functions")).data();
    } catch (nb::python_error &cause) {
        nb::raise_from(cause, PyExc_ValueError,
                       "the tensors are on a CUDA device, but Isobit was built without nvcc or cannot load CUDA");
    }
    return *functions;
}

isobit_context *cuda_context(int device) {
    while (contexts.cuda.size() <= size_t(device)) contexts.cuda.emplace_back(nullptr, isobit_context_destroy);
    if (!contexts.cuda[device]) {
        isobit_context_options options = isobit_context_defaults();
        options.allocator = pytorch::device_allocator(device);
        isobit_context *made;
        check(cuda().create_context(&options, device, &made));
        contexts.cuda[device].reset(made);
    }
    isobit_context *context = contexts.cuda[device].get();
    check(cuda().set_stream(context, pytorch::current_stream(device)));
    return context;
}

std::string device_name(int device) { return device == CPU ? "the CPU" : "cuda:" + std::to_string(device); }

// The library's message, with the argument that it starts with renamed to Python's.
std::string python_message(const char *result) {
    const std::string names[][2] = {{result + std::string(" "), "out "},
                                    {"variance ", "var "},
                                    {"initial.hidden ", "the hidden state "},
                                    {"initial.cell ", "the cell state "}};
    std::string message = isobit_last_error();
    for (const auto &[in_c, in_python] : names)
        if (message.compare(0, in_c.size(), in_c) == 0) return message.replace(0, in_c.size(), in_python);
    return message;
}

void set_threads(nb::handle count) {
    const int threads = to_small_integer("n", count);
    if (threads < 1) fail(PyExc_ValueError, "n is %d; expected 1 or more threads", threads);
    check(isobit_context_set_threads(own_context(), threads));
    chosen_threads = threads;
}

// Raises what a call on this device would.
void check_cuda(int device) {
    if (device < 0) fail(PyExc_ValueError, "device is %d; expected the index of a CUDA device", device);
    pytorch::attach(nb::module_::import_("torch"));
    cuda_context(device);
}

nb::list targets() {
    nb::list names;
    for (int index = 0; isobit_target_name(index); index++) names.append(isobit_target_name(index));
    return names;
}

} // namespace

void check(isobit_status status, const char *result) {
    if (status == ISOBIT_OK) return;
    PyObject *kind = status == ISOBIT_BAD_TYPE        ? PyExc_TypeError
                     : status == ISOBIT_OUT_OF_MEMORY ? PyExc_MemoryError
                     : status == ISOBIT_DEVICE_ERROR  ? PyExc_RuntimeError
                                                      : PyExc_ValueError;
    fail(kind, "%s", python_message(result).c_str());
}

Array Call::adopt(const char *name, nb::handle object) {
    Array array = view_array(name, object);
    if (!first) first = name, device = array.device, from_torch = array.from_torch;
    if (array.device != device)
        fail(PyExc_ValueError, "%s is on %s; expected it beside %s, on %s", name, device_name(array.device).c_str(),
             first, device_name(device).c_str());
    if (!array.from_torch || purpose == PACKING) return array;

    if (autograd == UNKNOWN) autograd = pytorch::is_grad_enabled() ? ON : OFF;
    if (autograd == ON && pytorch::requires_grad(object))
        fail(PyExc_ValueError, "%s requires grad, which would be lost; expected torch.no_grad(), or isobit.torch",
             name);
    return array;
}

Array Call::input(const char *name, nb::handle object) {
    Array array = adopt(name, object);
    if (array.type == BOOLEAN) refuse_dtype(name, object);
    return array;
}

Array Call::output(const char *name, nb::handle object) {
    Array array = adopt(name, object);
    if (array.read_only) fail(PyExc_ValueError, "%s is read-only; expected an array that can be written", name);
    return array;
}

isobit_tensor Call::optional_input(const char *name, nb::handle object) {
    return object.is_none() ? isobit_tensor{} : input(name, object).view;
}

isobit_tensor Call::optional_output(const char *name, nb::handle object) {
    return object.is_none() ? isobit_tensor{} : output(name, object).view;
}

Array Call::result(nb::handle out, const Array &model, isobit_type type) {
    if (out.is_none()) return new_array_like(model, type);
    Array array = output("out", out);
    if (array.type != type) fail(PyExc_TypeError, "out is %s; expected %s", DTYPE_NAMES[array.type], DTYPE_NAMES[type]);
    if (array.from_torch) overwritten = out;
    return array;
}

isobit_context *Call::context() const {
    return device != CPU ? cuda_context(device) : from_torch ? context_on_torch_threads() : own_context();
}

void Call::run(isobit_status (*work)(isobit_context *, const void *), const void *state, const char *result) const {
    isobit_context *chosen = context();
    PyThreadState *thread = PyEval_SaveThread();
    const isobit_status status = work(chosen, state);
    (void)isobit_scratch_trim(chosen, MOST_SCRATCH_KEPT);
    take_back_gil(thread);
    check(status, result);
    if (overwritten) pytorch::mark_overwritten(overwritten);
}

void bind_calls(nb::module_ &module) {
    module.def("set_threads", set_threads, "n"_a.none());
    module.def("threads", [] { return isobit_context_threads(own_context()); });
    module.def("target", [] { return isobit_context_name(own_context()); });
    module.def("targets", targets);
    module.def("check_cuda", check_cuda);
    module.def("version", isobit_version);
}
