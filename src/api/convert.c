#include "ops/convert.h"
#include "core/check.h"
#include "core/context.h"

#include <isobit/convert.h>

isobit_status isobit_convert(isobit_context *context, const isobit_tensor *x, const isobit_tensor *y) {
    isobit_context stand_in;
    TRY(isobit_resolve_context(&context, &stand_in));
    const argument arguments[] = {{"x", x, READ, 1}, {"y", y, WRITTEN, 1}};
    TRY(isobit_check_arguments(context, arguments, COUNT_OF(arguments)));
    TRY(isobit_check_floating("x", x));
    TRY(isobit_check_floating("y", y));
    TRY(isobit_check_shape("y", y, x->rank, x->shape));
    if (element_count(x) == 0) return ISOBIT_OK;

    int order[ISOBIT_MAX_RANK];
    memory_order(y, order);
    const convert_problem problem = {permuted(x, order), permuted(y, order)};
    return isobit_execute(context, OPERATION_CONVERT, &problem);
}
