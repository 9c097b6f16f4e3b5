// The fast Fourier transform, as GEMMs. Cooley and Tukey's method splits a length into factors, and a short transform
// is a product with a small matrix. Bluestein's method turns a large prime into a convolution of a power of two.
#include "graph/build.h"

enum { LARGEST_RADIX = 16, LARGEST_PLAIN_PRIME = 127 };

typedef struct complex {
    float re, im;
} complex;

// e^(±2πi·k/n). It is a Taylor series in double, since libm's last bit may differ from one system to the next.
static complex unit_root(int64_t k, int64_t n, bool inverse) {
    const int64_t quarters = (8 * (k % n) + n) / (2 * n);
    const double x = 1.5707963267948966 * (double)(4 * (k % n) - quarters * n) / (double)n;
    double re = 1, im = 1;
    for (int term = 16; term > 0; term -= 2) {
        re = 1 - re * x * x / (term * (term - 1));
        im = 1 - im * x * x / (term * (term + 1));
    }
    complex z = {(float)re, (float)(im * x)};
    for (int64_t turn = 0; turn < quarters; turn++) z = (complex){-z.im, z.re};
    return (complex){z.re, inverse ? z.im : -z.im};
}

// [rows, columns, 2], with the root to the power of row · column.
static value root_table(graph *g, int64_t rows, int64_t columns, int64_t n, bool inverse) {
    isobit_charge_planning(g, 64 * rows * columns);
    complex *roots = NEW(&g->memory, complex, rows * columns);
    for (int64_t i = 0; i < rows * columns; i++) roots[i] = unit_root(i / columns * (i % columns), n, inverse);
    return isobit_literal(g, ISOBIT_F32, DIMS(rows, columns, 2), roots);
}

static value part_of(value z, int64_t part) { return sliced(z, z.rank - 1, part, 1); }

static value times(graph *g, value a, value b) {
    const value signed_im = mul(g, part_of(b, 1), isobit_literal(g, ISOBIT_F32, DIMS(2), (float[]){-1, 1}));
    return multiply_add(g, reversed(a, a.rank - 1), signed_im, mul(g, a, part_of(b, 0)));
}

static value plain_transform(graph *g, value x, bool inverse) {
    const int64_t n = x.shape[x.rank - 2];
    const value roots = unsqueezed(g, root_table(g, n, n, n, inverse), 1);
    const value rows[] = {mul(g, roots, isobit_literal(g, ISOBIT_F32, DIMS(2), (float[]){1, -1})), reversed(roots, 3)};
    const value y = isobit_new_value(g, ISOBIT_F32, dims_of(x));
    isobit_contract(g, isobit_reshaped(g, y, joined(g, dims_between(x, 0, x.rank - 2), DIMS(2 * n))), x,
                    isobit_reshaped(g, isobit_concat(g, rows, 2, 1), DIMS(2 * n, n, 2)), NO_VALUE, 0, ISOBIT_F32);
    return y;
}

// With w(j) = root^(j²/2), the transform is w times the convolution of x·w with w's conjugate. x is [batch, n, 2].
static value chirp_transform(graph *g, value x, bool inverse) {
    const int64_t n = x.shape[1], padded = (int64_t)2 << FLOOR_LOG2(2 * n - 1);
    isobit_charge_planning(g, 64 * padded);
    complex *chirp = NEW(&g->memory, complex, n), *filter = NEW(&g->memory, complex, padded);
    for (int64_t j = 0, square = 0; j < n; square = (square + 2 * j + 1) % (2 * n), j++) {
        chirp[j] = unit_root(square, 2 * n, inverse);
        filter[j] = filter[(padded - j) % padded] =
            (complex){chirp[j].re / (float)padded, -chirp[j].im / (float)padded};
    }
    const value w = isobit_literal(g, ISOBIT_F32, DIMS(n, 2), chirp);
    const value long_x = isobit_new_value(g, ISOBIT_F32, with_size(dims_of(x), 1, padded));
    isobit_pad_into(g, long_x, times(g, x, w), DIMS(0, 0, 0), real(g, 0));
    const value spectrum = isobit_fourier(g, isobit_literal(g, ISOBIT_F32, DIMS(padded, 2), filter), false);
    return times(g, sliced(isobit_fourier(g, times(g, isobit_fourier(g, long_x, false), spectrum), true), 1, 0, n), w);
}

// 1 if n has no small factor.
static int64_t radix_of(int64_t n) {
    for (int64_t radix = LARGEST_RADIX; radix > 1; radix--)
        if (n % radix == 0) return radix;
    for (int64_t radix = LARGEST_RADIX + 1; radix <= LARGEST_PLAIN_PRIME; radix++)
        if (n % radix == 0) return radix;
    return 1;
}

value isobit_fourier(graph *g, value x, bool inverse) {
    const dims shape = dims_of(x);
    const int64_t n = x.shape[x.rank - 2], radix = radix_of(n);
    if (is_empty(x) || n == 1) return x;
    if (radix == n || n <= 2 * (int64_t)LARGEST_RADIX) return plain_transform(g, x, inverse);
    x = isobit_reshaped(g, x, DIMS(count_of(x) / (2 * n), n, 2));
    if (radix == 1) return isobit_reshaped(g, chirp_transform(g, x, inverse), shape);

    // Index j is (j₁, j₂) and index k is (k₂, k₁), where j₁ and k₁ count to the radix.
    const value first = plain_transform(g, moved(split_axis(g, x, 1, radix), 1, 2), inverse); // [batch, j₂, k₁, 2]
    const value twiddled = times(g, first, root_table(g, n / radix, radix, n, inverse));
    return isobit_reshaped(g, moved(isobit_fourier(g, moved(twiddled, 1, 2), inverse), 1, 2), shape);
}
