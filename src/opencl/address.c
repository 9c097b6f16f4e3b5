#include "opencl/address.h"

#include <isobit/opencl.h>
#include <stdlib.h>

// An address is FIRST_ADDRESS, plus a slot of the table above OFFSET_BITS, plus the offset in the whole buffer.
#define FIRST_ADDRESS ((uintptr_t)1 << 62)
enum { OFFSET_BITS = 40, MAX_BUFFERS = 1 << 22, WIDEST_ACCESS = 16 };

typedef struct entry {
    cl_mem handle; // A buffer or a sub-buffer. NULL in a free slot.
    location start;
    void *parent_address; // NULL unless it is a sub-buffer.
    int64_t watchers;
} entry;

// Nothing calls OpenCL while it holds the lock, since the driver calls `forget` with its own.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *slots;
static size_t slot_count;

static void CL_CALLBACK forget(cl_mem buffer, void *slot) {
    (void)buffer;
    pthread_mutex_lock(&lock);
    if (--slots[(uintptr_t)slot].watchers == 0) slots[(uintptr_t)slot] = (entry){0};
    pthread_mutex_unlock(&lock);
}

// `slot_count` if there is none.
static size_t slot_of(cl_mem buffer) {
    size_t slot = 0;
    while (slot < slot_count && slots[slot].handle != buffer) slot++;
    return slot;
}

static bool grow_table(void) {
    const size_t count = slot_count ? 2 * slot_count : 64;
    entry *grown = count <= MAX_BUFFERS ? realloc(slots, count * sizeof *slots) : NULL;
    if (!grown) return false;
    memset(grown + slot_count, 0, (count - slot_count) * sizeof *slots);
    slots = grown;
    slot_count = count;
    return true;
}

// NVIDIA's driver may give a new buffer the handle of one that it has yet to call `forget` for. There is no telling
// that from the same buffer again, so every request watches it anew.
static isobit_status find_or_enter(entry described, size_t *slot) {
    pthread_mutex_lock(&lock);
    *slot = slot_of(described.handle);
    if (*slot == slot_count) *slot = slot_of(NULL);
    const bool has_slot = *slot < slot_count || grow_table();
    if (has_slot) described.watchers = slots[*slot].watchers + 1, slots[*slot] = described;
    pthread_mutex_unlock(&lock);
    if (!has_slot) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for the table of buffers");

    const cl_int error = clSetMemObjectDestructorCallback(described.handle, forget, (void *)*slot);
    if (error) forget(described.handle, (void *)*slot);
    return isobit_opencl_status(error, "watch the buffer");
}

// NOLINTBEGIN(bugprone-sizeof-expression): handles are pointers.
#define ASK(what, answer)                                                                                       \
    TRY(isobit_opencl_status(clGetMemObjectInfo(buffer, what, sizeof(answer), &(answer), NULL), "describe the " \
                                                                                                "buffer"))

static isobit_status describe(cl_mem buffer, entry *described) {
    cl_mem_object_type type;
    ASK(CL_MEM_TYPE, type);
    REQUIRE(type == CL_MEM_OBJECT_BUFFER, "buffer is an image or a pipe; expected an OpenCL buffer");
    cl_context context;
    cl_mem parent;
    size_t offset, bytes;
    cl_mem_flags flags;
    void *host_memory;
    ASK(CL_MEM_CONTEXT, context);
    ASK(CL_MEM_ASSOCIATED_MEMOBJECT, parent);
    ASK(CL_MEM_OFFSET, offset);
    ASK(CL_MEM_SIZE, bytes);
    ASK(CL_MEM_FLAGS, flags);
    ASK(CL_MEM_HOST_PTR, host_memory);
    REQUIRE(bytes >> OFFSET_BITS == 0, "buffer has %zu bytes; expected under 2^%d", bytes, OFFSET_BITS);
    REQUIRE((uintptr_t)host_memory % WIDEST_ACCESS == 0,
            "buffer uses host memory at %p; expected it aligned to %d bytes", host_memory, WIDEST_ACCESS);
    const range bounds = {(int64_t)offset, (int64_t)bytes};
    *described = (entry){.handle = buffer, .start = {context, parent ? parent : buffer, bounds.first, bounds, flags}};
    return parent ? isobit_opencl_address(parent, &described->parent_address) : ISOBIT_OK;
}
// NOLINTEND(bugprone-sizeof-expression)

isobit_status isobit_opencl_address(cl_mem buffer, void **address) {
    REQUIRE(buffer, "buffer is NULL; expected an OpenCL buffer");
    REQUIRE(address, "address is NULL; expected somewhere to put the address");
    entry described;
    size_t slot;
    TRY(describe(buffer, &described));
    TRY(find_or_enter(described, &slot));
    *address = (void *)(FIRST_ADDRESS + (slot << OFFSET_BITS) + (uintptr_t)described.start.offset);
    return ISOBIT_OK;
}

static entry look_up(const void *address) {
    const uintptr_t slot = ((uintptr_t)address - FIRST_ADDRESS) >> OFFSET_BITS;
    pthread_mutex_lock(&lock);
    const entry found = slot < slot_count ? slots[slot] : (entry){0};
    pthread_mutex_unlock(&lock);
    return found;
}

static int64_t offset_of(const void *address) { return (int64_t)((uintptr_t)address % ((uintptr_t)1 << OFFSET_BITS)); }

void *isobit_opencl_canonical_address(const void *address) {
    char *parent = look_up(address).parent_address;
    return parent ? parent + offset_of(address) : (void *)address;
}

isobit_status isobit_opencl_locate(const opencl_device *device, const char *name, const void *address,
                                   location *found) {
    *found = look_up(address).start;
    found->offset = offset_of(address);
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
    (void)clReleaseMemObject(look_up(address).handle);
}

isobit_allocator isobit_opencl_allocator(const opencl_device *device) {
    return (isobit_allocator){allocate, release, (void *)device};
}
