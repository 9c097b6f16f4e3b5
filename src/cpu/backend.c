#include "cpu/backend.h"

// What the CPU supports: a row for each routine isobit_cpu_NAME.
#define EACH_ROUTINE(X) \
    X(stack)            \
    X(linear)           \
    X(norm)             \
    X(lrn)              \
    X(bf16)             \
    X(convert)          \
    X(stack_backward)   \
    X(norm_merge)       \
    X(pack)             \
    X(linear_pack)

#define DECLARE(name) extern const routine isobit_cpu_##name;
EACH_ROUTINE(DECLARE)

#define ROW(name) &isobit_cpu_##name,
static const routine *const routines[] = {EACH_ROUTINE(ROW) NULL};

const backend isobit_cpu_backend = {"CPU", .routines = routines, .dense_tape = true};
