// The contexts that calls run on. Each thread has its own, which are made when they are first needed.
#ifndef ISOBIT_BINDING_CONTEXTS_H
#define ISOBIT_BINDING_CONTEXTS_H

#include "binding.h"

// A call on PyTorch's tensors runs on PyTorch's threads, or on its current CUDA stream.
isobit_context *context_for(int device, bool from_torch);

#endif
