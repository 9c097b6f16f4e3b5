#include "command.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *name, *help;
    int (*run)(int count, char **arguments);
} commands[] = {
    {"info", "list the CPU targets and GPUs", info_command},
    {"check", "compare every operation with a float64 reference", check_command},
    {"bench", "time an ONNX model, or the operations against the machine's limits", bench_command},
    {"inspect", "show an ONNX model's inputs, outputs and memory, and what is unsupported", inspect_command},
};

int main(int count, char **arguments) {
    const char *asked = count > 1 ? arguments[1] : "--help";
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(asked, commands[i].name) == 0) return commands[i].run(count - 1, arguments + 1);
    if (strcmp(asked, "--help") != 0 && strcmp(asked, "-h") != 0)
        quit("the command is \"%s\"; expected info, check, bench or inspect", asked);

    printf("Isobit %s\n\nusage: isobit COMMAND [OPTION]... [MODEL | FILTER...]\n\n", isobit_version());
    for (int i = 0; i < COUNT_OF(commands); i++) printf("  %-8s %s\n", commands[i].name, commands[i].help);
    printf("\nEach command has a --help of its own.\n");
    return 0;
}
