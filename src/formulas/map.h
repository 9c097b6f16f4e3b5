// What an element-wise step of a model can do to its operands a, b and c, and a program of such instructions.
#pragma once

#include <stdint.h>

// On f32. Truth is 1 or 0, and bytes are widened to f32. The last four take int32 lanes, which are left as they are.
// clang-format off
#define EACH_FLOAT_OP(X)                                                                                    \
    X(IDENTITY) X(ADD) X(SUB) X(MUL) X(DIV) X(FMA) X(MIN) X(MAX) X(POW) X(FMOD)                             \
    X(LESS) X(LESS_EQUAL) X(EQUAL) X(SELECT) X(NEG) X(ABS) X(SQRT) X(FLOOR) X(RINT)                         \
    X(EXP) X(EXPM1) X(LOG) X(LOG1P) X(SIN) X(COS) X(ATAN) X(ERF)                                            \
    X(SIGMOID) X(TANH) X(RELU) X(PRELU) X(SILU) X(GELU) X(ADD_I32) X(SUB_I32) X(MUL_I32) X(FROM_I32)
// clang-format on

#define MAP_ENUMERATOR(name) OP_##name,

typedef enum map_op {
    EACH_FLOAT_OP(MAP_ENUMERATOR)

    // Only on integers, which also have those up to OP_ABS but OP_FMA.
    OP_AND,
    OP_OR,
    OP_XOR,
    OP_SHIFT_LEFT,
    OP_SHIFT_RIGHT,
    OP_WRAP_INDEX, // a, counted from the end of b elements if it is negative. It fails if that is out of range.
} map_op;

enum { MAP_INPUTS = 7, MAP_INSTRUCTIONS = 16, MAP_REGISTERS = MAP_INPUTS + MAP_INSTRUCTIONS };

// The operands are registers. The inputs come first, and then each instruction's result. Unused operands repeat `a`.
typedef struct map_instruction {
    uint8_t op, a, b, c;
} map_instruction;

// Its result is the last instruction's.
typedef struct map_program {
    int inputs, count;
    map_instruction instructions[MAP_INSTRUCTIONS];
} map_program;
