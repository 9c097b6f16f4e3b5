#include "cpu/kernels/map.h"
#include "cpu/kernels/typed.h"
#include "formulas/functions.h"

INLINE vec truth(vec_mask mask) { return as_vec(bits_where(mask, as_bits(vec_splat(1.0f)))); }

static NOINLINE void reduce_large_lanes(const vec *size, reduced_angle *angle) {
    EACH_LANE (lane) {
        uint32_t quarters;
        if (!(LANE(*size, lane) > LARGEST_PLAIN_ANGLE && LANE(*size, lane) < INFINITY)) continue;
        LANE(angle->r, lane) = reduce_large_angle(LANE(*size, lane), &quarters);
        LANE(angle->quarters, lane) = quarters;
    }
}

// sin(|x| + quarters·π/2)
INLINE vec shifted_sine(vec x, uint32_t quarters) {
    const vec size = vec_abs(x);
    reduced_angle angle = reduce_angle(size);
    if (UNLIKELY(any_bit((vec_bits)(size > LARGEST_PLAIN_ANGLE), 1))) reduce_large_lanes(&size, &angle);
    angle.quarters += quarters;
    return sine_of_reduced(angle);
}

// The remainder is exact, so every libm gives the same one.
INLINE vec remainder_of(vec a, vec b) {
    EACH_LANE (lane) LANE(a, lane) = fmodf(LANE(a, lane), LANE(b, lane));
    return a;
}

INLINE vec evaluate(map_op op, vec a, vec b, vec c) {
    switch (op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return a / b;
    case OP_FMA: return vec_fma(a, b, c);
    case OP_MIN: return minimum(a, b);
    case OP_MAX: return maximum(a, b);
    case OP_POW: return pow_of(a, b);
    case OP_FMOD: return remainder_of(a, b);
    case OP_LESS: return truth(a < b);
    case OP_LESS_EQUAL: return truth(a <= b);
    case OP_EQUAL: return truth(a == b);
    case OP_SELECT: return vec_select(a != 0.0f, b, c);
    case OP_NEG: return -a;
    case OP_ABS: return vec_abs(a);
    case OP_SQRT: return vec_sqrt(a);
    case OP_FLOOR: return vec_floor(a);
    case OP_RINT: return vec_rint(a);
    case OP_EXP: return exp_of(a);
    case OP_EXPM1: return expm1_of(a);
    case OP_LOG: return log_of(a);
    case OP_LOG1P: return log1p_of(a);
    case OP_SIN: return with_sign_of(shifted_sine(a, 0), a);
    case OP_COS: return shifted_sine(a, 1);
    case OP_ATAN: return atan_of(a);
    case OP_ERF: return erf_of(a);
    case OP_SIGMOID: return sigmoid(a);
    case OP_TANH: return tanh_of(a);
    case OP_RELU: return at_least(a, 0.0f);
    case OP_PRELU: return vec_select(a < 0.0f, a * b, a);
    case OP_SILU: return silu(a);
    case OP_GELU: return gelu(a);
    case OP_ADD_I32: return as_vec(as_bits(a) + as_bits(b));
    case OP_SUB_I32: return as_vec(as_bits(a) - as_bits(b));
    case OP_MUL_I32: return as_vec(as_bits(a) * as_bits(b));
    case OP_FROM_I32: return vec_from_signed(as_bits(a));
    default: return a;
    }
}

INLINE void run_instruction(map_op op, char *y, const char *a, const char *b, const char *c, int64_t bytes) {
    int64_t at = 0;
    do vec_store(y + at, evaluate(op, vec_load(a + at), vec_load(b + at), vec_load(c + at)));
    while ((at += VEC_BYTES) < bytes);
}

static void run(const map_program *program, char *const registers[MAP_REGISTERS], int64_t count) {
    ASSERT(count > 0 && program->count > 0 && program->count <= MAP_INSTRUCTIONS);
    for (int index = 0; index < program->count; index++) {
        const map_instruction next = program->instructions[index];
        char *y = registers[MAP_INPUTS + index];
        const char *a = registers[next.a], *b = registers[next.b], *c = registers[next.c];
#define RUN_CASE(name) \
    case OP_##name: run_instruction(OP_##name, y, a, b, c, 4 * count); break;
        switch (next.op) {
            EACH_FLOAT_OP(RUN_CASE)
        default: ASSERT(false);
        }
    }
}

// Compilers vectorise these.
static void widen_bytes(float *restrict to, const uint8_t *restrict from, bool is_signed, int64_t count) {
    const int sign = is_signed ? 128 : 0;
    for (int64_t i = 0; i < count; i++) to[i] = (float)((from[i] ^ sign) - sign);
}

// The addition leaves an integer in the lowest bits. Unlike a cast, it is defined for a NaN.
static void narrow_bytes(uint8_t *restrict to, const float *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const float shifted = from[i] + 0x1.8p23f;
        uint32_t bits;
        memcpy(&bits, &shifted, sizeof bits);
        to[i] = (uint8_t)bits;
    }
}

const map_kernels FOR_TARGET(map) = {run, widen_bytes, narrow_bytes};
