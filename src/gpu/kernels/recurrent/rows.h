// Sequence offsets, and moves between the caller's tensors and rows of scratch. No other kernel of the general path
// sees the caller's tensors.
#pragma once

#include "formulas/activation.h"
#include "formulas/flush.h"
#include "gpu/jobs/rows.h"
#include "gpu/kernels/gemm/terms.h"

// The steps on either side of the span have no rows.
INLINE int start_of(const sequence_offsets *offsets, int step) {
    const int inside = step < 0 ? 0 : step > offsets->steps ? offsets->steps : step;
    return offsets->starts ? offsets->starts[inside] : inside * offsets->batch;
}

INLINE void store_lengths(const lengths_job *job) {
    await_earlier_work();
    if (grid_index() >= job->count) return;
    job->to_lengths[grid_index()] = job->lengths[grid_index()];
    if (job->to_places) job->to_places[grid_index()] = job->places[grid_index()];
}

INLINE int rows_before(const sequence_offsets *offsets, int step) {
    int rows = 0;
    for (int sequence = 0; sequence < offsets->batch; sequence++)
        rows += steps_within(offsets->lengths[sequence], offsets->first_step, step);
    return rows;
}

INLINE void fill_offsets(const offsets_job *job) {
    const sequence_offsets *offsets = &job->offsets;
    const int64_t index = grid_index();
    await_earlier_work();
    if (index <= offsets->steps) offsets->starts[index] = rows_before(offsets, (int)index);
}

// An int8 is 128 less than the u8.
INLINE uint32_t sign_of(isobit_type type) { return type == ISOBIT_I8 ? 0x80U : 0U; }

INLINE float read_value(const move_job *job, const GLOBAL char *at) {
    if (!is_byte(job->type)) return widen(job->type, load_anywhere(at, size_of(job->type)));
    const uint32_t integer = *(const GLOBAL uint8_t *)at ^ sign_of(job->type);
    return dequantise_u8((float)integer, job->quantiser.inverse_scale, job->quantiser.shift);
}

INLINE void write_value(const move_job *job, GLOBAL char *at, float x) {
    if (is_byte(job->type))
        *(GLOBAL uint8_t *)at = (uint8_t)((x == x ? quantised(job->quantiser, x) : 0) ^ sign_of(job->type));
    if (!is_byte(job->type)) store_anywhere(at, size_of(job->type), narrow(job->type, x));
}

INLINE float on_the_way(const move_job *job, float x) {
    if (job->flushes) return flush_subnormal(x);
    if (job->saturates) return within(x, LARGEST_F16);
    return job->activation.kind == ISOBIT_IDENTITY ? x : activate(job->activation, x);
}

typedef struct typed_row {
    GLOBAL char *data;
    isobit_type type;
} typed_row;

INLINE void move_fours(const move_job *job, typed_row from, typed_row to, bool running) {
    const int across = 1 << job->across_bits;
    for (int column = (thread_index() & (across - 1)) * QUAD; column < job->width; column += across * QUAD) {
        chunk x =
            running ? unpack(from.type, load_quad(from.data + column * size_of(from.type), from.type)) : splat(0.0f);
        EACH_OF_FOUR (i) x.value[i] = on_the_way(job, x.value[i]);
        store_quad(to.data + column * size_of(to.type), to.type, x);
    }
}

// The common case of rows that are no multiple of QUAD. A thread loads several elements before it stores any.
INLINE void move_dense(const move_job *job, typed_row from, typed_row to, bool running) {
    const int bits = job->across_bits, columns = running ? (int)job->columns : 0;
    for (int first = thread_index() & ((1 << bits) - 1); first < job->width; first += MAX_CHUNK_ELEMENTS << bits) {
        const int count = (columns - first + (1 << bits) - 1) >> bits,
                  room = ((int)job->width - first + (1 << bits) - 1) >> bits;
        uint32_t loaded[MAX_CHUNK_ELEMENTS];
        chunk x;
        if (from.type == ISOBIT_F32) {
            load_elements(from.data + first * 4, 4 << bits, count, ISOBIT_F32, loaded);
            EACH_ELEMENT (e) x.value[e] = as_vec(loaded[e]);
        } else {
            load_elements(from.data + first * 2, 2 << bits, count, ISOBIT_F16, loaded);
            EACH_ELEMENT (e)
                x.value[e] = from.type == ISOBIT_F16 ? widen(ISOBIT_F16, loaded[e]) : widen(ISOBIT_BF16, loaded[e]);
        }
        GLOBAL char *at = to.data + first * size_of(to.type);
        EACH_ELEMENT (e) {
            const float y = flush_subnormal_if(job->flushes, e < count || job->outward ? x.value[e] : -0.0f);
            if (e < room) store_element(at, to.type, y);
            at = opaque_address(at + (size_of(to.type) << bits));
        }
    }
}

INLINE void move_elements(const move_job *job, int64_t offset, GLOBAL char *row, bool running, bool added) {
    const isobit_type type = job->rows.type;
    const int across = 1 << job->across_bits;
    for (int64_t column = thread_index() & (across - 1); column < job->width; column += across) {
        const int64_t at = offset + column * job->pitch;
        GLOBAL char *own = row + column * size_of(type);
        if (job->outward) {
            const float x = running ? on_the_way(job, load_element(own, type)) : 0.0f;
            write_value(job, job->data + at, added ? x + read_value(job, job->data + at) : x);
        } else {
            const float x = column >= job->columns ? -0.0f : job->data ? read_value(job, job->data + at) : job->filler;
            store_element(own, type, on_the_way(job, added ? x + load_element(own, type) : x));
        }
    }
}

// The step that has this row of the span.
INLINE int step_of_row(const sequence_offsets *offsets, int row) {
    int low = 0, high = offsets->steps - 1;
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        if (offsets->starts[middle] <= row) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return low;
}

INLINE void move_rows(const move_job *job, bool vectorised) {
    const sequence_offsets *offsets = &job->offsets;
    const int direction = block_index() & job->both;
    const int64_t index = ((int64_t)(block_index() >> job->both) * THREADS + thread_index()) >> job->across_bits;
    await_earlier_work();
    if (index >= job->count) return;
    const int step = job->step_offsets ? step_of_row(offsets, (int)index) : (int)index / offsets->batch;
    const int sequence = (int)index - (job->step_offsets ? offsets->starts[step] : step * offsets->batch);
    const int64_t taken = offsets->first_step + step;
    const int64_t left = (offsets->lengths ? offsets->lengths[sequence] : offsets->all_steps) - 1 - taken;
    const bool running = left >= 0, added = left >= job->added.first && left - job->added.first < job->added.count;
    if (!running && !job->outward) return;

    const int64_t time = running && job->reversed[direction] ? left : taken;
    const int64_t offset = direction * job->direction_pitch +
                           (job->step_offsets ? job->step_offsets[time] : time) * job->step_pitch +
                           flat_offset(&job->sequences, job->first_sequence + sequence);
    const int place = offsets->places ? offsets->places[sequence] : sequence;
    GLOBAL char *row = row_of(&job->rows, direction, running ? start_of(offsets, step) + place : 0);
    const typed_row given = {job->data + offset, job->type}, own = {row, job->rows.type};
    const typed_row from = job->outward ? own : given, to = job->outward ? given : own;
    if (vectorised) {
        move_fours(job, from, to, running);
    } else if (job->dense) {
        move_dense(job, from, to, running);
    } else {
        move_elements(job, offset, row, running, added);
    }
}
