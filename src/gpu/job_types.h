// What the host knows of each type of job: its size, and where its pointers are.
#pragma once

#include "core/integers.h"
#include "gpu/jobs/lrn.h"
#include "gpu/jobs/map.h"
#include "gpu/jobs/norm.h"
#include "gpu/jobs/pack.h"
#include "gpu/jobs/steps.h"
#include "gpu/jobs/unpacked.h"

#include <stddef.h>

enum { MAX_JOB_BYTES = 2048, MAX_JOB_POINTERS = 40 };

// OpenCL promises a kernel this many bytes of arguments, for a job and the buffers of its pointers.
enum { MAX_SHARED_JOB_BYTES = 1024 };

typedef struct job_type {
    int bytes, pointer_count;
    const size_t *pointers; // Their offsets in the job.
} job_type;

#define POINTER_OFFSET(name, member) offsetof(this_job, member),

// Defines a function that returns a job's type, given the list of its pointers.
#define DEFINE_JOB_TYPE(function, job, list) DEFINE_JOB_TYPE_WITHIN(MAX_JOB_BYTES, function, job, list)
#define DEFINE_JOB_TYPE_WITHIN(bytes, function, job, list)                                      \
    const job_type *function(void) {                                                            \
        typedef job this_job;                                                                   \
        static const size_t offsets[] = {list(POINTER_OFFSET)};                                 \
        static const job_type type = {sizeof(job), COUNT_OF(offsets), offsets};                 \
        _Static_assert(COUNT_OF(offsets) <= MAX_JOB_POINTERS, "the job has too many pointers"); \
        _Static_assert(sizeof(job) + sizeof offsets <= (bytes), "the job is too large");        \
        return &type;                                                                           \
    }                                                                                           \
    _Static_assert(sizeof(job) % sizeof(int64_t) == 0, "OpenCL passes a job as 64-bit words")

// clang-format off
#define EACH_JOB(X)                                                                                              \
    X(norm_job, NORM_POINTERS) X(measure_job, NESTED_NORM_POINTERS)                                              \
    X(on_chip_job, NESTED_NORM_POINTERS) X(map_job, MAP_POINTERS)                                                \
    X(transpose_job, TRANSPOSE_POINTERS) X(fit_job, FIT_POINTERS) X(lrn_segments_job, LRN_SEGMENTS_POINTERS)     \
    X(lrn_pass_job, LRN_PASS_POINTERS) X(check_job, CHECK_POINTERS) X(balance_job, BALANCE_POINTERS)             \
    X(quantise_job, QUANTISE_POINTERS) X(lengths_job, LENGTHS_POINTERS) X(offsets_job, OFFSETS_POINTERS)         \
    X(move_job, MOVE_POINTERS) X(gemm_job, GEMM_POINTERS) X(steps_job, STEPS_POINTERS)                         \
    X(unpacked_gemm_job, UNPACKED_GEMM_POINTERS) X(unpacked_cell_job, UNPACKED_CELL_POINTERS)

// NOLINTBEGIN(bugprone-macro-parentheses): `job` is a type.
#define DECLARE_JOB_TYPE(job, list) const job_type *isobit_gpu_##job##_type(void);
#define SELECT_JOB_TYPE(job, list) , job: isobit_gpu_##job##_type
// NOLINTEND(bugprone-macro-parentheses)

// The type of the job that this points to. Any other pointer fails to compile.
#define TYPE_OF_JOB(job) _Generic(*(job) EACH_JOB(SELECT_JOB_TYPE))()

EACH_JOB(DECLARE_JOB_TYPE)
// clang-format on

// The type of job that a kernel takes, or NULL past the last kernel.
const job_type *isobit_gpu_job_type_of(gpu_kernel kernel);
