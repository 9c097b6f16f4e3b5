// The jobs of local response normalisation.
#pragma once

#include "formulas/order.h"
#include "gpu/jobs/kernel.h"

typedef struct lrn_window {
    int64_t extent, before, after;
    float scale, beta, k;
} lrn_window;

// A thread takes a *segment* of elements along the window's axis. Kernels exist for two lengths of it, and for windows
// that reach so far each way.
enum { LRN_SHORT_SEGMENT = 2, LRN_LONG_SEGMENT = 16, LRN_SHORT_REACH = 2, LRN_LONG_REACH = 4 };

// A *position* is a place on the axes before the window's, and one on those after it.
typedef struct lrn_operand {
    GLOBAL char *data;
    int64_t outer_pitch, inner_pitch;
    int32_t pitch;
} lrn_operand;

// The form is a set of these. A short segment is never vectorised.
enum { LRN_BACKWARD = 1, LRN_REACHES_FAR = 2, LRN_SHORT = 4 };

static inline HOST_DEVICE int lrn_segment(int form) { return form & LRN_SHORT ? LRN_SHORT_SEGMENT : LRN_LONG_SEGMENT; }

typedef struct lrn_segments_job {
    lrn_window window;
    int64_t positions, inner_positions;
    uint32_t segments; // At each position.
    bool window_innermost;
    lrn_operand x, dy, result;
} lrn_segments_job;

#define LRN_SEGMENTS_POINTERS(X) X(x, x.data) X(dy, dy.data) X(result, result.data)

// What a pass computes from each element's window sum.
typedef enum lrn_step { LRN_SUM, LRN_FORWARD, LRN_RATIO, LRN_GRADIENT } lrn_step;

typedef struct lrn_pass_job {
    lrn_window window;
    lrn_step step;
    bool squared;
    int64_t elements, stride; // Neighbours in a window are `stride` apart in the count of elements.
    int64_t source_pitch;
    flat_tensor source, x, dy, scaled_dy, result;
} lrn_pass_job;

#define LRN_PASS_POINTERS(X) \
    X(source, source.data) X(x, x.data) X(dy, dy.data) X(scaled_dy, scaled_dy.data) X(result, result.data)
