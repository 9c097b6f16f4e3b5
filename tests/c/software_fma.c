// The fma for processors that have none, against the C library's.
#include "formulas/scalar.h"

#include "formulas/software_fma.h"
#include "tests.h"

static float draw_float(fixture *t, int exponent) {
    const float mantissa = as_vec(0x3F800000U | (draw_bits(t) & 0x807FFFFFU));
    return ldexpf(mantissa, exponent);
}

static void against_libm(fixture *t, int index) {
    (void)index;
#ifdef __MINGW32__
    end_test(t, SKIPPED, "MinGW's fmaf is not exact");
#endif
    static const float special[] = {0.0f,     -0.0f,     0x1p-149f, -0x1p-126f, 1.0f, 0x1.fffffep127f,
                                    INFINITY, -INFINITY, NAN};
    int rounded_twice = 0;
    for (int round = 0; round < 200000; round++) {
        const int exponent = draw(t, -149, 127);
        float x[3];
        x[2] = draw_float(t, exponent);
        // The product is within a hair of half of c's last place, which is where a double's rounding misleads.
        x[0] = draw_float(t, -60 * (exponent < 0));
        x[1] = (float)(ldexp(1, (int)imax(exponent, -126) - 24) / x[0]);
        if (one_in(t, 4)) x[1] = as_vec(draw_bits(t));
        for (int i = 0; i < 3; i++)
            if (one_in(t, 16)) x[i] = special[draw(t, 0, COUNT_OF(special) - 1)];
        const float found = software_fma(x[0], x[1], x[2]), expected = fmaf(x[0], x[1], x[2]);
        EXPECT(t, isnan(expected) ? isnan(found) : as_bits(found) == as_bits(expected),
               "%a * %a + %a is %a; expected %a", x[0], x[1], x[2], found, expected);
        rounded_twice += !isnan(expected) && (float)((double)x[0] * x[1] + x[2]) != expected;
    }
    EXPECT(t, rounded_twice > 100, "only %d cases were hard, so the test is weak", rounded_twice);
}

const test_case software_fma_tests[] = {{"software fma", against_libm, 1, false}, {0}};
