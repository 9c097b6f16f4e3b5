#include "contexts.h"
#include "array.h"
#include "cuda.h"
#include "options.h"
#include "pytorch.h"
#include "status.h"

#include <algorithm>
#include <memory>
#include <vector>

namespace {

using Context = std::unique_ptr<isobit_context, void (*)(isobit_context *)>;

struct Contexts {
    Context own{nullptr, isobit_context_destroy}, on_torch_threads{nullptr, isobit_context_destroy};
    std::vector<Context> cuda;
};

thread_local Contexts contexts;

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

isobit_context *context_for(int device, bool from_torch) {
    return device != CPU ? cuda_context(device) : from_torch ? context_on_torch_threads() : own_context();
}

void bind_contexts(nb::module_ &module) {
    module.def("set_threads", set_threads, "n"_a.none());
    module.def("threads", [] { return isobit_context_threads(own_context()); });
    module.def("target", [] { return isobit_context_name(own_context()); });
    module.def("targets", targets);
    module.def("check_cuda", check_cuda);
    module.def("version", isobit_version);
}
