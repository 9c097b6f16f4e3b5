// Damages a valid call at random. It must then be refused with nothing written, or else be a valid call again.
#pragma once

#include "fixture/fixture.h"

typedef enum option_type { BOOLEAN, INTEGER, SIZE, SINGLE, DOUBLE } option_type;

typedef struct option {
    void *at;
    option_type type;
} option;

#define OPTION(member)                         \
    {                                          \
        &(member), _Generic(member, bool       \
                            : BOOLEAN, int64_t \
                            : SIZE, size_t     \
                            : SIZE, float      \
                            : SINGLE, double   \
                            : DOUBLE, default  \
                            : INTEGER)         \
    }

enum { MAX_TENSORS = 16, MAX_OPTIONS = 16, MAX_ELEMENTS = 1 << 14 };

// Each list ends at its first NULL.
typedef struct exposed_call {
    isobit_status (*make)(const void *subject);
    const void *subject;
    isobit_tensor *read[MAX_TENSORS], *written[MAX_TENSORS];
    option options[MAX_OPTIONS];
} exposed_call;

void check_damaged(fixture *t, const exposed_call *call);
