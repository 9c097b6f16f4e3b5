#include "pytorch.h"

#include <algorithm>
#include <dlfcn.h>
#include <mutex>
#include <nanobind/ndarray.h>
#include <unordered_map>

namespace pytorch {
namespace {

// DLPack's DLManagedTensorVersioned.
struct OwnedTensor {
    uint32_t major, minor;
    void *owner;
    void (*release)(OwnedTensor *self);
    uint64_t flags;
    nb::dlpack::dltensor view;
};

// DLPack 1.3's DLPackExchangeAPI. Its functions return 0 on success. Those that take no `report` set a Python error.
struct ExchangeTable {
    uint32_t major, minor;
    const void *older;
    int (*allocate)(nb::dlpack::dltensor *like, OwnedTensor **tensor, void *user,
                    void (*report)(void *user, const char *kind, const char *message));
    const void *export_owned, *import_owned;
    int (*view)(void *object, nb::dlpack::dltensor *view);
    int (*current_stream)(int32_t device_type, int32_t device, void **stream);
};

using RangeTask = void (*)(int64_t begin, int64_t end, void *work);

// The handles live as long as the process.
struct {
    nb::handle module, tensor_class, empty_like, new_empty_strided, is_grad_enabled, increment_version,
        types[ISOBIT_BOOL + 1];
    nb::handle is_neg, requires_grad; // Strings, made once.
    const ExchangeTable *exchange;
    int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, RangeTask task, void *work);
    int32_t (*thread_count)(uint32_t *count);
} torch;

// The device memory that the library holds.
struct {
    std::mutex mutex;
    std::unordered_map<void *, OwnedTensor *> tensors;
} blocks;

nb::handle kept(nb::object object) { return object.release(); }

void find_c_functions(nb::handle module) {
    const nb::object table = nb::getattr(module.attr("Tensor"), "__dlpack_c_exchange_api__", nb::none());
    if (nb::isinstance<nb::capsule>(table))
        torch.exchange = (const ExchangeTable *)nb::borrow<nb::capsule>(table).data();

    const nb::object path = module.attr("_C").attr("__file__");
    if (void *library = dlopen(nb::cast<const char *>(path), RTLD_LAZY | RTLD_NOLOAD)) {
        torch.parallel_for = (decltype(torch.parallel_for))dlsym(library, "torch_parallel_for");
        torch.thread_count = (decltype(torch.thread_count))dlsym(library, "torch_get_num_threads");
    }
    if (!torch.exchange || torch.exchange->major != 1 || !torch.parallel_for || !torch.thread_count) {
        const nb::object version = module.attr("__version__");
        fail(PyExc_TypeError, "PyTorch is version %S; expected 2.11 or later", version.ptr());
    }
}

isobit_type type_of(const char *name, nb::handle tensor, nb::dlpack::dtype dtype) {
    using code = nb::dlpack::dtype_code;
    const auto is = [&](code kind, int bits) { return dtype.code == uint8_t(kind) && dtype.bits == bits; };
    if (is(code::Float, 32)) return ISOBIT_F32;
    if (is(code::Bfloat, 16)) return ISOBIT_BF16;
    if (is(code::Float, 16)) return ISOBIT_F16;
    if (is(code::Int, 8)) return ISOBIT_I8;
    if (is(code::UInt, 8)) return ISOBIT_U8;
    if (is(code::Bool, 8)) return ISOBIT_BOOL;
    refuse_dtype(name, tensor);
}

int device_of(const char *name, nb::handle tensor, nb::dlpack::device device) {
    if (device.device_type == nb::device::cpu::value) return CPU;
    if (device.device_type == nb::device::cuda::value) return device.device_id;
    const nb::object place = tensor.attr("device");
    fail(PyExc_ValueError, "%s is on %S; expected the CPU or a CUDA device", name, place.ptr());
}

nb::object as_tuple(const int64_t *values, int count) {
    nb::object tuple = owned(PyTuple_New(count));
    for (int index = 0; index < count; index++)
        PyTuple_SetItem(tuple.ptr(), index, nb::int_(values[index]).release().ptr());
    return tuple;
}

bool same_layout(const isobit_tensor &a, const isobit_tensor &b) {
    return a.rank == b.rank && std::equal(a.shape, a.shape + a.rank, b.shape) &&
           std::equal(a.strides, a.strides + a.rank, b.strides);
}

void run_tasks(void *, int count, isobit_task task, void *work) {
    auto run_range = [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; index++) task(work, int(index));
    };
    const RangeTask call = [](int64_t begin, int64_t end, void *run) { (*(decltype(run_range) *)run)(begin, end); };
    torch.parallel_for(0, count, 1, call, &run_range); // It fails only if a task throws.
}

