#include "api/call.h"
#include "core/memory.h"
#include "cpu/backend.h"

static bool is_measured(const call *opened) {
    return !opened->keeps_plan && opened->context && opened->context->measuring;
}

isobit_status isobit_open_call(call *opened) {
    REQUIRE(!opened->keeps_plan || opened->plan, "plan is NULL; expected somewhere to put the new plan");
    opened->checker = (checker){opened->context, opened->keeps_plan    ? POINTERS_OR_BUFFERS
                                                 : is_measured(opened) ? NO_POINTERS
                                                                       : POINTERS};
    return opened->context ? ISOBIT_OK : isobit_cpu_context(NULL, &opened->checker.context);
}

static isobit_status run_or_measure(const call *opened, const isobit_plan *plan) {
    if (!is_measured(opened)) return plan->routine ? isobit_run_with_scratch(plan) : ISOBIT_OK;
    note_scratch(opened->context, plan);
    return ISOBIT_OK;
}

isobit_status isobit_submit(const call *opened, const operation *which, const void *problem) {
    isobit_plan plan = {opened->checker.context, opened->context, .covers_smaller = is_measured(opened)};
    if (opened->keeps_plan) return isobit_create_plan(which, problem, &plan, opened->plan);

    _Alignas(max_align_t) char state[MAX_PLAN_STATE_BYTES];
    isobit_status status = isobit_plan_in_place(which, problem, state, &plan);
    if (status == ISOBIT_OK) status = run_or_measure(opened, &plan);
    release_state(&plan);
    return status;
}

isobit_status isobit_scratch_measure_begin(isobit_context *context) {
    TRY(isobit_check_context(context));
    context->measuring = true;
    context->measured = 0;
    return ISOBIT_OK;
}

isobit_status isobit_scratch_measure_end(isobit_context *context, size_t *bytes) {
    TRY(isobit_check_context(context));
    REQUIRE(context->measuring, "context is not measuring; expected isobit_scratch_measure_begin first");
    context->measuring = false;
    return isobit_report_size("scratch", context->measured, bytes);
}
