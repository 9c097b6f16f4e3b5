// Stores from one block of a cluster into another's shared memory. Each store signals an mbarrier when it arrives,
// which is cheaper than a cluster barrier: that would also wait for earlier results to reach global memory.
//
// `mbarriers` is the mbarrier, and counts the bytes that reach a block in each round. A block must wait for all that is
// sent to it, so that no store reaches a block that has exited.
#pragma once

#include "cuda/prelude.cuh"

#include "gpu/kernels/elements.h"

extern __shared__ raw_chunk shared_chunks[];

INLINE uint32_t shared_address(const void *at) { return (uint32_t)__cvta_generic_to_shared(at); }

// Before Hopper, no launch asks for a cluster.
#if __CUDA_ARCH__ >= 900
#define IN_CLUSTER(...) asm volatile(__VA_ARGS__)
#else
#define IN_CLUSTER(...) __trap()
#endif

INLINE uint32_t address_in_block(const void *at, int block) {
    uint32_t address = 0;
    IN_CLUSTER("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(at)), "r"(block));
    return address;
}

// Every thread of the cluster calls these two, in this order, before the first store. The loop keeps a branch around
// the initialisation: compute-sanitizer ignores the uniform predicate that a plain `if` becomes.
INLINE void mbarrier_init(uint64_t mbarriers[2]) {
    NO_UNROLL
    for (uint32_t i = threadIdx.x; i < 2; i += blockDim.x)
        IN_CLUSTER("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(&mbarriers[i])));
    IN_CLUSTER("fence.mbarrier_init.release.cluster;" ::: "memory");
    IN_CLUSTER("barrier.cluster.arrive.relaxed;" ::: "memory");
}

INLINE void cluster_wait(void) { IN_CLUSTER("barrier.cluster.wait;" ::: "memory"); }

INLINE void cluster_barrier(void) {
    IN_CLUSTER("barrier.cluster.arrive;" ::: "memory");
    cluster_wait();
}

// One thread of the block says how many bytes the round will bring.
INLINE void mbarrier_expect(const uint64_t *mbarriers, int bytes) {
    IN_CLUSTER("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(mbarriers)), "r"(bytes)
               : "memory");
}

INLINE void send_floats(const void *to, int block, const uint64_t *mbarriers, float first, float second) {
    IN_CLUSTER("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::"r"(
                   address_in_block(to, block)),
               "f"(first), "f"(second), "r"(address_in_block(mbarriers, block))
               : "memory");
}

INLINE void send_chunk(const void *to, int block, const uint64_t *mbarriers, raw_chunk x) {
    IN_CLUSTER("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   address_in_block(to, block)),
               "r"(x.word[0]), "r"(x.word[1]), "r"(x.word[2]), "r"(x.word[3]), "r"(address_in_block(mbarriers, block))
               : "memory");
}

// The bytes are in this block's own shared memory, so there is no cache for a wider scope to invalidate.
INLINE void mbarrier_wait(const uint64_t *mbarriers, uint32_t round) {
    for (uint32_t arrived = 0; !arrived;)
        IN_CLUSTER("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(arrived)
                   : "r"(shared_address(mbarriers)), "r"(round % 2)
                   : "memory");
}
