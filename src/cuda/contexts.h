// CUDA's own contexts, which only the driver's interface can handle without side effects.
#pragma once

#include "core/status.h"

#include <cuda_runtime_api.h>
#include <stdbool.h>

enum { MAX_DEVICES = 64 };

// This comes before the others, and not from two threads at once.
isobit_status isobit_cuda_open_device(int ordinal);

// CUDA works on each thread's current context. These make one of the device's current for a while, and put the caller's
// back. cudaSetDevice would create a context on the device that it went back to.
isobit_status isobit_cuda_enter(int ordinal, bool *pushed);
void isobit_cuda_leave(bool pushed);

// Whether the stream belongs to a green context with fewer SMs than this.
bool isobit_cuda_has_fewer_sms(cudaStream_t stream, int sm_count);