// These two run without the GIL. Each block is a tensor, which knows when a stream or a graph has done with it.
void *allocate(void *device, size_t bytes) {
    int64_t length = int64_t(bytes), stride = 1;
    const nb::dlpack::device place = {nb::device::cuda::value, int32_t(intptr_t(device))};
    nb::dlpack::dltensor like = {nullptr, place, 1, nb::dtype<uint8_t>(), &length, &stride, 0};
    OwnedTensor *tensor;
    const auto leave_to_library = [](void *, const char *, const char *) {};
    if (torch.exchange->allocate(&like, &tensor, nullptr, leave_to_library)) return nullptr;
    const std::lock_guard lock(blocks.mutex);
    blocks.tensors[tensor->view.data] = tensor;
    return tensor->view.data;
}

void release(void *, void *address) {
    std::unique_lock lock(blocks.mutex);
    OwnedTensor *tensor = blocks.tensors.extract(address).mapped();
    lock.unlock();
    tensor->release(tensor);
}

} // namespace

void attach(nb::handle module) {
    if (torch.module) return;
    find_c_functions(module);
    torch.empty_like = kept(module.attr("empty_like"));
    torch.new_empty_strided = kept(module.attr("Tensor").attr("new_empty_strided"));
    torch.is_grad_enabled = kept(module.attr("is_grad_enabled"));
    torch.increment_version = kept(module.attr("autograd").attr("graph").attr("increment_version"));
    for (int type = ISOBIT_F32; type <= ISOBIT_BOOL; type++) torch.types[type] = kept(module.attr(DTYPE_NAMES[type]));
    torch.is_neg = PyUnicode_InternFromString("is_neg");
    torch.requires_grad = PyUnicode_InternFromString("requires_grad");
    torch.tensor_class = kept(module.attr("Tensor"));
    torch.module = module.inc_ref();
}

bool is_tensor(nb::handle object) {
    if (!torch.module) {
        const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
        if (!module || !nb::hasattr(module, "Tensor") || !nb::isinstance(object, module.attr("Tensor"))) return false;
        attach(module);
    }
    return PyObject_TypeCheck(object.ptr(), (PyTypeObject *)torch.tensor_class.ptr());
}

Array view(const char *name, nb::handle tensor) {
    nb::dlpack::dltensor packed;
    if (torch.exchange->view(tensor.ptr(), &packed)) {
        nb::python_error cause;
        nb::raise_from(cause, PyExc_TypeError, "%s has no strided memory of its own; expected a dense tensor", name);
    }
    check_rank(name, packed.ndim);
    const isobit_type type = type_of(name, tensor, packed.dtype);
    isobit_tensor view = {packed.data, int64_t(packed.byte_offset), type, packed.ndim, {}, {}};
    std::copy_n(packed.shape, packed.ndim, view.shape);
    std::copy_n(packed.strides, packed.ndim, view.strides);
    return {nb::borrow(tensor), view, type, device_of(name, tensor, packed.device), true, false};
}

nb::object create(const Array &like, const isobit_tensor &layout) {
    if (like.type == layout.type && same_layout(like.view, layout)) return torch.empty_like(like.object);
    const nb::object shape = as_tuple(layout.shape, layout.rank), strides = as_tuple(layout.strides, layout.rank);
    if (like.type == layout.type) return torch.new_empty_strided(like.object, shape, strides);
    return torch.new_empty_strided(like.object, shape, strides, "dtype"_a = torch.types[layout.type]);
}

void check_plain(const char *name, nb::handle tensor) {
    if (tensor.attr(torch.is_neg)().is(Py_True))
        fail(PyExc_ValueError, "%s is a lazily negated view; expected its .resolve_neg()", name);
}

bool is_grad_enabled() { return torch.is_grad_enabled().is(Py_True); }

bool requires_grad(nb::handle tensor) { return nb::getattr(tensor, torch.requires_grad).is(Py_True); }

void mark_overwritten(nb::handle tensor) { torch.increment_version(tensor); }

int thread_count() {
    uint32_t count = 1;
    torch.thread_count(&count);
    return int(count);
}

isobit_parallel_for parallel_for() { return {run_tasks, nullptr}; }

void *current_stream(int device) {
    void *stream = nullptr;
    if (torch.exchange->current_stream(nb::device::cuda::value, device, &stream)) throw nb::python_error();
    return stream;
}

isobit_allocator device_allocator(int device) { return {allocate, release, (void *)intptr_t(device)}; }

} // namespace pytorch
