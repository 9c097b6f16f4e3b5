#include "ops/convert.h"

isobit_status isobit_describe_convert(const checker *check, const isobit_tensor *x, const isobit_tensor *y,
                                      convert_problem *problem) {
    const argument arguments[] = {{"x", x, READ, 1}, {"y", y, WRITTEN, 1}};
    TRY(isobit_check_arguments(check, arguments, COUNT_OF(arguments)));
    TRY(isobit_check_floating("x", x));
    TRY(isobit_check_floating("y", y));
    TRY(isobit_check_shape("y", y, x->rank, x->shape));

    int order[ISOBIT_MAX_RANK];
    axes_in_memory_order(y, order);
    *problem = (convert_problem){permuted(x, order), permuted(y, order)};
    return ISOBIT_OK;
}

static bool is_empty(const void *problem) { return element_count(&((const convert_problem *)problem)->x) == 0; }

const operation isobit_convert_operation = {"conversions", .is_empty = is_empty};
