// The few operations that whole models are lowered to.
//
// Each problem begins with its tensors, results first, so that the graph can treat them all alike. The graph's builder
// has made the checks: no result is empty, and shapes agree exactly, with strides of 0 for broadcasting. Any input may
// be read up to OVERREAD_BYTES past its end. Primitives run in the default floating-point mode.
#pragma once

#include "core/view.h"
#include "formulas/map.h"

#include <isobit/lrn.h>
#include <isobit/norm.h>
#include <isobit/recurrent.h>

enum { OVERREAD_BYTES = 64, MAX_PRIMITIVE_TENSORS = 8, MAX_PRIMITIVE_STATE_BYTES = 8192 };

// y = x, of one type, or from one floating-point type to another.
typedef struct copy_problem {
    isobit_tensor y, x;
} copy_problem;

// On f32, int32 and bytes.
typedef struct map_problem {
    isobit_tensor y, x[MAP_INPUTS];
    map_program program;
} map_problem;

// One op in 64 bits, whose result is cut to y's type. OP_IDENTITY also casts to and from f32.
typedef struct integer_map_problem {
    isobit_tensor y, x[3];
    map_op op;
} integer_map_problem;

// y[i…] = x[i…, index[i…]]. An index may count from the end.
typedef struct gather_problem {
    isobit_tensor y, x, index;
} gather_problem;

// y[i…, index[i…]] = op(that, x[i…]), in row-major order. OP_IDENTITY stands for replacing it.
typedef struct scatter_problem {
    isobit_tensor y, x, index;
    map_op op;
} scatter_problem;

// y[i…] = op over j… of x[i…, j…], where op is OP_ADD, OP_MUL, OP_MAX or OP_MIN. There is at least one term.
typedef struct reduce_problem {
    isobit_tensor y, x;
    map_op op;
} reduce_problem;

// Along the last axis.
typedef struct cumsum_problem {
    isobit_tensor y, x;
} cumsum_problem;

// The first few along the last axis, in order. Of equal values the earlier comes first, and NaNs are largest.
typedef struct top_problem {
    isobit_tensor values, indices, x;
    int largest;
} top_problem;

// y[i…, c] = bias[c] + Σ x[i…, j…, c] · weights[j, c], or without weights the maximum. The channels c are dense.
typedef struct window_problem {
    isobit_tensor y, x, weights, bias;
} window_problem;

// Packs b[batch…, n, k] and an optional bias[batch…, n] into u8 [batch…, bytes].
typedef struct matmul_pack_problem {
    isobit_tensor packed, b, bias;
    isobit_type precision;
} matmul_pack_problem;

// As in cpu/gemm/tensors.h.
typedef struct matmul_problem {
    isobit_tensor y, a, packed, residual;
    isobit_type precision;
    isobit_activation activation;
} matmul_problem;

// A 3×3 convolution of x[images…, height + 2, width + 2, inputs], with dense channels and the GEMM's epilogue. `packed`
// has a matrix for each point. A stream gives, as an int64, the number that y's first row or column has in the whole
// run.
typedef struct winograd_problem {
    isobit_tensor y, x, packed, residual, first_output[2];
    isobit_activation activation;
} winograd_problem;

// One layer's weights in ONNX's layout, with a first axis for the directions, packed into u8 [bytes]. Matrices of int8
// have scales.
typedef struct network_pack_problem {
    isobit_tensor packed, input, recurrent, bias, peephole, input_scale, recurrent_scale;
    isobit_network_options options;
} network_pack_problem;

// As isobit_network_run. The lengths are dense int64.
typedef struct network_problem {
    isobit_tensor y, final_hidden, final_cell, x, packed, hidden, cell, lengths;
    isobit_network_options options;
} network_problem;

// Layer, RMS or group norm.
typedef struct normalise_problem {
    isobit_tensor y, statistics, x, weight, bias;
    isobit_norm_kind kind;
    int axis, groups;
    float eps;
} normalise_problem;

typedef struct local_response_problem {
    isobit_tensor y, x;
    isobit_lrn_options options;
} local_response_problem;

// Each has a NAME_problem with so many results among so many tensors, and on the CPU a routine isobit_cpu_NAME_step.
// Its last member is named so that a hash of the problem can leave out the padding after it.
#define EACH_PRIMITIVE(X)              \
    X(copy, 1, 2, x)                   \
    X(map, 1, 1 + MAP_INPUTS, program) \
    X(integer_map, 1, 4, op)           \
    X(gather, 1, 3, index)             \
    X(scatter, 1, 3, op)               \
    X(reduce, 1, 2, op)                \
    X(cumsum, 1, 2, x)                 \
    X(top, 2, 3, largest)              \
    X(window, 1, 4, bias)              \
    X(matmul_pack, 1, 3, precision)    \
    X(matmul, 1, 4, activation)        \
    X(winograd, 1, 6, activation)      \
    X(network_pack, 1, 7, options)     \
    X(network, 3, 8, options)          \
    X(normalise, 2, 5, eps)            \
    X(local_response, 1, 2, options)

// The public options have padding inside them too, which must be cleared before such a problem is emitted.
static inline void clear_padding(void *options, size_t from, size_t to) {
    memset((char *)options + from, 0, to - from);
}

#define END_OF(type, member) (offsetof(type, member) + sizeof((type *)0)->member)
#define CLEAR_PADDING(options, type, after, before) \
    clear_padding(&(options), END_OF(type, after), offsetof(type, before))

typedef struct primitive {
    const char *name;
    size_t problem_bytes, unpadded_bytes;
    int results, tensors;

    // It is planned twice: to size its scratch, and again when its tensors have memory. So a plan may keep pointers.
    const struct routine *routine;
} primitive;

#define DECLARE_PRIMITIVE(name, ...) extern const primitive isobit_##name##_primitive;
EACH_PRIMITIVE(DECLARE_PRIMITIVE)

#define PROBLEM_MEMBER(name, ...) name##_problem name;
typedef union any_problem {
    EACH_PRIMITIVE(PROBLEM_MEMBER)
} any_problem;
