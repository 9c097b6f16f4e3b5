// The argument checks that every operation shares.
#pragma once

#include "core/view.h"

#include <isobit/context.h>

// What the tensors' `data` may be.
typedef enum pointer_rule {
    POINTERS,
    POINTERS_OR_BUFFERS, // For a plan: also isobit_buffer(i).
    NO_POINTERS,         // Only the size of the scratch is wanted, so they are ignored.
} pointer_rule;

typedef struct checker {
    const isobit_context *context;
    pointer_rule pointers;
} checker;

typedef enum argument_use {
    READ = 0,
    WRITTEN = 1,
    OPTIONAL = 2,
} argument_use;

typedef struct argument {
    const char *name;
    const isobit_tensor *tensor;
    unsigned use;
    unsigned in_place; // Two arguments with a bit in common here may be the very same view.
} argument;

enum { MAX_ARGUMENTS = 17 };

// Checks that each tensor is a sound view of the context's memory, and that no output overlaps anything.
isobit_status isobit_check_arguments(const checker *check, const argument *arguments, int count);

// These return OK for an absent tensor.
isobit_status isobit_check_rank(const char *name, const isobit_tensor *tensor, int lowest, int highest);
isobit_status isobit_check_shape(const char *name, const isobit_tensor *tensor, int rank, const int64_t *shape);
isobit_status isobit_check_type(const char *name, const isobit_tensor *tensor, isobit_type one, isobit_type other);
isobit_status isobit_check_floating(const char *name, const isobit_tensor *tensor);
isobit_status isobit_check_alike(const char *name, const isobit_tensor *tensor, const isobit_tensor *like);
// It has the shape of `like`, but for a last axis of `width`.
isobit_status isobit_check_rows(const char *name, const isobit_tensor *tensor, const isobit_tensor *like,
                                int64_t width);

// x is [batch, channels, space…], or with blocked channels as isobit_blocked makes it. Finds a block's size, or 1.
enum { MAX_CHANNEL_BLOCK = 16 };
isobit_status isobit_check_channels(const isobit_tensor *x, int least_rank, int64_t blocked_channels, int *block);

#define CHECK_SHAPE(name, tensor, ...) \
    isobit_check_shape(name, tensor, COUNT_OF(((int64_t[]){__VA_ARGS__})), (const int64_t[]){__VA_ARGS__})

typedef struct shape_text {
    char text[ISOBIT_MAX_RANK * 22 + 3];
} shape_text;

// Such as "[2, 3]".
shape_text isobit_shape_text(int rank, const int64_t *shape);

isobit_status isobit_check_count(const char *name, int64_t count, int64_t least, int64_t most);

// Copies the caller's options, which begin with their size, over `options`, which holds the defaults. A program built
// against an older and shorter struct so gets the defaults for the members that it does not know. A member that
// is added to a released struct must therefore start at or beyond its old size, and never in its tail padding.
isobit_status isobit_read_options(const char *name, const void *given, void *options);
