#include "call.h"
#include "contexts.h"
#include "gil.h"
#include "pytorch.h"

#include <string>

namespace {

// A context keeps no more scratch than this between calls. A call that needs more takes far longer than allocating it.
constexpr size_t MOST_SCRATCH_KEPT = 32 << 20;

std::string device_name(int device) { return device == CPU ? "the CPU" : "cuda:" + std::to_string(device); }

} // namespace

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
    if (array.type == ISOBIT_BOOL) refuse_dtype(name, object);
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

Array Call::result(nb::handle out, const Array &like, isobit_type type) {
    if (out.is_none()) return new_array_like(like, type);
    Array array = output("out", out);
    if (array.type != type) fail(PyExc_TypeError, "out is %s; expected %s", DTYPE_NAMES[array.type], DTYPE_NAMES[type]);
    if (array.from_torch) overwritten = out;
    return array;
}

isobit_context *Call::context() const { return context_for(device, from_torch); }

void Call::run(isobit_status (*work)(isobit_context *, const void *), const void *state, const char *result) const {
    isobit_context *chosen = context();
    PyThreadState *thread = PyEval_SaveThread();
    const isobit_status status = work(chosen, state);
    (void)isobit_scratch_trim(chosen, MOST_SCRATCH_KEPT);
    take_back_gil(thread);
    check(status, result);
    if (overwritten) pytorch::mark_overwritten(overwritten);
}
