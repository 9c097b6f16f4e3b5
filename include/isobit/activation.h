// Activations. Each operation lists the kinds that it takes.
#ifndef ISOBIT_ACTIVATION_H
#define ISOBIT_ACTIVATION_H

typedef enum isobit_activation_kind {
    ISOBIT_IDENTITY = 0,
    ISOBIT_RELU,
    ISOBIT_LEAKY_RELU, // alpha·x below zero.
    ISOBIT_SILU,
    ISOBIT_GELU, // The erf form.
    ISOBIT_SIGMOID,
    ISOBIT_TANH,
    ISOBIT_AFFINE,       // alpha·x + beta.
    ISOBIT_HARD_SIGMOID, // alpha·x + beta, clamped to [0, 1].
} isobit_activation_kind;

typedef struct isobit_activation {
    isobit_activation_kind kind;
    float alpha, beta; // They have no defaults.
} isobit_activation;

#endif
