// The sizes that decide the order of additions, and so the bits of results. docs/numerics.md explains each. They are
// part of the specification: none is a tuning constant, and changing one changes the committed hashes.
#pragma once

enum {
    // A norm's sum along a line.
    SUM_LANES = 16,
    LEAF_STRIDE = 64,
    SUM_SPAN = 4 * LEAF_STRIDE,
    SUM_BLOCK = 4 * SUM_SPAN,

    // A larger group is sampled for a first guess at its mean.
    UNSAMPLED_GROUP = 8192,
    GUESS_SAMPLES = 16,
    MAX_MEASUREMENTS = 6, // Rescaling once and re-centring thrice is enough for any finite input.

    NORM_CHAIN_ROWS = 64, // The gradient of a layer or RMS norm's weight is summed as chains of this many rows.
    LRN_CHAIN = 32,       // A longer window is summed as chains of this many taps.
    RECURRENT_CHAIN_ROWS =
        256 // A recurrent weight's gradient is summed as chains over the whole steps that fit in this.
};
