// The module `isobit._core`: the C interface, with Python objects for tensors. isobit/_core.pyi describes it.
#include "binding.h"
#include "gil.h"

NB_MODULE(_core, module) {
    nb::set_leak_warnings(false); // Networks may well outlive the interpreter, in a cycle or another thread.
    watch_for_exit();
    bind_arrays(module);
    bind_contexts(module);
    bind_norms(module);
    bind_recurrent(module);
    bind_linear(module);
    bind_models(module);
    bind_bf16(module);
}
