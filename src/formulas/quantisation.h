// Symmetric int8 quantisation of a row whose largest magnitude is known: integer = value · scale, and
// value ≈ integer · step.
#pragma once

// A row this small counts as zero. Otherwise its scale could overflow, and products of steps could be subnormal.
#define SMALLEST_INT8_ROW 0x1p-100f

// It stays finite, so an infinity saturates. The step is then infinite, and so is every sum that the row takes part in.
FORMULA vec int8_scale(vec largest) {
    return vec_select(largest < SMALLEST_INT8_ROW, vec_splat(0.0f), 127.0f / at_most(largest, 0x1.fffffep127f));
}

FORMULA vec int8_step(vec largest) {
    return vec_select(largest < SMALLEST_INT8_ROW, vec_splat(0.0f), largest / 127.0f);
}
