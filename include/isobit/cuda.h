// Contexts on CUDA devices. Link with libisobit_cuda.
//
// The ordinary operations take such a context, with tensors in that device's memory. Their work is queued on the
// context's stream, they return without waiting for it, and they can be captured in a graph.
#ifndef ISOBIT_CUDA_H
#define ISOBIT_CUDA_H

#include <isobit/context.h>

// NULL options are the defaults. Two of the options apply:
//
// `target` is "sm_80" to leave the features of later GPUs unused, or "sm_90" to insist on them. "general" is
// "sm_80" without the recurrent kernels that keep their weights on chip. NULL means $ISOBIT_CUDA_TARGET, or the best.
//
// `allocator` replaces CUDA's. Unless scratch is fixed, a call allocates what it needs and releases it as soon as its
// work is queued. So released memory must go only to later work on the same stream, as PyTorch's allocator ensures.
ISOBIT_API isobit_status isobit_cuda_context_create(const isobit_context_options *options, int device,
                                                    isobit_context **context);

// `stream` is a cudaStream_t of the context's device. A context starts on the default stream.
ISOBIT_API isobit_status isobit_cuda_context_set_stream(isobit_context *context, void *stream);

#endif
