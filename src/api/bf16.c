#include "ops/bf16.h"
#include "core/check.h"
#include "core/context.h"

const char *isobit_bf16_function_name(isobit_bf16_function function) {
#define NAME(constant, name) [ISOBIT_BF16_##constant] = #name,
    static const char names[BF16_FUNCTIONS][8] = {EACH_BF16_FUNCTION(NAME)};
    return (unsigned)function < BF16_FUNCTIONS ? names[function] : NULL;
}

int isobit_bf16_function_operands(isobit_bf16_function function) {
    if ((unsigned)function >= BF16_FUNCTIONS) return 0;
    return function == ISOBIT_BF16_FMA ? 3 : function >= ISOBIT_BF16_ADD ? 2 : 1;
}

static isobit_status check_function(isobit_bf16_function function, int operand_count) {
    static const char *const kinds[] = {"unary", "binary", "ternary"};
    const int needed = isobit_bf16_function_operands(function);
    REQUIRE(needed, "function is %d; expected an isobit_bf16_function", (int)function);
    REQUIRE(needed == operand_count, "function is %s, which is %s; expected a %s one",
            isobit_bf16_function_name(function), kinds[needed - 1], kinds[operand_count - 1]);
    return ISOBIT_OK;
}

// The arguments are the operands, and then the result.
static isobit_status map(isobit_context *context, isobit_bf16_function function, const argument *arguments,
                         int operand_count) {
    isobit_context stand_in;
    TRY(isobit_resolve_context(&context, &stand_in));
    TRY(check_function(function, operand_count));
    TRY(isobit_check_arguments(context, arguments, operand_count + 1));
    const isobit_tensor *x = arguments[0].tensor, *result = arguments[operand_count].tensor;
    for (int index = 0; index <= operand_count; index++) {
        const isobit_type type = index == operand_count && function == ISOBIT_BF16_ISNAN ? ISOBIT_U8 : ISOBIT_BF16;
        TRY(isobit_check_type(arguments[index].name, arguments[index].tensor, type, type));
        TRY(isobit_check_shape(arguments[index].name, arguments[index].tensor, x->rank, x->shape));
    }
    if (element_count(x) == 0) return ISOBIT_OK;

    int order[ISOBIT_MAX_RANK];
    memory_order(result, order);
    bf16_problem problem = {.function = function, .operand_count = operand_count, .result = permuted(result, order)};
    for (int index = 0; index < operand_count; index++)
        problem.operands[index] = permuted(arguments[index].tensor, order);
    return isobit_execute(context, OPERATION_BF16, &problem);
}

isobit_status isobit_bf16_unary(isobit_context *context, isobit_bf16_function function, const isobit_tensor *x,
                                const isobit_tensor *result) {
    const argument arguments[] = {{"x", x, READ, 1}, {"result", result, WRITTEN, 1}};
    return map(context, function, arguments, 1);
}

isobit_status isobit_bf16_binary(isobit_context *context, isobit_bf16_function function, const isobit_tensor *x,
                                 const isobit_tensor *y, const isobit_tensor *result) {
    const argument arguments[] = {{"x", x, READ, 1}, {"y", y, READ, 1}, {"result", result, WRITTEN, 1}};
    return map(context, function, arguments, 2);
}

isobit_status isobit_bf16_ternary(isobit_context *context, isobit_bf16_function function, const isobit_tensor *x,
                                  const isobit_tensor *y, const isobit_tensor *z, const isobit_tensor *result) {
    const argument arguments[] = {
        {"x", x, READ, 1}, {"y", y, READ, 1}, {"z", z, READ, 1}, {"result", result, WRITTEN, 1}};
    return map(context, function, arguments, 3);
}
