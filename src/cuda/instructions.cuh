// Tensor cores, asynchronous copies, and accesses that are coherent across the GPU.
#pragma once

#include "cuda/cluster.cuh"
#include "cuda/kernels.h"

// Keeps a value in a register. ptxas would otherwise recompute it for each use, even from special registers.
INLINE uint32_t opaque_word(uint32_t x) { return __shfl_sync(~0U, x, threadIdx.x % WARP); }

// The MMA below, for signed bytes of weights and unsigned bytes of operands. It is exact.
INLINE void int8_mma(uint32_t sums[4], raw_chunk weights, uint32_t first, uint32_t second) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(weights.word[0]), "r"(weights.word[1]), "r"(weights.word[2]), "r"(weights.word[3]), "r"(first),
          "r"(second));
}

// One MMA: sums += weights · operands, for 16 units (M) by 8 sequences (N), over half a K fragment. f32 is read as
// TF32, by dropping its low bits. In int8 the sums have the bits of integers.
//
// Lane 4·r + c supplies rows r and r + 8 of the weights alternately, and column r of the operands. It receives columns
// 2·c and 2·c + 1 of the sums' row r, and then of row r + 8.
INLINE void mma(isobit_type type, float sums[4], raw_chunk weights, uint32_t first, uint32_t second) {
#define MMA(k_size, name)                                                                                     \
    asm("mma.sync.aligned.m16n8k" #k_size ".row.col.f32." #name "." #name ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                     \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                          \
        : "r"(weights.word[0]), "r"(weights.word[1]), "r"(weights.word[2]), "r"(weights.word[3]), "r"(first), \
          "r"(second))
    if (type == ISOBIT_F32) MMA(8, tf32);
    if (type == ISOBIT_BF16) MMA(16, bf16);
    if (type == ISOBIT_F16) MMA(16, f16);
#undef MMA
    if (type != ISOBIT_I8) return;
    uint32_t integers[4];
    EACH_FROM (i, 0, 4) integers[i] = as_bits(sums[i]);
    int8_mma(integers, weights, first, second);
    EACH_FROM (i, 0, 4) sums[i] = as_vec(integers[i]);
}

INLINE uint32_t round_to_tf32(uint32_t bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(as_vec(bits)));
    return bits;
}

// Rounds to the nearest finite f16s.
INLINE uint32_t saturate_two(float low, float high) {
    uint32_t both;
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}

INLINE uint32_t misalignment(const char *at) { return (uint32_t)(uintptr_t)at % CHUNK_BYTES; }

// An asynchronous copy from global to shared memory. Only a copy of a whole chunk can bypass the L1 cache.
template <int bytes> INLINE void cp_async(void *to, const void *from) {
    if constexpr (bytes == CHUNK_BYTES) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)), "l"(from), "n"(bytes)
                     : "memory");
    }
}

INLINE void cp_async_commit(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int latest> INLINE void cp_async_wait(void) {
    asm volatile("cp.async.wait_group %0;" ::"n"(latest) : "memory");
}
INLINE void cp_async_wait_all(void) { asm volatile("cp.async.wait_all;" ::: "memory"); }

// For all the block's copies.
INLINE void await_chunks(void) {
    cp_async_wait_all();
    block_barrier();
}

// A store and a load that are coherent across the GPU, and atomic for the whole chunk.
INLINE void store_relaxed_gpu(char *at, raw_chunk x) {
    asm volatile("{ .reg .b128 x; mov.b128 x, {%1, %2, %3, %4}; st.relaxed.gpu.global.b128 [%0], x; }" ::"l"(at),
                 "r"(x.word[0]), "r"(x.word[1]), "r"(x.word[2]), "r"(x.word[3])
                 : "memory");
}

INLINE raw_chunk load_relaxed_gpu(const char *at) {
    raw_chunk x;
    asm volatile("{ .reg .b128 x; ld.relaxed.gpu.global.b128 x, [%4]; mov.b128 {%0, %1, %2, %3}, x; }"
                 : "=r"(x.word[0]), "=r"(x.word[1]), "=r"(x.word[2]), "=r"(x.word[3])
                 : "l"(at)
                 : "memory");
    return x;
}

INLINE void fence_gpu(void) { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
