// Tests and timings of single kernels, on every target that this processor runs.
//
// A test draws its sizes, gives the kernel arrays that end at a guard page with only the padding that its header asks
// for, and hashes the results. Each target's hash must be that of the portable target, which the conformance cases tie
// to the reference.
#pragma once

#include "cpu/kernels/matrix.h"
#include "fixture/fixture.h"

typedef struct kernel_test {
    const char *name;
    void (*run)(fixture *t, const cpu_kernels *kernels, int variant);
    int variant;
} kernel_test;

// Each suite ends with a test that has no name.
extern const kernel_test element_tests[], gemm_tests[], cell_tests[], norm_tests[], lrn_tests[], model_tests[];

// Makes the call once, or under --time many times.
void call_kernel(fixture *t, void (*call)(void *work), void *work);

// From 1 to `largest`. Timings always take the largest.
static inline int64_t draw_size(fixture *t, int largest) { return t->timed ? largest : draw(t, 1, largest); }

// Values in [−1, 1), which do not depend on the padding. Each row is padded with zeros to a multiple of `padding`.
matrix draw_matrix(fixture *t, isobit_type type, int64_t rows, int64_t columns, int padding);
float_matrix draw_floats(fixture *t, int64_t rows, int64_t columns, int padding);

void hash_matrix(fixture *t, isobit_type type, matrix values, int64_t rows, int64_t columns);
void hash_floats(fixture *t, float_matrix values, int64_t rows, int64_t columns);
