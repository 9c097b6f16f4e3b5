// Writes a unary bfloat16 function's 65,536 results to a file, for digests.cmake.
#include "command.h"
#include "reference/bf16.h"

#include <stdio.h>

int main(int count, char **arguments) {
    if (count != 3) quit("usage: bf16_table FUNCTION FILE");
    isobit_bf16_function function = 0;
    while (isobit_bf16_function_name(function) && strcmp(isobit_bf16_function_name(function), arguments[1]) != 0)
        function++;

    static isobit_bf16 values[BF16_VALUES];
    for (int x = 0; x < BF16_VALUES; x++) values[x] = (isobit_bf16)x;
    const isobit_tensor all = isobit_vector(values, ISOBIT_BF16, BF16_VALUES);
    if (isobit_bf16_unary(NULL, function, &all, &all) != ISOBIT_OK) quit("%s", isobit_last_error());
    FILE *file = fopen(arguments[2], "wb");
    if (!file) quit("cannot write %s", arguments[2]);
    const size_t written = fwrite(values, sizeof values, 1, file);
    return fclose(file) != 0 || written != 1;
}
