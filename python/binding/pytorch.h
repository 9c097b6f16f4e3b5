// PyTorch, reached through DLPack's exchange table and its stable C functions. Nothing is compiled against it.
#ifndef ISOBIT_BINDING_PYTORCH_H
#define ISOBIT_BINDING_PYTORCH_H

#include "array.h"

namespace pytorch {

// Finds what the functions below need in the module `torch`. `is_tensor` does so on meeting its first tensor.
void attach(nb::handle module);
bool is_tensor(nb::handle object);

Array view(const char *name, nb::handle tensor);
nb::object create(const Array &like, const isobit_tensor &layout);

// Refuses a tensor whose memory does not hold its values.
void check_plain(const char *name, nb::handle tensor);

bool is_grad_enabled();
bool requires_grad(nb::handle tensor);

// Tells autograd that the tensor's old values are gone.
void mark_overwritten(nb::handle tensor);

// Its own threads. A second pool would compete with them for the cores while they spin.
int thread_count();
isobit_parallel_for parallel_for();

// Its current stream, and its caching allocator.
void *current_stream(int device);
isobit_allocator device_allocator(int device);

} // namespace pytorch

#endif
