// This stands before each kernel's text, and is left for the driver's own preprocessor.
//
// A CPU's driver takes longer over unrolled loops, and has no registers to gain by them.
#if ON_CPU
#define UNROLL _Pragma("unroll 1")
#else
#define UNROLL _Pragma("unroll")
#endif
