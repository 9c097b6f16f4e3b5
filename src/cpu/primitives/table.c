// The CPU's routine for each primitive of a model.
#include "cpu/primitives/nest.h"

#define DEFINE_PRIMITIVE(name, results, tensors, last) \
    extern const routine isobit_cpu_##name##_step;     \
    const primitive isobit_##name##_primitive = {      \
        #name, sizeof(name##_problem), END_OF(name##_problem, last), results, tensors, &isobit_cpu_##name##_step};

EACH_PRIMITIVE(DEFINE_PRIMITIVE)
