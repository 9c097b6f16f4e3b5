// The OpenCL back end: its contexts, and what it supports.
#include "gpu/routines.h"
#include "opencl/launch.h"
#include "opencl/memory.h"

#include <isobit/opencl.h>

static isobit_status read_back(const isobit_context *context, void *to, device_location from, size_t bytes) {
    return isobit_opencl_status(
        clEnqueueReadBuffer(context->queue, from.buffer, CL_TRUE, (size_t)from.offset, bytes, to, 0, NULL, NULL),
        "copy to the host");
}

const gpu_driver isobit_opencl_driver = {
    .find_kernel = isobit_opencl_find_kernel,
    .plan_on_chip = isobit_opencl_plan_on_chip,
    .has_sequence_kernel = true,
    .one_block_bytes = 1 << 20,
    .locate = isobit_opencl_locate,
    .enqueue = isobit_opencl_enqueue,
    .read = read_back,
};

static void close_context(const isobit_context *context) {
    isobit_opencl_drop_kernels(device_of(context));
    (void)clReleaseCommandQueue(context->queue);
}

static const backend opencl_backend = {"OpenCL",
                                       isobit_gpu_routines,
                                       isobit_opencl_check_memory,
                                       .has_handles = true,
                                       .location_of = isobit_opencl_location_of,
                                       .close = close_context};

isobit_status isobit_opencl_context_create(const isobit_context_options *options, cl_command_queue queue,
                                           isobit_context **context) {
    const bool has_target = options && options->size > offsetof(isobit_context_options, target);
    const opencl_device *device;
    TRY(isobit_opencl_find_device(queue, has_target ? options->target : NULL, &device));
    const isobit_context prototype = {.backend = &opencl_backend,
                                      .device = device,
                                      .name = device->name,
                                      .queue = queue,
                                      .allocator = isobit_opencl_allocator(device)};
    TRY(isobit_private_context_create(ISOBIT_VERSION, &prototype, options, context));
    (void)clRetainCommandQueue(queue);
    isobit_opencl_keep_kernels(device);
    return ISOBIT_OK;
}

// The context's scratch may still be in use on the queue that it leaves.
static isobit_status order_after(cl_command_queue earlier, cl_command_queue later) {
    cl_event finished;
    TRY(isobit_opencl_status(clEnqueueMarkerWithWaitList(earlier, 0, NULL, &finished), "mark the old queue"));
    cl_int error = clFlush(earlier);
    if (!error) error = clEnqueueBarrierWithWaitList(later, 1, &finished, NULL);
    (void)clReleaseEvent(finished);
    return isobit_opencl_status(error, "make the new queue wait for the old");
}

isobit_status isobit_opencl_context_set_queue(isobit_context *context, cl_command_queue queue) {
    REQUIRE(context && context->backend == &opencl_backend,
            "context is %s; expected one from isobit_opencl_context_create", context ? "of another back end" : "NULL");
    if (queue == context->queue) return ISOBIT_OK;
    opencl_device placed;
    TRY(isobit_opencl_place_queue(queue, &placed));
    REQUIRE(placed.context == device_of(context)->context && placed.id == device_of(context)->id,
            "queue is of another device or cl_context; expected those of the context's first queue");
    TRY(order_after(context->queue, queue));
    (void)clRetainCommandQueue(queue);
    (void)clReleaseCommandQueue(context->queue);
    context->queue = queue;
    return ISOBIT_OK;
}
