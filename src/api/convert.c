#include "ops/convert.h"
#include "api/call.h"

#include <isobit/convert.h>

isobit_status isobit_convert(isobit_context *context, const isobit_tensor *x, const isobit_tensor *y) {
    call *c = RUN(context);
    convert_problem problem;
    TRY(isobit_open_call(c));
    TRY(isobit_describe_convert(&c->checker, x, y, &problem));
    return isobit_submit(c, &isobit_convert_operation, &problem);
}
