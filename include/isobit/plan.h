// Plans: check a call and choose its kernels once, then run it many times.
//
// An operator's `_plan` function takes the arguments of the call itself, and gives a plan instead of running. The plan
// keeps its own copy of the options, shapes, strides and lengths. A tensor's `data` may be a pointer, which every run
// then uses, or isobit_buffer(i), which each run fills in. Tensors in one buffer may not overlap, as in the call
// itself.
//
//     const isobit_tensor x = isobit_matrix(isobit_buffer(0), ISOBIT_F32, 8, 768);
//     isobit_norm_plan(context, ISOBIT_LAYER_NORM, NULL, &x, &x, &plan);
//     isobit_plan_run(plan, (void *[]){values}, NULL);
//
// The context, and any network or linear layer, must outlive the plan. Like a context, a plan serves one thread at a
// time. It is made for the context's number of threads, so make another after changing that.
#ifndef ISOBIT_PLAN_H
#define ISOBIT_PLAN_H

#include <isobit/status.h>
#include <stddef.h>

#define ISOBIT_MAX_BUFFERS 256

typedef struct isobit_plan isobit_plan;

// Stands for buffers[index] of isobit_plan_run. NULL unless the index is under ISOBIT_MAX_BUFFERS.
ISOBIT_API void *isobit_buffer(int index);

ISOBIT_API size_t isobit_plan_scratch_size(const isobit_plan *plan);

// `scratch` has isobit_plan_scratch_size bytes, with any alignment. With NULL the context provides them, as for a call.
//
// Nothing is checked but that the pointers are not NULL. The buffers must hold the tensors, and one that is written
// must not overlap another. On a GPU each must be aligned to 16 bytes. On a CPU, a run that has its scratch cannot
// fail.
ISOBIT_API isobit_status isobit_plan_run(isobit_plan *plan, void *const *buffers, void *scratch);

ISOBIT_API void isobit_plan_destroy(isobit_plan *plan);

#endif
