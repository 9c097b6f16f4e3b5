// How far kernels are inlined and unrolled. KEPT_SMALL leaves that to the compiler, for a quick build of slow code.
#pragma once

#include "core/compiler.h"

// Kernels are written once with their options as arguments, and specialised by inlining with constants. Clang is told
// so by a flag instead: given the attribute, it expands every dead branch first, and takes fifteen times as long.
#if defined(__clang__) || defined(KEPT_SMALL)
#define INLINE static inline
#else
#define INLINE static inline ALWAYS_INLINE
#endif
#define FORMULA INLINE

#ifdef KEPT_SMALL
#define UNROLL
#else
#define UNROLL UNROLL_FULLY
#endif

// How many of f32, bf16 and f16 have loops of their own. The others share the loop for rare options.
#ifndef INLINED_TYPES
#define INLINED_TYPES 3
#endif

// Whether backward passes have loops of their own for the usual options.
#ifndef INLINED_BACKWARD
#define INLINED_BACKWARD true
#endif

#define EACH_LANE(lane) for (int lane = 0; lane < LANES; lane++)
