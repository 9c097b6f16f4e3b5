// The sums of docs/numerics.md that the norms are made of. Each gives the sum of x, and the sum of x·y.
#pragma once

#include "fixture/fixture.h"
#include "formulas/statistics.h"

// `count` pairs of factors, each `stride` floats after the last.
typedef struct terms {
    const float *x, *y;
    int64_t count, stride;
} terms;

// Block `index` of those that cutting the terms every `size` gives. The last may be shorter.
terms block_of_terms(terms all, int64_t size, int64_t index);

sum_pair order_chain(terms all);
sum_pair order_pairwise(const sum_pair *values, int64_t count);
sum_pair order_line_sum(terms line);
