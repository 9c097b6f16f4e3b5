// Runs a model once. Start it from the project's folder.
#include <isobit/isobit.h>
#include <stdio.h>

int main(void) {
    isobit_model *model;
    isobit_runner *runner;
    if (isobit_model_load("examples/keypad/keypad.onnx", NULL, &model) != ISOBIT_OK ||
        isobit_runner_create(NULL, model, NULL, &runner) != ISOBIT_OK)
        return puts(isobit_last_error()), 1;
    float *audio = isobit_runner_input(runner, "audio")->data;
    for (int i = 0; i < 160; i++) audio[i] = 0; // One frame of silence.
    if (isobit_runner_run(runner) != ISOBIT_OK) return puts(isobit_last_error()), 1;
    const float *scores = isobit_runner_output(runner, "scores")->data;
    printf("The score of no key is %.2f\n", scores[0]);
    isobit_runner_destroy(runner);
    isobit_model_destroy(model);
}
