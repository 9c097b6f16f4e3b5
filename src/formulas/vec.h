// Formulas are written once, over the type `vec`. In a CPU kernel that is the target's vector, whose header the build
// names. Everywhere else it is one float.
#pragma once

#ifdef TARGET_HEADER
#include TARGET_HEADER
#else
#include "formulas/scalar.h"
#endif
