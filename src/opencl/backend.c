// The OpenCL back end: its contexts, and its table of routines.
#include "gpu/routines.h"
#include "opencl/address.h"
#include "opencl/launch.h"

#include <inttypes.h>
#include <isobit/opencl.h>

// The bytes from `first` to `end` are counted from the address. `forbidden` has the flags that rule out their use.
static isobit_status check_span(const isobit_context *context, const char *name, const void *address, int64_t first,
                                int64_t end, cl_mem_flags forbidden) {
    location found;
    TRY(isobit_opencl_locate(device_of(context), name, address, &found));
    const int64_t offset = found.offset - found.bounds.first;
    REQUIRE(offset + first >= 0 && offset + end <= found.bounds.count,
            "%s spans bytes %" PRId64 " to %" PRId64 " of its buffer; expected 0 to %" PRId64 " at most", name,
            offset + first, offset + end, found.bounds.count);
    REQUIRE(!(found.flags & forbidden), "%s is in a %s buffer; expected CL_MEM_READ_WRITE", name,
            found.flags & CL_MEM_READ_ONLY ? "read-only" : "write-only");
    return ISOBIT_OK;
}

static isobit_status check_memory(const isobit_context *context, const char *name, const isobit_tensor *tensor,
                                  bool is_output) {
    int64_t first = tensor->offset, end = tensor->offset + isobit_type_size(tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t reach = (tensor->shape[axis] - 1) * pitch_of(tensor, axis);
        *(reach < 0 ? &first : &end) += reach;
    }
    return check_span(context, name, tensor->data, first, end, is_output ? CL_MEM_READ_ONLY : CL_MEM_WRITE_ONLY);
}

static isobit_status read_back(const gpu_queue *queue, void *to, const void *from, size_t bytes) {
    location found;
    TRY(isobit_opencl_locate(device_of(queue->context), "the allocator's memory", from, &found));
    return isobit_opencl_status(clEnqueueReadBuffer(queue->context->queue, found.buffer, CL_TRUE, (size_t)found.offset,
                                                    bytes, to, 0, NULL, NULL),
                                "copy to the host");
}

static isobit_status read_nothing(const gpu_queue *queue, void *to, const void *from, size_t bytes) {
    (void)queue, (void)to, (void)from, (void)bytes;
    return ISOBIT_OK;
}

static const gpu_driver preparing = {isobit_opencl_prepare, read_nothing, isobit_opencl_fits_on_chip,
                                     .plan_on_chip = isobit_opencl_plan_on_chip};
static const gpu_driver launching = {isobit_opencl_launch, read_back, isobit_opencl_fits_on_chip,
                                     .plan_on_chip = isobit_opencl_plan_on_chip};

static gpu_queue queue_of(const isobit_context *context, const gpu_driver *driver, bool rehearsing, char *scratch) {
    const opencl_device *device = device_of(context);
    return (gpu_queue){context,    driver,      device->sm_count, device->threads, device->shared_bytes,
                       rehearsing, {scratch, 0}};
}

static isobit_status rehearse(gpu_operation *perform, const isobit_context *context, const void *problem,
                              int64_t *bytes) {
    gpu_queue rehearsal = queue_of(context, &preparing, true, NULL);
    TRY(perform(&rehearsal, problem));
    *bytes = rehearsal.scratch.used;
    return ISOBIT_OK;
}

// Every kernel is built before the first is queued, so that a failure leaves the results untouched.
static isobit_status run(gpu_operation *perform, const isobit_context *context, const void *problem, char *scratch) {
    gpu_queue queue = queue_of(context, &preparing, false, scratch);
    TRY(perform(&queue, problem));
    if (queue.scratch.used)
        TRY(check_span(context, "scratch", scratch, 0, queue.scratch.used, CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY));
    queue = queue_of(context, &launching, false, scratch);
    return perform(&queue, problem);
}

static void close_context(const isobit_context *context) {
    isobit_opencl_drop_kernels(device_of(context));
    (void)clReleaseCommandQueue(context->queue);
}

static const backend opencl_backend = {"OpenCL", gpu_routines, check_memory, isobit_opencl_canonical_address,
                                       .close = close_context};

isobit_status isobit_opencl_context_create(const isobit_context_options *options, cl_command_queue queue,
                                           isobit_context **context) {
    const bool has_target = options && options->size > offsetof(isobit_context_options, target);
    const opencl_device *device;
    TRY(isobit_opencl_find_device(queue, has_target ? options->target : NULL, &device));
    const isobit_context model = {.backend = &opencl_backend,
                                  .device = device,
                                  .name = device->name,
                                  .queue = queue,
                                  .allocator = isobit_opencl_allocator(device)};
    TRY(isobit_private_context_create(ISOBIT_VERSION, &model, options, context));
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
