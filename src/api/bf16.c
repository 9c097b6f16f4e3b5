#include "ops/bf16.h"
#include "api/call.h"

static isobit_status map(call *c, isobit_bf16_function function, const isobit_tensor *const *operands, int count,
                         const isobit_tensor *result) {
    bf16_problem problem;
    TRY(isobit_open_call(c));
    TRY(isobit_describe_bf16(&c->checker, function, operands, count, result, &problem));
    return isobit_submit(c, &isobit_bf16_operation, &problem);
}

isobit_status isobit_bf16_unary(isobit_context *context, isobit_bf16_function function, const isobit_tensor *x,
                                const isobit_tensor *result) {
    return map(RUN(context), function, &x, 1, result);
}

isobit_status isobit_bf16_binary(isobit_context *context, isobit_bf16_function function, const isobit_tensor *x,
                                 const isobit_tensor *y, const isobit_tensor *result) {
    return map(RUN(context), function, (const isobit_tensor *[]){x, y}, 2, result);
}

isobit_status isobit_bf16_ternary(isobit_context *context, isobit_bf16_function function, const isobit_tensor *x,
                                  const isobit_tensor *y, const isobit_tensor *z, const isobit_tensor *result) {
    return map(RUN(context), function, (const isobit_tensor *[]){x, y, z}, 3, result);
}
