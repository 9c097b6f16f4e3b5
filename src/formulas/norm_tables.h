// The rows of the f32 tables that norms exchange with their callers.
#pragma once

#include <isobit/constants.h>

// The moments start with ISOBIT_SAVED_MEAN and ISOBIT_SAVED_REMAINDER. They hold the standard deviation because the
// variance could overflow.
enum { MOMENTS_DEVIATION = 2, MOMENTS_COUNT = 3 };

// The gradient sums: of dy, of dy·x̂, and how many elements went into them.
enum { SUMS_GRADIENT, SUMS_DY_XHAT, SUMS_COUNT };
