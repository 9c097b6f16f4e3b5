// Recurrent networks: stacks of RNN, LSTM or GRU layers, with their weights packed for one device.
#ifndef ISOBIT_RECURRENT_H
#define ISOBIT_RECURRENT_H

#include <isobit/activation.h>
#include <isobit/context.h>
#include <isobit/plan.h>
#include <isobit/tensor.h>
#include <math.h>
#include <stdbool.h>

#define ISOBIT_MAX_LAYERS 64

typedef struct isobit_network isobit_network;

typedef enum isobit_direction {
    ISOBIT_FORWARD = 0,
    ISOBIT_REVERSE,
    ISOBIT_BOTH_JOINED, // After every layer the two outputs are put side by side,
    ISOBIT_BOTH_SUMMED, // or added.
} isobit_direction;

typedef struct isobit_network_options {
    size_t size;
    isobit_cell cell;
    isobit_direction direction;
    isobit_type precision; // How the matrices are stored: f32, bf16, f16 or int8.
    int layers;
    bool peepholes; // LSTM.
    bool tf32;      // Lets CUDA round the operands of f32 products to TF32's 11 bits. Other back ends ignore it.
    int64_t inputs, units;
    int64_t projection; // LSTM: the size that the hidden state is projected to, or 0.

    // For each side and role. Side 1 is the reverse half of a bidirectional layer, and every other layer has only side
    // 0. Any kind but SiLU and GELU.
    isobit_activation activations[2][ISOBIT_ROLES];
    float clip;      // Bounds each gate's input.
    float cell_clip; // Bounds an LSTM's cell state.

    // int8 scales activations row by row, unless this scale is set: then q = saturate(round(x·scale + shift)), in u8.
    // An int8 tensor holds q − 128. The shift must then be set too. It starts as NaN, since no one value suits every
    // model.
    float static_scale, static_shift;

    // The network keeps no weights. Each run is a single step, and reads those in isobit_run.weights where they lie.
    // That suits weights that may change between any two steps. It takes ISOBIT_RNN, ISOBIT_LSTM or ISOBIT_GRU in one
    // direction, without int8, peepholes, a projection or lengths. The weights' values are `unchecked`.
    bool unpacked;
} isobit_network_options;

static inline isobit_network_options isobit_network_defaults(isobit_cell cell, int64_t inputs, int64_t units) {
    isobit_network_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.cell = cell;
    options.precision = ISOBIT_F32;
    options.layers = 1;
    options.inputs = inputs;
    options.units = units;
    for (int side = 0; side < 2; side++)
        for (int role = 0; role < ISOBIT_ROLES; role++)
            options.activations[side][role].kind =
                role == ISOBIT_CANDIDATE || role == ISOBIT_CELL_OUTPUT ? ISOBIT_TANH : ISOBIT_SIGMOID;
    options.clip = options.cell_clip = INFINITY;
    options.static_shift = NAN;
    return options;
}

// With G gates of H units, I inputs, and a hidden state of P (which is H unless it is projected):
//
//              LSTM      GRU     input       recurrent   bias                  peephole         projection
//     PyTorch  i f g o   r z n   [G·H, I]    [G·H, P]    [G·H], twice          [3·H] i f o      [P, H]
//     ONNX     i o f g   z r n   [G·H, I]    [G·H, P]    [2·G·H]               [3·H] i o f      [P, H]
//     Keras    i f g o   z r n   [I, G·H]    [P, G·H]    [G·H] or [2, G·H]     [3·H] i f o      [H, P]
//     oneDNN   i f g o   z r n   [I, G, H]   [P, G, H]   [G, H]; GRU [4, H]    [3, H] i f o     [H, P]
typedef enum isobit_weight_layout {
    ISOBIT_LAYOUT_TORCH = 0,
    ISOBIT_LAYOUT_ONNX,
    ISOBIT_LAYOUT_KERAS,
    ISOBIT_LAYOUT_ONEDNN
} isobit_weight_layout;

// One direction of one layer, or its gradients.
typedef struct isobit_weights {
    size_t size;
    isobit_weight_layout layout;
    isobit_tensor input, recurrent;
    isobit_tensor bias;           // Optional.
    isobit_tensor recurrent_bias; // Optional, and only in PyTorch's layout.
    isobit_tensor peephole, projection;

    // For int8: stored integer = weight · scale. f32, with one element or one for each output ([G·H], or [P] for the
    // projection). Matrices of int8 need them. Matrices of floats otherwise get the best scale for each output.
    isobit_tensor input_scale, recurrent_scale, projection_scale;

    // Loading refuses a weight that would overflow in 16 bits, and a scale that is not finite and above 0. To do so on
    // a GPU it waits for the device. This skips both checks: such values then make the results infinite or NaN.
    bool unchecked;
} isobit_weights;

