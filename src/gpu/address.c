#include "gpu/address.h"

#include <stdlib.h>

// From the top, an address has a tag that no pointer has, a buffer's number, and a signed offset plus OFFSET_BIAS.
enum { TAG = 4, TAG_SHIFT = 60, NUMBER_SHIFT = 46 };
enum { SCRATCH, MOVING_SCRATCH, FIRST_BOUND };

#define OFFSET_BIAS ((int64_t)1 << (NUMBER_SHIFT - 1))

static char *start_of(int number) {
    return (char *)(uintptr_t)((uint64_t)TAG << TAG_SHIFT | (uint64_t)number << NUMBER_SHIFT | OFFSET_BIAS);
}

char *isobit_gpu_scratch_address(void) { return start_of(SCRATCH); }

char *isobit_gpu_moving(char *scratch_address) {
    return start_of(MOVING_SCRATCH) + (scratch_address - start_of(SCRATCH));
}

static bool append(buffer_table *table, bound_buffer added) {
    enum { GROWTH = 16 };
    if (table->count % GROWTH == 0) {
        bound_buffer *grown = realloc(table->buffers, (size_t)(table->count + GROWTH) * sizeof *grown);
        if (!grown) return false;
        table->buffers = grown;
    }
    table->buffers[table->count++] = added;
    return true;
}

// While scratch is being measured `data` may be NULL. It gets a number too, since to a planner NULL means absent.
char *isobit_gpu_bind(buffer_table *table, void *data) {
    const int placeholder = isobit_private_buffer_index(data);
    if (table->has_pointers && data && placeholder < 0) return data;
    int index = 0;
    while (index < table->count && table->buffers[index].data != data) index++;
    if (index == table->count) table->out_of_memory |= !append(table, (bound_buffer){data, placeholder, {0}});
    return start_of(FIRST_BOUND + index);
}

device_location isobit_gpu_locate(const buffer_table *table, const void *address) {
    const uint64_t bits = (uintptr_t)address;
    if (bits >> TAG_SHIFT != TAG) return (device_location){NULL, (int64_t)bits};
    const int number = (int)((bits ^ (uint64_t)TAG << TAG_SHIFT) >> NUMBER_SHIFT);
    device_location found = number < FIRST_BOUND ? table->scratch : table->buffers[number - FIRST_BOUND].at;
    found.offset += (const char *)address - start_of(number) + (number == MOVING_SCRATCH ? table->repeat_offset : 0);
    return found;
}
