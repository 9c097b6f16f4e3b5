// Device memory as a plan sees it: a buffer and an offset.
//
// Planning does not know where the scratch or an isobit_buffer will be, and an OpenCL buffer is a handle that cannot be
// added to. So a plan numbers its buffers, and an *address* packs that number and an offset into the bits of a pointer.
// Planners add to addresses and test their alignment as they would a pointer's, and a run turns each into a
// device_location. On a device that has pointers, a pointer that is already known is its own address.
#pragma once

#include "core/backend.h"

typedef struct bound_buffer {
    void *data;         // As a tensor had it.
    int placeholder;    // The index of its isobit_buffer, or −1.
    device_location at; // In the present run.
} bound_buffer;

typedef struct buffer_table {
    bool has_pointers, out_of_memory;
    int count;
    bound_buffer *buffers;

    // In the present run.
    device_location scratch;
    int64_t repeat_offset; // How far the present turn of a repeat has moved the addresses from isobit_gpu_moving.
} buffer_table;

char *isobit_gpu_scratch_address(void);

// The address of a tensor's `data`. A failure to allocate is left in the table.
char *isobit_gpu_bind(buffer_table *table, void *data);

// The same place in scratch, but further on in each turn of a repeat.
char *isobit_gpu_moving(char *scratch_address);

// NULL lies in no buffer, at offset 0.
device_location isobit_gpu_locate(const buffer_table *table, const void *address);
