// What the shared GPU code needs from a back end, and what a back end says that it supports.
#pragma once

#include "core/backend.h"
#include "gpu/job_types.h"

struct gpu_plan;
struct layer_problem;
struct replay;

typedef enum on_chip_mode { ON_CHIP_FORWARD, ON_CHIP_BACKWARD, ON_CHIP_BACKWARD_WITH_WEIGHTS } on_chip_mode;

// Unless a kernel finishes the weights' gradients itself, it leaves `parts` partial sums of each in job->weight_sums.
typedef struct on_chip_outcome {
    bool planned;
    int64_t parts;
} on_chip_outcome;

typedef struct gpu_driver {
    // Planning.

    // The back end's handle of a shared kernel. If the kernel must be built first, that happens here.
    isobit_status (*find_kernel)(const isobit_context *context, gpu_kernel kernel, variant v, const void **handle);

    // A single-pass norm, which keeps each group on chip. It may decline, and leave `*outcome` as it is.
    isobit_status (*plan_on_chip)(struct gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                  on_chip_outcome *outcome);

    // A GEMM on tensor cores. Its inputs have the weights' type, except that int8 takes f32 inputs. Optional.
    int gemm_workspace_bytes;
    isobit_status (*plan_vendor_gemm)(struct gpu_plan *plan, const gemm_job *job, char *workspace);

    // A recurrent layer with its weights on chip. It may decline, and leave `*planned` false. Optional.
    isobit_status (*plan_persistent)(struct gpu_plan *plan, const struct layer_problem *problem, bool backward,
                                     bool *planned);

    bool has_sequence_kernel; // RECURRENT_SEQUENCE
    int one_block_bytes;      // What one block reads from cache in the time that a time step's launches take.

    // Running.

    // Where a tensor's `data`, or scratch, lies. It must have `scratch_bytes` that can be both read and written.
    isobit_status (*locate)(const isobit_context *context, const char *name, void *data, int64_t scratch_bytes,
                            device_location *found);

    // Whether the queue is known to have only some of the SMs. Asked only if a plan has clusters or cooperative
    // launches.
    bool (*has_part_of_chip)(const isobit_context *context);

    // Queues each launch that isobit_gpu_next_launch gives. ISOBIT_UNSUPPORTED means that the queue has too little of
    // the chip for a launch whose blocks must all run at once.
    isobit_status (*enqueue)(const isobit_context *context, struct replay *launches);

    // Waits for the queue, and copies from the device. While a graph is being captured, it leaves `to` as it is.
    isobit_status (*read)(const isobit_context *context, void *to, device_location from, size_t bytes);
} gpu_driver;

// Each back end's description of a device starts with this.
typedef struct gpu_device {
    const gpu_driver *driver;
    int sm_count;
    int threads; // In a block: a power of two, from 32 to MAX_BLOCK_THREADS.
} gpu_device;
