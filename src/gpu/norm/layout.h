// From a norm's problem to the job that its kernels see.
#pragma once

#include "gpu/copy.h"
#include "gpu/views.h"
#include "ops/norm.h"

enum { NORM_TENSORS = 18, MAX_STAGED = 3 * NORM_TENSORS }; // Each may be unblocked, widened, and made even.

enum { SECTOR_BYTES = 32 }; // The least that memory moves.

typedef struct norm_layout {
    norm_problem problem; // With the axes as kernels walk them, and dense copies for the tensors that they cannot walk.
    norm_job job;
    bool columns;
    bool batch; // Statistics span the samples.

    isobit_tensor bound[NORM_TENSORS];
    struct staged_tensor {
        isobit_tensor copy;
        const isobit_tensor *destination; // NULL for an input.
    } staged[MAX_STAGED];
    int staged_count;
} norm_layout;

// Kernels need plain channels, inputs of one floating-point type, aligned elements, and one pitch for each set of axes.
// An input that lacks them is copied now, and a
// result by isobit_gpu_deliver_norm.
isobit_status isobit_gpu_lay_out_norm(gpu_plan *plan, const norm_problem *problem, norm_layout *layout);
isobit_status isobit_gpu_deliver_norm(gpu_plan *plan, const norm_layout *layout);

// The tensors of x's shape.
#define OPERANDS_OF(job) \
    { &(job)->x, &(job)->dy, &(job)->addend, &(job)->result, &(job)->second_result }

// Those that are present.
#define EACH_OPERAND(o, job)                                                                              \
    for (const operand *all[] = OPERANDS_OF(job), **next = all, *(o); next < all + COUNT_OF(all); next++) \
        if (((o) = *next)->data)

static inline void permute_operands(norm_job *job, operand (*permutation)(operand)) {
    operand *all[] = OPERANDS_OF(job);
    for (int i = 0; i < COUNT_OF(all); i++) *all[i] = permutation(*all[i]);
}

// An absent table counts as both.
static inline bool is_dense(const table *t) { return !t->data || t->pitch == size_of(t->type); }
static inline bool has_whole_chunks(const table *t) {
    return is_dense(t) && is_chunk_aligned((uintptr_t)t->data | (uint64_t)t->row_pitch);
}

// Whether so many elements at a time can move in one access.
bool isobit_gpu_is_vectorisable(const operand *o, isobit_type type, bool columns, int elements);

line_split isobit_gpu_split_line(int64_t length, isobit_type type, bool columns);

// The fastest variant that can run a job.
variant isobit_gpu_norm_variant(const norm_job *job, bool columns);

// An empty line has one, whose sums are zero.
static inline int64_t blocks_of_line(int64_t length) { return imax(div_up(length, SUM_BLOCK), 1); }

static inline group_tree tree_of(int64_t lines, int64_t length) {
    return (group_tree){(uint32_t)lines, (uint32_t)blocks_of_line(length), ceil_log2(blocks_of_line(length))};
}

static inline void set_step(measure_job *job, int elements) {
    job->step_rest = (int)(elements % job->run);
    job->step_pitch = elements / job->run * job->run_pitch + job->step_rest * job->norm.x.element_pitch;
}

// Joins a batch norm's lines again, which go on from one sample to the next. Only x's pitches follow.
measure_job isobit_gpu_with_whole_lines(const norm_job *given);

// Finds each group's statistics from x, and records them.
isobit_status isobit_gpu_measure(gpu_plan *plan, const norm_job *job, bool columns);
