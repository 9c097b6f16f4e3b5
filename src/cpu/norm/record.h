// Statistics outside a call: saved for backward, kept as running averages, or exchanged between machines.
#pragma once

#include "cpu/elements.h"
#include "cpu/kernels/statistics.h"
#include "formulas/norm_tables.h"
#include "ops/norm.h"

// Statistics for some consecutive groups, each repeated for `group_lines` lines.
typedef struct record {
    const cpu_kernels *kernels;
    const norm_problem *problem;
    const line_statistics *statistics;
    range groups;
    int64_t group_lines;
    float *spare; // Room for a float a line.
} record;

// Moves one row of a [rows, groups] table to or from each group's first line.
void isobit_move_row(const record *at, transfer way, const isobit_tensor *table, int row, float *lines);

void isobit_load_saved(const record *at);
void isobit_load_running(const record *at);

// Writes whichever of the saved statistics, running averages and moments the problem has. The statistics are of
// `count` values each.
void isobit_store_statistics(const record *at, double count);
