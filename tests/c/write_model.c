// Writes a model for the tests of the command and the examples: isobit_write_model FILE TEXT
#include "command.h"
#include "fixture/onnx_writer.h"

static void write_file(fixture *t, const void *work) {
    char *const *arguments = work;
    save_model(write_model(t, "%s", arguments[2]), arguments[1]);
}

int main(int count, char **arguments) {
    if (count != 3) quit("expected a file and a model's text");
    const device cpu = device_named(NULL);
    fixture t = {&cpu, .threads = 1};
    run_fixture(&t, write_file, arguments);
    if (t.verdict != PASSED) quit("%s", t.message);
    return 0;
}
