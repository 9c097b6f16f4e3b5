// No elementary function of a bf16 comes near enough to a tie for libm's last few bits to matter, as MPFR's digests
// confirm.
#include "reference/bf16.h"
#include "fixture/number.h"

#include <math.h>

double bf16_value(isobit_bf16 x) { return read_number(ISOBIT_BF16, &x); }

// MinGW's sine and cosine are wrong for large angles. These parts of 1/2π have 40 bits, so each product with a bf16 is
// exact, and so is dropping its whole turns.
static double within_a_turn(double angle) {
    static const double parts[] = {0x28BE60DB93p-40, 0x91054A7F09p-80, 0xD5F47D4D37p-120, 0x7036D8A566p-160,
                                   0x4F10E4107Fp-200};
    double turns = 0;
    for (int i = 0; i < 5; i++) turns += angle * parts[i] - rint(angle * parts[i]);
    return fabs(angle) < 1 ? angle : 2 * M_PI * turns;
}

isobit_bf16 nearest_bf16(double x) {
    isobit_bf16 bits = BF16_NAN;
    if (!isnan(x)) write_number(ISOBIT_BF16, &bits, round_to(ISOBIT_BF16, x));
    return bits;
}

// The product is exact. If the sum is not, the smaller term is far too small to do more than break a tie, and it does
// that just as well when enlarged to 2⁻³⁰ of the other.
static double fma_for_bf16(double x, double y, double z) {
    const double product = x * y;
    const double large = fabs(product) > fabs(z) ? product : z, small = fabs(product) > fabs(z) ? z : product;
    const bool negligible = small != 0 && isfinite(large) && fabs(small) < fabs(large) * 0x1p-30;
    return large + (negligible ? copysign(large * 0x1p-30, small) : small);
}

static double lesser_of(double x, double y) { return isnan(y) || x < y || (x == y && signbit(x)) ? x : y; }

static double real_result(isobit_bf16_function function, double x, double y, double z) {
    switch (function) {
    case ISOBIT_BF16_CEIL: return ceil(x);
    case ISOBIT_BF16_COS: return cos(within_a_turn(x));
    case ISOBIT_BF16_EXP: return exp(x);
    case ISOBIT_BF16_EXP10: return pow(10, x);
    case ISOBIT_BF16_EXP2: return exp2(x);
    case ISOBIT_BF16_FLOOR: return floor(x);
    case ISOBIT_BF16_LOG: return log(x);
    case ISOBIT_BF16_LOG10: return log10(x);
    case ISOBIT_BF16_LOG2: return log2(x);
    case ISOBIT_BF16_RINT: return rint(x);
    case ISOBIT_BF16_RSQRT: return 1 / sqrt(x);
    case ISOBIT_BF16_SIGMOID: return 1 / (1 + exp(-x));
    case ISOBIT_BF16_SIN: return sin(within_a_turn(x));
    case ISOBIT_BF16_SQRT: return sqrt(x);
    case ISOBIT_BF16_TANH: return tanh(x);
    case ISOBIT_BF16_TRUNC: return trunc(x);
    case ISOBIT_BF16_ADD: return x + y;
    case ISOBIT_BF16_SUB: return x - y;
    case ISOBIT_BF16_MUL: return x * y;
    case ISOBIT_BF16_DIV: return x / y;
    case ISOBIT_BF16_FMIN: return lesser_of(x, y);
    case ISOBIT_BF16_FMAX: return -lesser_of(-x, -y);
    default: return fma_for_bf16(x, y, z);
    }
}

isobit_bf16 reference_bf16(isobit_bf16_function function, isobit_bf16 x, isobit_bf16 y, isobit_bf16 z) {
    if (function == ISOBIT_BF16_FABS) return x & 0x7FFF;
    if (function == ISOBIT_BF16_ISNAN) return isnan(bf16_value(x)) != 0;
    return nearest_bf16(real_result(function, bf16_value(x), bf16_value(y), bf16_value(z)));
}
