// Weight matrices, as linear and recurrent layers both take them: their checks, and the memory that they are packed in.
#pragma once

#include "core/arena.h"
#include "core/check.h"
#include "core/plan.h"

// A layer's packed weights, and the device that they were packed for.
typedef struct packed_weights {
    const struct backend *backend;
    const void *device;
    const char *device_name;
    isobit_allocator allocator;
    int64_t bytes;
    void *memory;
} packed_weights;

static inline char *weights_data(const packed_weights *weights) { return aligned(weights->memory); }

// The size of a layer, once the context's routine for `pack` has packed it.
isobit_status isobit_packed_size(const isobit_context *context, const operation *pack, const void *spec,
                                 int64_t *bytes);

packed_weights isobit_unallocated_weights(const isobit_context *context, int64_t bytes);
isobit_status isobit_report_weights_size(const packed_weights *weights, size_t *bytes);
isobit_status isobit_allocate_weights(packed_weights *weights);
void isobit_release_weights(const packed_weights *weights);
isobit_status isobit_check_device(const isobit_context *context, const packed_weights *weights);

isobit_status isobit_check_precision(isobit_type precision);

isobit_status isobit_check_static_scale(isobit_type precision, float scale, float shift);

// A layer's inputs or outputs. A static scale gives 8-bit integers a meaning.
isobit_status isobit_check_values_type(const char *name, const isobit_tensor *tensor, bool has_static_scale);

// The most inputs or outputs that a matrix may have.
int64_t isobit_max_features(isobit_type precision);

// One matrix, [outputs, inputs], with the caller's int8 scales, [outputs].
typedef struct scaled_matrix {
    isobit_tensor weights, scale;
} scaled_matrix;

// Checks a matrix's type, and the scales that int8 may have or need.
isobit_status isobit_check_matrix(const char *name, const isobit_tensor *weights, const char *scale_name,
                                  const isobit_tensor *scale, int64_t outputs, isobit_type precision);

// Part of the scales, or the only one repeated.
isobit_tensor isobit_scales_of(const isobit_tensor *scale, range part);

// Weights or scales that lie in the device's memory. The back end tests their values with is_packable before it writes.
enum { MAX_VALUE_CHECKS = 9 }; // Two matrices for each of four gates, and a projection.

typedef struct value_checks {
    isobit_type precision;
    int count;
    const char *names[MAX_VALUE_CHECKS];
    const isobit_tensor *tensors[MAX_VALUE_CHECKS];
} value_checks;

// Adds these matrices' scales, or their weights, if either could be beyond what the precision holds.
void isobit_add_value_checks(value_checks *checks, const char *name, const char *scale_name,
                             const scaled_matrix *matrices, int count);

EXPORTED isobit_status isobit_private_refuse_value(const value_checks *checks, int index, double value);
