// What any GPU back end needs beyond the conformance cases.
#pragma once

#include "check/check.h"
#include "command.h"
#include "fixture/norm.h"

extern const test_case gpu_norm_cases[], gpu_call_cases[];

// Runs the selected cases of a list that ends with NULL, and returns the exit status: 77 if there is no device.
int run_suites(const request *given, const driver *with, const test_case *const *suites);

// Norms that need scratch, with their backward passes.
enum { TRAINING_RECIPES = 5 };
norm_fixture *set_up_training(fixture *t, int index);
void train(const void *norm);
void fix_scratch_for(fixture *t, void (*calls)(const void *work), const void *work);

void expect_unwritten(fixture *t, array *a);
