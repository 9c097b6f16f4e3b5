// Two plug-ins in one process must not meet in Isobit's functions or state.
#include <stdio.h>
#include <string.h>

const char *first_plugin(const char *path), *second_plugin(const char *path);

int main(void) {
    first_plugin("first.onnx");
    second_plugin("second.onnx");
    if (strstr(first_plugin(NULL), "first.onnx") && strstr(second_plugin(NULL), "second.onnx")) return 0;
    printf("The first says \"%s\", and the second \"%s\".\n", first_plugin(NULL), second_plugin(NULL));
    return 1;
}
