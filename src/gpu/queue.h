// The GPU operations, and what they need from the back end under them.
#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "gpu/jobs.h"

typedef struct gpu_queue gpu_queue;

struct layer_problem;
struct gemm_job;

typedef enum on_chip_mode { ON_CHIP_FORWARD, ON_CHIP_BACKWARD, ON_CHIP_BACKWARD_WITH_WEIGHTS } on_chip_mode;

typedef struct gpu_driver {
    isobit_status (*launch)(const gpu_queue *queue, gpu_kernel kernel, variant v, int64_t blocks, const void *job);

    // Waits for the queue, and copies from the device. Where work is only being recorded, it leaves `to` as it is.
    isobit_status (*read)(const gpu_queue *queue, void *to, const void *from, size_t bytes);

    // Optional kernels that keep each group on chip, and so read it once. They take groups that lie along runs. Unless
    // they finish the weights' gradients themselves, they leave `*parts` partial sums of each in job->weight_sums.
    bool (*fits_on_chip)(const gpu_queue *queue, const norm_job *job, on_chip_mode mode);
    isobit_status (*plan_on_chip)(gpu_queue *queue, norm_job *job, variant v, on_chip_mode mode, int64_t *parts);

    // A vendor's matrix product, if there is one. The operands are of one type, but int8 takes f32 inputs.
    isobit_status (*gemm)(const gpu_queue *queue, const struct gemm_job *job, char *workspace);
    int workspace_bytes;

    // Optional: a pass over a recurrent layer with its weights on chip. It declines with ISOBIT_UNSUPPORTED,
    // having written nothing that the general path does not overwrite.
    isobit_status (*reside)(gpu_queue *queue, const struct layer_problem *problem, bool backward);
} gpu_driver;

// Each operation runs twice. A rehearsal launches nothing: it sizes the scratch, and finds any reason to refuse.
struct gpu_queue {
    const isobit_context *context;
    const gpu_driver *driver;
    int sm_count;
    int threads;      // In a block: a power of two, from 32 to MAX_BLOCK_THREADS.
    int shared_bytes; // For a block: at least 128 for each thread, and at most MAX_SHARED_BYTES.
    bool rehearsing;
    arena scratch;
};

typedef isobit_status gpu_operation(gpu_queue *queue, const void *problem);

gpu_operation isobit_gpu_norm, isobit_gpu_norm_merge, isobit_gpu_lrn, isobit_gpu_convert, isobit_gpu_bf16;
gpu_operation isobit_gpu_pack, isobit_gpu_stack;

isobit_status isobit_gpu_copy(gpu_queue *queue, const isobit_tensor *from, const isobit_tensor *to);

// Kernels count blocks, and the terms of one total, in 32 bits.
static inline isobit_status check_count(int64_t count) {
    if (count <= INT32_MAX) return ISOBIT_OK;
    return FAIL(ISOBIT_UNSUPPORTED, "the call makes over 2^31 pieces of work; expected fewer on a GPU");
}

static inline isobit_status launch(const gpu_queue *queue, gpu_kernel kernel, variant v, int64_t blocks,
                                   const void *job) {
    TRY(check_count(blocks));
    return queue->rehearsing || blocks == 0 ? ISOBIT_OK : queue->driver->launch(queue, kernel, v, blocks, job);
}

static inline bool is_packed_offset(uint64_t bytes) { return bytes % CHUNK_BYTES == 0; }

// Whether each element lies at a multiple of its size. Only the kernels for flat tensors can do without.
static inline bool is_aligned(const isobit_tensor *tensor) {
    return !tensor || (uintptr_t)origin_of(tensor) % (unsigned)isobit_type_size(tensor->type) == 0;
}

static inline int power_of_two_from(int64_t wanted, int most) {
    int power = 1;
    while (power < wanted && power < most) power *= 2;
    return power;
}

// Whether one pitch steps through all of the axes.
static inline bool is_even(const isobit_tensor *tensor, axis_set axes) {
    flat_axis flat;
    if (tensor) flatten(tensor, axes, &flat);
    return !tensor || flat.levels == 1;
}

static inline int64_t pitch_along(const isobit_tensor *tensor, axis_set axes) {
    flat_axis flat;
    flatten(tensor, axes, &flat);
    return flat.extent[0] > 1 ? flat.pitch[0] : 0;
}

static inline flat_tensor flat_tensor_of(const isobit_tensor *tensor, axis_set axes) {
    flat_tensor flat = {0};
    if (!tensor) return flat;
    flat.data = origin_of(tensor);
    flat.type = tensor->type;
    flatten(tensor, axes, &flat.axis);
    return flat;
}

// A matrix, or a vector as one column.
static inline table table_of(const isobit_tensor *tensor) {
    if (!is_given(tensor)) return (table){0};
    return (table){origin_of(tensor), pitch_of(tensor, 0), tensor->rank > 1 ? pitch_of(tensor, 1) : 0, tensor->type};
}
