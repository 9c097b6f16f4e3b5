// Whole ONNX models, on the CPU.
//
// A *model* is a loaded file. It never changes, and any number of threads may share it. A *runner* is a model planned
// for some input shapes. It holds the inputs, the outputs and a stream's state, and serves one thread at a time.
#ifndef ISOBIT_MODEL_H
#define ISOBIT_MODEL_H

#include <isobit/context.h>
#include <isobit/tensor.h>
#include <stdbool.h>

typedef struct isobit_model isobit_model;
typedef struct isobit_runner isobit_runner;

typedef struct isobit_model_options {
    size_t size;
    isobit_type precision; // How weight matrices are stored: f32, bf16, f16 or int8.

    // Loads a model that has something unsupported, so that it can be inspected. It still cannot be run.
    bool allow_unsupported;

    // Limits on what a file may ask for: the memory of the model or of one runner, and the multiply-adds and other
    // operations of one run. Planning may take a 256th of those operations.
    int64_t max_bytes, max_operations;
} isobit_model_options;

static inline isobit_model_options isobit_model_defaults(void) {
    isobit_model_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.precision = ISOBIT_F32;
    options.max_bytes = (int64_t)1 << 34;
    options.max_operations = (int64_t)1 << 42;
    return options;
}

// NULL options are the defaults. Files of external weights must lie beneath the model's folder.
ISOBIT_API isobit_status isobit_model_load(const char *path, const isobit_model_options *options, isobit_model **model);

// The bytes are not needed afterwards. Such a model cannot have external weights.
ISOBIT_API isobit_status isobit_model_load_bytes(const void *bytes, size_t size, const isobit_model_options *options,
                                                 isobit_model **model);

// Destroy its runners first.
ISOBIT_API void isobit_model_destroy(isobit_model *model);

// An input or output, as the file declares it.
typedef struct isobit_port {
    const char *name;
    isobit_type type;                        // Absent if it is unknown or unsupported.
    int rank;                                // −1 if it is unknown.
    int64_t shape[ISOBIT_MAX_RANK];          // −1 where the file leaves a size open.
    const char *axis_names[ISOBIT_MAX_RANK]; // The name of such a size, or NULL.
} isobit_port;

// These give NULL past the last.
ISOBIT_API const isobit_port *isobit_model_input(const isobit_model *model, int index);
ISOBIT_API const isobit_port *isobit_model_output(const isobit_model *model, int index);
ISOBIT_API const char *isobit_model_unsupported(const isobit_model *model, int index);

// A plan can depend on the value of an input only if that is so small.
enum { ISOBIT_MAX_FIXED_ELEMENTS = 64 };

// An input's type and shape. Its data may be NULL. Otherwise that is the input's first value.
typedef struct isobit_feed {
    const char *name;
    isobit_tensor tensor;
} isobit_feed;

// After each run, the output becomes the input of the next.
typedef struct isobit_carried_state {
    const char *input, *output;
} isobit_carried_state;

// For a model that was exported for whole sequences: the axis of an input that runs through time.
typedef struct isobit_time_axis {
    const char *input;
    int axis;
} isobit_time_axis;

typedef struct isobit_runner_options {
    size_t size;

    // An input may be left out if the file gives its whole shape, and so may a state. An input that decides a shape or
    // chooses a branch, such as a sample rate, is *fixed* at the value given here.
    const isobit_feed *inputs;
    int input_count;

    const isobit_carried_state *states;
    int state_count;

    // With these, each run takes the next chunk of a sequence, and gives the bits of a run on the whole. The runner
    // keeps recurrent states and the history of convolutions. A model that cannot work so is refused.
    const isobit_time_axis *time_axes;
    int time_axis_count;

    // Unless it is 0, each run serves so many streams, each with its own state and with the bits that it has alone. The
    // inputs and outputs get a first axis for them. An input that is given without that axis is common to all.
    int streams;

    // The runner's one block of memory, with any alignment. With NULL, the context's allocator provides it.
    void *memory;
    size_t memory_bytes;
} isobit_runner_options;

static inline isobit_runner_options isobit_runner_defaults(void) {
    isobit_runner_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    return options;
}

// The runner copies the context's target, threads and allocator, so the context need not outlive it. Weights are packed
// once, and shared by all of a model's runners for as long as one of them lives.
ISOBIT_API isobit_status isobit_runner_create(const isobit_context *context, const isobit_model *model,
                                              const isobit_runner_options *options, isobit_runner **runner);
ISOBIT_API void isobit_runner_destroy(isobit_runner *runner);

// The size of the block of memory that such a runner needs.
ISOBIT_API isobit_status isobit_runner_size(const isobit_context *context, const isobit_model *model,
                                            const isobit_runner_options *options, size_t *bytes);

// Dense tensors in the runner's memory, which never move. Write to the inputs, which start as zeros and keep their
// values, and read the outputs after a run. For an unknown name these give NULL, and set isobit_last_error.
ISOBIT_API const isobit_tensor *isobit_runner_input(isobit_runner *runner, const char *name);
ISOBIT_API const isobit_tensor *isobit_runner_output(const isobit_runner *runner, const char *name);

// Checks a tensor's type and shape, and copies it to an input.
ISOBIT_API isobit_status isobit_runner_feed(isobit_runner *runner, const char *name, const isobit_tensor *tensor);

// Whether the plan depends on this input's value, so that another value needs another runner.
ISOBIT_API bool isobit_runner_is_fixed(const isobit_runner *runner, const char *name);

// On one thread this makes no allocation, lock or system call. It fails only if an input has been forgotten or a fixed
// one has changed, or for an index or a length out of range, or an integer division by zero. The state is then as it
// was.
ISOBIT_API isobit_status isobit_runner_run(isobit_runner *runner);

// Starts again, with a state of zero.
ISOBIT_API void isobit_runner_reset(isobit_runner *runner);
ISOBIT_API isobit_status isobit_runner_reset_stream(isobit_runner *runner, int stream);

// Goes on from where another runner is, whose options differ at most in the length of a chunk or the number of threads.
ISOBIT_API isobit_status isobit_runner_take_state(isobit_runner *runner, const isobit_runner *other);

// How far a model with time axes looks ahead: an output starts with so many frames of zeros. −1 for an unknown name.
ISOBIT_API int64_t isobit_runner_delay(const isobit_runner *runner, const char *output);

// A run is a list of steps.
typedef struct isobit_step {
    const char *node, *op_type; // Where in the file it comes from.
    const char *primitive;      // What it does, such as "matmul" or "copy".
    int64_t operations;
} isobit_step;

// NULL past the last.
ISOBIT_API const isobit_step *isobit_runner_step(const isobit_runner *runner, int index);

// Runs once, and adds each step's time to seconds[index].
ISOBIT_API isobit_status isobit_runner_profile(isobit_runner *runner, double *seconds);

#endif
