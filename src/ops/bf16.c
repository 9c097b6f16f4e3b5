#include "ops/bf16.h"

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

isobit_status isobit_describe_bf16(const checker *check, isobit_bf16_function function,
                                   const isobit_tensor *const *operands, int operand_count, const isobit_tensor *result,
                                   bf16_problem *problem) {
    static const char *const names[MAX_OPERANDS] = {"x", "y", "z"};
    const isobit_tensor *x = operands[0];
    argument arguments[MAX_OPERANDS + 1];
    for (int index = 0; index < operand_count; index++)
        arguments[index] = (argument){names[index], operands[index], READ, 1};
    arguments[operand_count] = (argument){"result", result, WRITTEN, 1};
    TRY(check_function(function, operand_count));
    TRY(isobit_check_arguments(check, arguments, operand_count + 1));
    for (int index = 0; index <= operand_count; index++) {
        const isobit_type type = index == operand_count && function == ISOBIT_BF16_ISNAN ? ISOBIT_U8 : ISOBIT_BF16;
        TRY(isobit_check_type(arguments[index].name, arguments[index].tensor, type, type));
        TRY(isobit_check_shape(arguments[index].name, arguments[index].tensor, x->rank, x->shape));
    }

    int order[ISOBIT_MAX_RANK];
    axes_in_memory_order(result, order);
    problem->function = function;
    problem->operand_count = operand_count;
    problem->result = permuted(result, order);
    for (int index = 0; index < operand_count; index++) problem->operands[index] = permuted(operands[index], order);
    return ISOBIT_OK;
}

static bool is_empty(const void *problem) { return element_count(&((const bf16_problem *)problem)->result) == 0; }

const operation isobit_bf16_operation = {"bfloat16 math", .is_empty = is_empty};
