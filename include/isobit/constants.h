// The constants that GPU kernels share with the interface. The other headers include this one. OpenCL C reads it too,
// so it holds nothing else.
#ifndef ISOBIT_CONSTANTS_H
#define ISOBIT_CONSTANTS_H

#define ISOBIT_MAX_RANK 8

typedef enum isobit_type {
    ISOBIT_ABSENT = 0, // A zeroed tensor stands for an optional argument that is not given.
    ISOBIT_F32,
    ISOBIT_BF16,
    ISOBIT_F16,
    ISOBIT_I8,
    ISOBIT_U8,
    ISOBIT_BOOL, // One byte. This and the next two are only for models.
    ISOBIT_I32,
    ISOBIT_I64,
} isobit_type;

// The rows of isobit_norm.statistics, an f32 [3, groups] tensor. The remainder is what rounding the mean to f32 lost.
// Groups are in row-major order: of x's other axes for layer and RMS norm, and of [sample, group] for group norm.
enum { ISOBIT_SAVED_MEAN, ISOBIT_SAVED_REMAINDER, ISOBIT_SAVED_INVERSE_DEVIATION, ISOBIT_STATISTICS_ROWS };

typedef enum isobit_cell {
    ISOBIT_RNN = 0,
    ISOBIT_LSTM,
    ISOBIT_GRU,             // Linear before reset, as in PyTorch and cuDNN.
    ISOBIT_GRU_RESET_FIRST, // ONNX's default.
    // Each of those GRUs with its update gate multiplied by 1 − attention: oneDNN's lbr_augru and augru.
    ISOBIT_AUGRU,
    ISOBIT_AUGRU_RESET_FIRST,
} isobit_cell;

// The places in a recurrent cell that have an activation. An RNN has only the candidate.
enum {
    ISOBIT_INPUT_GATE = 0,
    ISOBIT_FORGET_GATE = 1,
    ISOBIT_RESET_GATE = 0,
    ISOBIT_UPDATE_GATE = 1,
    ISOBIT_CANDIDATE = 2,
    ISOBIT_OUTPUT_GATE = 3,
    ISOBIT_CELL_OUTPUT = 4,
    ISOBIT_ROLES = 5,
};

// The functions of bf16.h, for tensors.
typedef enum isobit_bf16_function {
    ISOBIT_BF16_CEIL,
    ISOBIT_BF16_COS,
    ISOBIT_BF16_EXP,
    ISOBIT_BF16_EXP10,
    ISOBIT_BF16_EXP2,
    ISOBIT_BF16_FABS,
    ISOBIT_BF16_FLOOR,
    ISOBIT_BF16_ISNAN,
    ISOBIT_BF16_LOG,
    ISOBIT_BF16_LOG10,
    ISOBIT_BF16_LOG2,
    ISOBIT_BF16_RINT,
    ISOBIT_BF16_RSQRT,
    ISOBIT_BF16_SIGMOID,
    ISOBIT_BF16_SIN,
    ISOBIT_BF16_SQRT,
    ISOBIT_BF16_TANH,
    ISOBIT_BF16_TRUNC,
    ISOBIT_BF16_ADD,
    ISOBIT_BF16_SUB,
    ISOBIT_BF16_MUL,
    ISOBIT_BF16_DIV,
    ISOBIT_BF16_FMIN,
    ISOBIT_BF16_FMAX,
    ISOBIT_BF16_FMA,
} isobit_bf16_function;

#endif
