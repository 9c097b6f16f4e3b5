// What any GPU back end needs beyond the conformance cases.
#pragma once

#include "check/check.h"
#include "command.h"
#include "fixture/norm.h"
#include "fixture/recurrent.h"

extern const test_case gpu_norm_cases[], gpu_linear_cases[], gpu_call_cases[], gpu_plan_cases[];

// Runs the selected cases of a list that ends with NULL, and returns the exit status: 77 if there is no device.
int run_suites(const request *given, const driver *with, const test_case *const *suites);

void draw_norm_options(fixture *t, norm_config *c);

// Norms that need scratch, with their backward passes.
enum { TRAINING_RECIPES = 5 };
norm_fixture *set_up_training(fixture *t, int index);
void train(const void *norm);
void fix_scratch_for(fixture *t, void (*calls)(const void *work), const void *work);

void expect_unwritten(fixture *t, array *a);

// Kept plans for a forward and a backward pass, in which every tensor's data is an isobit_buffer.
typedef struct training_plans {
    fixture *fixture;
    isobit_plan *forward, *backward;
    void *buffers[ISOBIT_MAX_BUFFERS], *scratch;
    int buffer_count;
} training_plans;

training_plans *plan_norm_training(const norm_fixture *n);
training_plans *plan_network_training(const network_fixture *n);
void run_plans(const void *plans);

// A plan's run must refuse this memory, which has room for 1,024 floats.
void expect_unaligned_refused(fixture *t, void *buffer);
