#include "order/sums.h"

terms block_of_terms(terms all, int64_t size, int64_t index) {
    const int64_t first = index * size;
    return (terms){all.x + first * all.stride, all.y + first * all.stride, imin(all.count - first, size), all.stride};
}

static sum_pair add_term_at(sum_pair sum, terms all, int64_t i) {
    return i < all.count ? add_term(sum, all.x[i * all.stride], all.y[i * all.stride]) : add_term(sum, 0, 0);
}

sum_pair order_chain(terms all) {
    sum_pair sum = {0, 0};
    for (int64_t i = 0; i < all.count; i++) sum = add_term_at(sum, all, i);
    return sum;
}

// Adding neighbours over and over ends by adding two halves, of which the first has a power of two of values.
static int64_t first_half(int64_t count) {
    int64_t half = 1;
    while (2 * half < count) half *= 2;
    return half;
}

sum_pair order_pairwise(const sum_pair *values, int64_t count) {
    if (count <= 1) return count ? values[0] : (sum_pair){0, 0};
    const int64_t half = first_half(count);
    return add_pairs(order_pairwise(values, half), order_pairwise(values + half, count - half));
}

static sum_pair block_sum(terms block) {
    sum_pair lanes[SUM_LANES] = {{0, 0}};
    for (int64_t span = 0; span < block.count; span += SUM_SPAN) {
        // A leaf that lies wholly past the end is +0, and no lane is ever −0, so such leaves need not be added.
        for (int64_t i = 0; i < LEAF_STRIDE && span + i < block.count; i++) {
            sum_pair leaf = {0, 0};
            for (int64_t at = i; at < SUM_SPAN; at += LEAF_STRIDE) leaf = add_term_at(leaf, block, span + at);
            lanes[i % SUM_LANES] = add_pairs(lanes[i % SUM_LANES], leaf);
        }
    }
    for (int gap = SUM_LANES / 2; gap > 0; gap /= 2)
        for (int lane = 0; lane < gap; lane++) lanes[lane] = add_pairs(lanes[lane], lanes[lane + gap]);
    return lanes[0];
}

sum_pair order_line_sum(terms line) {
    if (line.count <= SUM_BLOCK) return block_sum(line);
    const int64_t half = first_half(div_up(line.count, SUM_BLOCK)) * SUM_BLOCK;
    return add_pairs(order_line_sum(block_of_terms(line, half, 0)), order_line_sum(block_of_terms(line, half, 1)));
}
