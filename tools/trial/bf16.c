#include "trial/bf16.h"
#include "reference/bf16.h"
#include "trial/expect.h"

bf16_trial *pose_bf16(trial *t, bf16_recipe c) {
    bf16_trial *n = take_memory(t, 1, sizeof *n);
    *n = (bf16_trial){t, c.function, .result = new_array(t, bf16_result_type(c.function), SHAPE(c.count), DENSE)};
    for (int i = 0; i < isobit_bf16_function_operands(c.function); i++) {
        array *operand = n->operands[i] = new_array(t, ISOBIT_BF16, SHAPE(c.count), DENSE);
        for (int64_t at = 0; at < c.count; at++)
            operand->values[at] = c.any_bits ? bf16_value((isobit_bf16)draw_bits(t)) : 4 - 4 * draw_signed(t);
        store(t, operand);
        n->views[i] = operand->view;
    }
    return n;
}

isobit_status run_bf16(const bf16_trial *n) {
    isobit_context *context = n->trial->context;
    const isobit_tensor *in = n->views, *out = &n->result->view;
    switch (isobit_bf16_function_operands(n->function)) {
    case 1: return isobit_bf16_unary(context, n->function, &in[0], out);
    case 2: return isobit_bf16_binary(context, n->function, &in[0], &in[1], out);
    default: return isobit_bf16_ternary(context, n->function, &in[0], &in[1], &in[2], out);
    }
}

static double right_result(const bf16_trial *n, int64_t at) {
    isobit_bf16 bits[MAX_OPERANDS] = {0};
    for (int i = 0; i < isobit_bf16_function_operands(n->function); i++)
        bits[i] = nearest_bf16(n->operands[i]->values[at % n->operands[i]->count]);
    const isobit_bf16 answer = reference_bf16(n->function, bits[0], bits[1], bits[2]);
    return n->function == ISOBIT_BF16_ISNAN ? answer : bf16_value(answer);
}

const bf16_trial *try_bf16(const bf16_trial *n) {
    trial *t = n->trial;
    double *right = take_doubles(t, n->result->count); // Taken first, since the result may replace an operand.
    for (int64_t at = 0; at < n->result->count && needs_reference(t); at++) right[at] = right_result(n, at);
    CALL(t, run_bf16(n));
    fetch(t, n->result);
    if (needs_reference(t)) expect_same_bits(t, "result", n->result->values, right, n->result->count);
    return n;
}
