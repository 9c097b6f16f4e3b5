// What every public function on an operator does: open the call, have src/ops describe the problem, and submit it.
#pragma once

#include "core/check.h"
#include "core/plan.h"

typedef struct call {
    isobit_context *context; // As the caller gave it.
    bool keeps_plan;
    isobit_plan **plan;
    checker checker; // isobit_open_call sets this.
} call;

// A call that plans on the stack and runs at once, and one that hands its plan to the caller.
#define RUN(context) (&(call){context, .keeps_plan = false})
#define PLAN(context, plan) (&(call){context, true, plan, {0}})

isobit_status isobit_open_call(call *opened);
isobit_status isobit_submit(const call *opened, const operation *which, const void *problem);
