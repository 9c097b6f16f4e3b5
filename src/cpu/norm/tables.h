// Statistics outside a call: saved for backward, kept as running averages, or exchanged between machines.
#pragma once

#include "cpu/elements.h"
#include "cpu/kernels/statistics.h"
#include "ops/norm.h"

// The statistics of some consecutive groups, each repeated for `group_lines` lines.
typedef struct group_statistics {
    const cpu_kernels *kernels;
    const norm_problem *problem;
    const line_statistics *lines;
    range groups;
    int64_t group_lines;
    float *spare[2]; // Each has room for a float a line.
} group_statistics;

// Moves one row of a [rows, groups] table to or from each group's first line.
void isobit_move_table_row(const group_statistics *at, transfer way, const isobit_tensor *table, int row, float *lines);

void isobit_load_saved(const group_statistics *at);
void isobit_load_running(const group_statistics *at, epsilon eps);

// Each of these writes its tensors if the problem has them. `count` is the elements of a group.
void isobit_store_saved(const group_statistics *at);
void isobit_store_moments(const group_statistics *at, const measurement *measured, float count);
void isobit_update_running(const group_statistics *at, const measurement *measured, float count);

// Like all floating-point arithmetic, this belongs inside a task.
static inline epsilon epsilon_of(const norm_problem *problem) { return epsilon_from(problem->eps); }
