// Checks each binary bfloat16 function on all 2³² pairs, on every target that this processor runs. It takes minutes.
#include "command.h"
#include "reference/bf16.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_TARGETS = 8 };

static void require(isobit_status status) {
    if (status != ISOBIT_OK) quit("%s", isobit_last_error());
}

// One x against every y. Returns how many results were wrong.
static int64_t sweep_row(isobit_context **contexts, isobit_bf16_function function, isobit_bf16 x) {
    static isobit_bf16 xs[BF16_VALUES], ys[BF16_VALUES], right[BF16_VALUES], found[BF16_VALUES];
    for (int y = 0; y < BF16_VALUES; y++) {
        xs[y] = x;
        ys[y] = (isobit_bf16)y;
        right[y] = reference_bf16(function, x, ys[y], 0);
    }
    const isobit_tensor first = isobit_vector(xs, ISOBIT_BF16, BF16_VALUES),
                        second = isobit_vector(ys, ISOBIT_BF16, BF16_VALUES);
    const isobit_tensor result = isobit_vector(found, ISOBIT_BF16, BF16_VALUES);
    int64_t wrong = 0;
    for (isobit_context **context = contexts; *context; context++) {
        require(isobit_bf16_binary(*context, function, &first, &second, &result));
        if (memcmp(found, right, sizeof right) == 0) continue;
        for (int y = 0; y < BF16_VALUES; y++)
            if (found[y] != right[y] && wrong++ == 0)
                printf("%s: %s(0x%04X, 0x%04X) is 0x%04X; expected 0x%04X\n", isobit_context_name(*context),
                       isobit_bf16_function_name(function), x, y, found[y], right[y]);
    }
    return wrong;
}

int main(void) {
    isobit_context *contexts[MAX_TARGETS + 1] = {0};
    isobit_context_options options = isobit_context_defaults();
    for (int index = 0; index < MAX_TARGETS && (options.target = isobit_target_name(index)); index++) {
        require(isobit_context_create(&options, &contexts[index]));
        printf("target %s\n", options.target);
    }
    int64_t total = 0;
    for (isobit_bf16_function function = 0; isobit_bf16_function_name(function); function++) {
        if (isobit_bf16_function_operands(function) != 2) continue;
        int64_t wrong = 0;
        for (int x = 0; x < BF16_VALUES; x++) wrong += sweep_row(contexts, function, (isobit_bf16)x);
        printf("%s: %" PRId64 " wrong\n", isobit_bf16_function_name(function), wrong);
        total += wrong;
    }
    for (isobit_context **context = contexts; *context; context++) isobit_context_destroy(*context);
    return total ? EXIT_FAILURE : EXIT_SUCCESS;
}
