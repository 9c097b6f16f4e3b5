// Moving elements between any strides, and between floating-point types.
#pragma once

#include "core/view.h"
#include "cpu/kernels/table.h"

// Evenly spaced elements.
typedef struct element_run {
    char *data;
    isobit_type type;
    int64_t pitch; // Bytes.
} element_run;

static inline element_run dense_run(const void *data, isobit_type type) {
    return (element_run){(char *)data, type, isobit_type_size(type)};
}

static inline element_run floats_at(const float *data) { return dense_run(data, ISOBIT_F32); }

// A tensor's elements along `axis`, from the one that lies `offset` bytes past its origin.
static inline element_run run_along(const isobit_tensor *tensor, int axis, int64_t offset) {
    const int64_t pitch = tensor->shape[axis] > 1 ? pitch_of(tensor, axis) : isobit_type_size(tensor->type);
    return (element_run){origin_of(tensor) + offset, tensor->type, pitch};
}

static inline element_run run_from(element_run run, int64_t first) {
    run.data += first * run.pitch;
    return run;
}

static inline bool is_dense(element_run run) { return run.pitch == isobit_type_size(run.type); }

// Whether kernels can take the elements as floats where they lie.
static inline bool is_aligned_f32(isobit_type type, const char *data) {
    return type == ISOBIT_F32 && (uintptr_t)data % sizeof(float) == 0;
}

// Evenly spaced runs.
typedef struct element_rows {
    element_run first;
    int64_t pitch;
} element_rows;

static inline element_run row_run(element_rows rows, int64_t row) {
    rows.first.data += row * rows.pitch;
    return rows.first;
}

static inline element_rows float_rows(const float *data, int64_t stride) {
    return (element_rows){floats_at(data), stride * (int64_t)sizeof(float)};
}

void isobit_move_rows(const cpu_kernels *kernels, element_rows to, element_rows from, int64_t rows, int64_t columns);
void isobit_clear_rows(const cpu_kernels *kernels, element_rows to, int64_t rows, int64_t columns); // Not of bytes.
void isobit_move_elements(const cpu_kernels *kernels, element_run to, element_run from, int64_t count);

typedef enum transfer { GATHER, SCATTER } transfer;

// Gathers `part` of the elements that `axis` counts from `data` into `other`, or scatters them back.
void isobit_move_flat(const cpu_kernels *kernels, transfer way, char *data, isobit_type type, const flat_axis *axis,
                      range part, element_run other);

// The same for a whole tensor's elements in row-major order, and an array of floats.
void isobit_move_floats(const cpu_kernels *kernels, transfer way, const isobit_tensor *tensor, range part,
                        float *floats);

// A tensor this large outgrows a core's share of the cache: it is fetched ahead, and results bypass the cache.
static inline bool is_streamed(const isobit_tensor *tensor) {
    return element_count(tensor) * isobit_type_size(tensor->type) >= 4 << 20;
}

static inline bool suits_streaming(matrix rows) { return ((uintptr_t)rows.data | (uintptr_t)rows.pitch) % 16 == 0; }
