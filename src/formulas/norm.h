// Normalisation, element by element.
#pragma once

#include "formulas/vec.h"

// x̂. The mean comes in two parts: subtracting its f32 part is exact for the x that are near it, and `offset`, which is
// −remainder · rstd, takes care of the rest.
FORMULA vec standardise(vec x, vec mean, vec rstd, vec offset) { return vec_fma(x - mean, rstd, offset); }

// dx from dx̂, given the group's means of dx̂ and of dx̂·x̂.
FORMULA vec standardise_gradient(vec gradient, vec standardised, vec rstd, vec mean_gradient, vec mean_dy_xhat) {
    return vec_fma(-standardised, mean_dy_xhat, gradient - mean_gradient) * rstd;
}
