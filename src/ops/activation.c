#include "ops/activation.h"
#include "core/integers.h"

#include <math.h>

static const struct {
    const char *name;
    unsigned uses;
} activations[] = {
    [ISOBIT_IDENTITY] = {"identity", IN_NORMS | IN_GATES},
    [ISOBIT_RELU] = {"ReLU", IN_NORMS | IN_GATES},
    [ISOBIT_LEAKY_RELU] = {"leaky ReLU", IN_NORMS | IN_GATES},
    [ISOBIT_SILU] = {"SiLU", IN_NORMS},
    [ISOBIT_GELU] = {"GELU", IN_NORMS},
    [ISOBIT_SIGMOID] = {"sigmoid", IN_GATES},
    [ISOBIT_TANH] = {"tanh", IN_GATES},
    [ISOBIT_AFFINE] = {"affine", IN_GATES},
    [ISOBIT_HARD_SIGMOID] = {"hard sigmoid", IN_GATES},
};

isobit_status isobit_check_activation(const char *name, isobit_activation activation, activation_use use) {
    REQUIRE((unsigned)activation.kind < COUNT_OF(activations), "%s has kind %d; expected an isobit_activation_kind",
            name, (int)activation.kind);
    REQUIRE(activations[activation.kind].uses & use, "%s is %s, which this operation does not take", name,
            activations[activation.kind].name);
    REQUIRE(isfinite(activation.alpha) && isfinite(activation.beta),
            "%s has alpha %g and beta %g; expected finite numbers", name, (double)activation.alpha,
            (double)activation.beta);
    REQUIRE((activation.kind != ISOBIT_AFFINE && activation.kind != ISOBIT_HARD_SIGMOID) || activation.alpha != 0 ||
                activation.beta != 0,
            "%s is %s with an alpha and a beta of 0; expected them to be set, as they have no defaults", name,
            activations[activation.kind].name);
    return ISOBIT_OK;
}