static inline isobit_weights isobit_weights_defaults(isobit_weight_layout layout) {
    isobit_weights weights;
    memset(&weights, 0, sizeof weights);
    weights.size = sizeof weights;
    weights.layout = layout;
    return weights;
}

// Each tensor at one index of an axis that isobit_network_load would go through, such as for one side's gradients.
ISOBIT_API isobit_weights isobit_select_weights(const isobit_weights *weights, int axis, int64_t index);

// The bytes that creating this network will ask of the context's allocator.
ISOBIT_API isobit_status isobit_network_size(isobit_context *context, const isobit_network_options *options,
                                             size_t *bytes);

// A network runs on any context with the same CPU target or GPU as this one, and may outlive it.
ISOBIT_API isobit_status isobit_network_create(isobit_context *context, const isobit_network_options *options,
                                               isobit_network **network);
ISOBIT_API void isobit_network_destroy(isobit_network *network);

// In place of a layer or a side, this loads all of them. Each tensor then has one more axis in front, for the layers
// first and then for the sides: oneDNN's have both, and ONNX's the second. A scale of rank 1 serves all.
enum { ISOBIT_EVERY = -1 };

// Packs a copy of the weights. `side` is as for the activations. It may be called again between runs, and allocates
// nothing.
ISOBIT_API isobit_status isobit_network_load(isobit_context *context, isobit_network *network, int layer, int side,
                                             const isobit_weights *weights);

// [layers · directions, batch, P] and, for an LSTM, [layers · directions, batch, H].
typedef struct isobit_state {
    isobit_tensor hidden, cell;
} isobit_state;

// Everything here is optional.
typedef struct isobit_run {
    size_t size;
    isobit_state initial;   // Zero if absent.
    isobit_state final;     // May be `initial`. With f32 state, a sequence gives the same bits whole or in pieces.
    const int64_t *lengths; // [batch], in host memory. Steps past a sequence's length are not read, and output zero.
    bool recompute_gates;   // The tape keeps only the states: less memory, and more time.
    isobit_tensor tape;     // For training: a dense u8 vector of isobit_network_tape_size bytes.

    // If this is not 0, so many sequences are packed, without padding, as in PyTorch's PackedSequence. x, y and their
    // gradients are then [rows, ·]: the first step of every sequence, then the second step of those that have one, and
    // so on. `lengths` is required, and must not increase. The tape is that of `rows` steps with a batch of 1.
    int64_t packed_sequences;

    isobit_tensor attention; // An AUGRU needs it: as x, but with one element in each row.

    const isobit_weights *const *weights; // An unpacked network needs them: one for each layer.
} isobit_run;

static inline isobit_run isobit_run_defaults(void) {
    isobit_run run;
    memset(&run, 0, sizeof run);
    run.size = sizeof run;
    return run;
}

// x is [steps, batch, inputs], and y is [steps, batch, P], or 2·P for joined directions. They and the state are f32,
// bf16 or f16; with a static scale, x, y and the hidden state may be u8 or int8. `run` and y may be NULL. Many threads
// may run one network at once, each with its own context.
ISOBIT_API isobit_status isobit_network_run(isobit_context *context, const isobit_network *network,
                                            const isobit_run *run, const isobit_tensor *x, const isobit_tensor *y);

ISOBIT_API isobit_status isobit_network_tape_size(const isobit_network *network, int64_t steps, int64_t batch,
                                                  bool recompute_gates, size_t *bytes);

// Each member is the gradient of what it is named after, and is optional.
typedef struct isobit_network_gradients {
    size_t size;
    isobit_tensor y; // Read. Zero if absent.
    isobit_state final;
    isobit_tensor x; // Overwritten.
    isobit_state initial;
    const isobit_weights *const *weights; // layers · directions of them, in the state's order. Each may be NULL.
    isobit_tensor attention;              // Overwritten.
} isobit_network_gradients;

static inline isobit_network_gradients isobit_network_gradients_defaults(void) {
    isobit_network_gradients gradients;
    memset(&gradients, 0, sizeof gradients);
    gradients.size = sizeof gradients;
    return gradients;
}

// Takes the weights, x, attention, lengths and tape of the forward run. It leaves the tape as it is, and ignores the
// run's states.
ISOBIT_API isobit_status isobit_network_backward(isobit_context *context, const isobit_network *network,
                                                 const isobit_run *run, const isobit_tensor *x,
                                                 const isobit_network_gradients *gradients);

// Plans for a run and for backward. See plan.h. The weights must have been loaded, and may be loaded again between
// runs.
ISOBIT_API isobit_status isobit_network_plan(isobit_context *context, const isobit_network *network,
                                             const isobit_run *run, const isobit_tensor *x, const isobit_tensor *y,
                                             isobit_plan **plan);
ISOBIT_API isobit_status isobit_network_backward_plan(isobit_context *context, const isobit_network *network,
                                                      const isobit_run *run, const isobit_tensor *x,
                                                      const isobit_network_gradients *gradients, isobit_plan **plan);

#endif
