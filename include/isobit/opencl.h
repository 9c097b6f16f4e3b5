// Contexts on OpenCL devices. Link with libisobit_opencl.
//
// The ordinary operations take such a context. Their work is queued on the context's queue, and they return without
// waiting for it. A kernel is compiled by the first call or plan that needs it.
//
// A tensor's `data` is the cl_mem of a buffer or sub-buffer, and its `offset` counts bytes from the start of that.
// Scratch and each of a plan's buffers are a cl_mem too. Never add to a cl_mem, or pass a pointer in its place: OpenCL
// cannot tell one from a handle.
//
// A call is refused if a tensor leaves its buffer or sub-buffer, if an output is in a CL_MEM_READ_ONLY one, or if an
// input is in a CL_MEM_WRITE_ONLY one. Scratch needs CL_MEM_READ_WRITE.
#ifndef ISOBIT_OPENCL_H
#define ISOBIT_OPENCL_H

#include <isobit/context.h>

// As <CL/cl.h> has them. Including it would settle the program's CL_TARGET_OPENCL_VERSION.
// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)

// `queue` must run in order. The context retains it. NULL options are the defaults, and two of the options apply:
//
// `target` is "group256", "group128", "group64" or "group32": the size of a work-group. NULL means
// $ISOBIT_OPENCL_TARGET, or else the largest that the device allows.
//
// `allocator` replaces clCreateBuffer, and returns a cl_mem. Memory may be released while
// queued work still uses it, so it must go only to later work on the same queue.
ISOBIT_API isobit_status isobit_opencl_context_create(const isobit_context_options *options, cl_command_queue queue,
                                                      isobit_context **context);

// Moves to another queue of the same device and cl_context. Later calls still run after the earlier ones.
ISOBIT_API isobit_status isobit_opencl_context_set_queue(isobit_context *context, cl_command_queue queue);

#endif
