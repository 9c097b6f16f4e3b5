#include "opencl/memory.h"
#include "core/view.h"

#include <inttypes.h>

// NOLINTBEGIN(bugprone-sizeof-expression): handles are pointers.
#define QUERY(what, answer) clGetMemObjectInfo(buffer, what, sizeof(answer), &(answer), NULL)
#define ASK(what, answer) TRY(isobit_opencl_status(QUERY(what, answer), "describe a buffer"))

// The bytes from `first` to `end` must lie in the buffer. `forbidden` has the flags that rule out their use.
static isobit_status check_span(const isobit_context *context, const char *name, cl_mem buffer, int64_t first,
                                int64_t end, cl_mem_flags forbidden) {
    cl_mem_object_type type;
    cl_context owner;
    size_t bytes;
    cl_mem_flags flags;
    void *host_memory = NULL;
    REQUIRE(QUERY(CL_MEM_TYPE, type) == CL_SUCCESS && type == CL_MEM_OBJECT_BUFFER,
            "%s is in no OpenCL buffer; expected the cl_mem of a buffer or a sub-buffer", name);
    ASK(CL_MEM_CONTEXT, owner);
    ASK(CL_MEM_SIZE, bytes);
    ASK(CL_MEM_FLAGS, flags);
    if (flags & CL_MEM_USE_HOST_PTR) ASK(CL_MEM_HOST_PTR, host_memory);
    REQUIRE(owner == device_of(context)->context, "%s is in another cl_context; expected it in the queue's", name);
    REQUIRE((uintptr_t)host_memory % CHUNK_BYTES == 0, "%s uses host memory at %p; expected it aligned to %d bytes",
            name, host_memory, CHUNK_BYTES);
    REQUIRE(first >= 0 && end <= (int64_t)bytes,
            "%s spans bytes %" PRId64 " to %" PRId64 " of its buffer; expected 0 to %zu at most", name, first, end,
            bytes);
    REQUIRE(!(flags & forbidden), "%s is in a %s buffer; expected CL_MEM_READ_WRITE", name,
            flags & CL_MEM_READ_ONLY ? "read-only" : "write-only");
    return ISOBIT_OK;
}

// The buffer has passed check_span, so these queries succeed.
device_location isobit_opencl_location_of(void *data) {
    cl_mem buffer = data, parent = NULL;
    size_t offset = 0;
    (void)QUERY(CL_MEM_ASSOCIATED_MEMOBJECT, parent);
    if (parent) (void)QUERY(CL_MEM_OFFSET, offset);
    return (device_location){parent ? parent : buffer, (int64_t)offset};
}
// NOLINTEND(bugprone-sizeof-expression)

isobit_status isobit_opencl_check_memory(const isobit_context *context, const char *name, const isobit_tensor *tensor,
                                         bool is_output) {
    int64_t first = tensor->offset, end = tensor->offset + isobit_type_size(tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t reach = (tensor->shape[axis] - 1) * pitch_of(tensor, axis);
        *(reach < 0 ? &first : &end) += reach;
    }
    return check_span(context, name, tensor->data, first, end, is_output ? CL_MEM_READ_ONLY : CL_MEM_WRITE_ONLY);
}

isobit_status isobit_opencl_locate(const isobit_context *context, const char *name, void *data, int64_t scratch_bytes,
                                   device_location *found) {
    TRY(check_span(context, name, data, 0, scratch_bytes, scratch_bytes ? CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY : 0));
    *found = isobit_opencl_location_of(data);
    return ISOBIT_OK;
}

// NVIDIA's driver creates a buffer of any size, and fails only when a kernel first uses it.
static void *allocate(void *user, size_t bytes) {
    const opencl_device *device = user;
    if (bytes > device->memory_bytes) return NULL;
    return clCreateBuffer(device->context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
}

// OpenCL keeps the buffer until the work that uses it has finished.
static void release(void *user, void *buffer) {
    (void)user;
    (void)clReleaseMemObject(buffer);
}

isobit_allocator isobit_opencl_allocator(const opencl_device *device) {
    return (isobit_allocator){allocate, release, (void *)device};
}
