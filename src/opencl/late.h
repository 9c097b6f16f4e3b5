// This stands before each kernel's text, and is left for the driver's own preprocessor.
//
// A CPU's driver takes several times as long over unrolled loops, and has no registers to gain by them. PoCL 5 also
// miscompiles divergent code between the barriers of a loop, unless a call hides it.
#if ON_CPU
#define UNROLL _Pragma("unroll 1")
#define DIVERGENT static __attribute__((noinline))
#else
#define UNROLL _Pragma("unroll")
#define DIVERGENT static inline __attribute__((always_inline))
#endif
