#include "opencl/address.h"

#include <isobit/opencl.h>
#include <stdlib.h>

// An address is FIRST_ADDRESS, plus the buffer's slot in the table above OFFSET_BITS, plus the offset.
#define FIRST_ADDRESS ((uintptr_t)1 << 62)
enum { OFFSET_BITS = 40, MOST_BUFFERS = 1 << 22, WIDEST_ACCESS = 16 };

// A free slot has no buffer. Nothing calls OpenCL while it holds the lock, since the driver calls `forget` with its
// own.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static location *slots;
static size_t slot_count;

static void CL_CALLBACK forget(cl_mem buffer, void *slot) {
    (void)buffer;
    pthread_mutex_lock(&lock);
    if (--slots[(uintptr_t)slot].watchers == 0) slots[(uintptr_t)slot].buffer = NULL;
    pthread_mutex_unlock(&lock);
}

// `slot_count` if there is none.
static size_t slot_of(cl_mem buffer) {
    size_t slot = 0;
    while (slot < slot_count && slots[slot].buffer != buffer) slot++;
    return slot;
}

static bool grow_table(void) {
    const size_t count = slot_count ? 2 * slot_count : 64;
    location *grown = count <= MOST_BUFFERS ? realloc(slots, count * sizeof *slots) : NULL;
    if (!grown) return false;
    memset(grown + slot_count, 0, (count - slot_count) * sizeof *slots);
    slots = grown;
    slot_count = count;
    return true;
}

// NVIDIA's driver may give a new buffer the handle of one that it has yet to call `forget` for. There is no telling
// that from the same buffer again, so every request watches it anew.
static isobit_status find_or_enter(location whole, size_t *slot) {
    pthread_mutex_lock(&lock);
    *slot = slot_of(whole.buffer);
    if (*slot == slot_count) *slot = slot_of(NULL);
    const bool has_slot = *slot < slot_count || grow_table();
    if (has_slot) whole.watchers = slots[*slot].watchers + 1, slots[*slot] = whole;
    pthread_mutex_unlock(&lock);
    if (!has_slot) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for the table of buffers");

    const cl_int error = clSetMemObjectDestructorCallback(whole.buffer, forget, (void *)*slot);
    if (error) forget(whole.buffer, (void *)*slot);
    return isobit_opencl_status(error, "watch the buffer");
}

// NOLINTBEGIN(bugprone-sizeof-expression): handles are pointers.
#define ASK(what, answer)                                                                                       \
    TRY(isobit_opencl_status(clGetMemObjectInfo(buffer, what, sizeof(answer), &(answer), NULL), "describe the " \
                                                                                                "buffer"))

static isobit_status address_of_whole(cl_mem buffer, size_t offset, void **address) {
    location whole = {.buffer = buffer};
    size_t bytes, slot;
    void *host_memory;
    ASK(CL_MEM_CONTEXT, whole.context);
    ASK(CL_MEM_SIZE, bytes);
    ASK(CL_MEM_HOST_PTR, host_memory);
    REQUIRE(bytes >> OFFSET_BITS == 0, "buffer has %zu bytes; expected under 2^%d", bytes, OFFSET_BITS);
    REQUIRE((uintptr_t)host_memory % WIDEST_ACCESS == 0,
            "buffer uses host memory at %p; expected it aligned to %d bytes", host_memory, WIDEST_ACCESS);
    whole.buffer_bytes = (int64_t)bytes;
    TRY(find_or_enter(whole, &slot));
    *address = (void *)(FIRST_ADDRESS + (slot << OFFSET_BITS) + offset);
    return ISOBIT_OK;
}

// A sub-buffer is a place in its parent, so that overlaps between the two show.
isobit_status isobit_opencl_address(cl_mem buffer, void **address) {
    REQUIRE(buffer, "buffer is NULL; expected an OpenCL buffer");
    REQUIRE(address, "address is NULL; expected somewhere to put the address");
    cl_mem_object_type type;
    cl_mem parent;
    size_t offset;
    ASK(CL_MEM_TYPE, type);
    REQUIRE(type == CL_MEM_OBJECT_BUFFER, "buffer is an image or a pipe; expected an OpenCL buffer");
    ASK(CL_MEM_ASSOCIATED_MEMOBJECT, parent);
    ASK(CL_MEM_OFFSET, offset);
    return address_of_whole(parent ? parent : buffer, offset, address);
}
// NOLINTEND(bugprone-sizeof-expression)

static location look_up(const void *address) {
    const uintptr_t slot = ((uintptr_t)address - FIRST_ADDRESS) >> OFFSET_BITS;
    pthread_mutex_lock(&lock);
    location found = slot < slot_count ? slots[slot] : (location){0};
    pthread_mutex_unlock(&lock);
    found.offset = (int64_t)((uintptr_t)address % ((uintptr_t)1 << OFFSET_BITS));
    return found;
}

isobit_status isobit_opencl_locate(const opencl_device *device, const char *name, const void *address,
                                   location *found) {
    *found = look_up(address);
    REQUIRE(found->buffer, "%s is in no OpenCL buffer; expected an address from isobit_opencl_address", name);
    REQUIRE(found->context == device->context, "%s is in another cl_context; expected it in the queue's", name);
    return ISOBIT_OK;
}

static void *allocate(void *user, size_t bytes) {
    const opencl_device *device = user;
    cl_mem buffer = clCreateBuffer(device->context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
    void *address = NULL;
    if (buffer && isobit_opencl_address(buffer, &address) != ISOBIT_OK) (void)clReleaseMemObject(buffer);
    return address;
}

// OpenCL keeps the buffer until the work that uses it has finished.
static void release(void *user, void *address) {
    (void)user;
    (void)clReleaseMemObject(look_up(address).buffer);
}

isobit_allocator isobit_opencl_allocator(const opencl_device *device) {
    return (isobit_allocator){allocate, release, (void *)device};
}
