// Calls of each operator in one form, so that one test of plans serves them all.
#pragma once

#include "fixture/linear.h"
#include "tests.h"

enum { OPERATORS = 4, MAX_PASSES = 2, MAX_TENSORS = 64 };

// A forward call, a backward call, or both in turn.
typedef struct subject {
    norm_fixture *norm; // One of these four is set.
    lrn_fixture *lrn;
    linear_fixture *linear;
    network_fixture *network;
    int passes;

    array *arrays[MAX_TENSORS]; // The first is x. Some may be the same.
    int array_count;
    isobit_tensor *members[MAX_TENSORS]; // The copies of their views that stand in structs of options.
    int member_count;
} subject;

// The same index gives the same shapes, options and values, in new memory. The operator is index % OPERATORS. A large
// subject has enough work for several threads.
subject *set_up_subject(fixture *t, int index, bool large);

isobit_status run_pass(const subject *s, int pass);
isobit_status plan_pass(const subject *s, int pass, isobit_plan **plan);

// Makes every view of array i point to isobit_buffer(i).
void use_placeholders(const subject *s);

// Overwrites everything that the calls take by pointer, apart from the tensors' elements.
void overwrite_arguments(const subject *s);
