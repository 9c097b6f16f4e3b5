// An exact fma of floats, for a processor that has none.
#pragma once

#include <string.h>

// The product is exact in a double. The sum is rounded to odd: if it is inexact, to whichever neighbour has its last
// bit set. That is never a tie between floats, so rounding it again gives what rounding once would.
FORMULA float software_fma(float a, float b, float c) {
    const double product = (double)a * b, addend = c;
    double sum = product + addend;
    const double addend_part = sum - product, error = (product - (sum - addend_part)) + (addend - addend_part);
    if (error < 0 || error > 0) { // It is NaN if the sum is not finite.
        unsigned long long bits;
        memcpy(&bits, &sum, sizeof bits);
        bits = (bits - ((error < 0) != (sum < 0))) | 1;
        memcpy(&sum, &bits, sizeof sum);
    }
    return (float)sum;
}
