// Runs a model once, on a frame of silence. Start it from the project's folder.
#include <isobit/isobit.h>
#include <stdio.h>

int main(void) {
    isobit_model *model;
    isobit_runner *runner;
    if (isobit_model_load("examples/keypad/keypad.onnx", NULL, &model) != ISOBIT_OK ||
        isobit_runner_create(NULL, model, NULL, &runner) != ISOBIT_OK)
        return puts(isobit_last_error()), 1;
    const float zeros[160] = {0};
    const isobit_tensor audio = isobit_dense(zeros, ISOBIT_F32, 3, (int64_t[]){1, 1, 160});
    const isobit_tensor state = isobit_dense(zeros, ISOBIT_F32, 3, (int64_t[]){1, 1, 32});
    if (isobit_runner_feed(runner, "audio", &audio) != ISOBIT_OK ||
        isobit_runner_feed(runner, "state", &state) != ISOBIT_OK || isobit_runner_run(runner) != ISOBIT_OK)
        return puts(isobit_last_error()), 1;
    const float *scores = isobit_runner_output(runner, "scores")->data;
    printf("The score of no key is %.2f\n", scores[0]);
    isobit_runner_destroy(runner);
    isobit_model_destroy(model);
}
