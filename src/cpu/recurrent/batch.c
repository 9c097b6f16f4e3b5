#include "cpu/recurrent/batch.h"
#include "formulas/quantisation.h"

// Ties go by position, so that the order, and with it every sum over the batch, is settled.
static bool goes_before(const int64_t *lengths, int64_t a, int64_t b) {
    return lengths[a] != lengths[b] ? lengths[a] > lengths[b] : a < b;
}

// Shell's sort, because qsort may allocate.
static void sort_by_length(int64_t *order, int64_t count, const int64_t *lengths) {
    for (int64_t gap = count; gap > 1;) {
        gap = imax(gap * 5 / 11, 1);
        for (int64_t next = gap; next < count; next++) {
            const int64_t moved = order[next];
            int64_t place = next;
            for (; place >= gap && goes_before(lengths, moved, order[place - gap]); place -= gap)
                order[place] = order[place - gap];
            order[place] = moved;
        }
    }
}

static void find_step_offsets(const layer_problem *problem, int64_t *offsets) {
    for (int64_t step = 0, offset = 0, running = problem->batch; step < problem->steps; step++) {
        while (problem->lengths[running - 1] <= step) running--;
        offsets[step] = offset;
        offset += running;
    }
}

void isobit_take_batch(batch *rows, int parts, int index) {
    const layer_problem *problem = rows->problem;
    const range own = parts == 1 ? (range){0, problem->batch} : split_evenly(problem->batch, parts, index);
    rows->count = own.count;
    rows->first = problem->lengths ? 0 : own.first;
    if (!problem->lengths) return;
    // Round-robin, since batches often come sorted and one part must not get all the long ones.
    for (int64_t row = 0; row < own.count; row++) rows->order[row] = row * parts + index;
    if (problem->packed_sequences) {
        find_step_offsets(problem, rows->step_offsets);
    } else {
        sort_by_length(rows->order, own.count, problem->lengths);
    }
}

int64_t isobit_count_running(const batch *rows, int64_t step) {
    int64_t low = 0, high = rows->count;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (rows->problem->lengths[rows->order[middle]] > rows->problem->first_step + step) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

step_range isobit_next_steps(const batch *rows, int64_t taken, int64_t capacity, bool reversed) {
    const int64_t left = rows->problem->steps - taken;
    step_range steps = {reversed ? left - 1 : taken, 0, reversed ? -1 : 1};
    while (steps.count < left && (capacity -= running_at(rows, step_of(steps, steps.count))) >= 0) steps.count++;
    return steps;
}

static void move_quantised(const layer_spec *spec, transfer way, element_run bytes, float *values, int64_t count) {
    const uint8_t sign = bytes.type == ISOBIT_I8 ? 0x80 : 0;
    for (int64_t i = 0; i < count; i++) {
        uint8_t *byte = (uint8_t *)run_from(bytes, i).data;
        if (way == GATHER) {
            values[i] = dequantise_u8((float)(*byte ^ sign), spec->static_scale, spec->static_shift);
        } else {
            *byte = sign ^
                    (isnan(values[i]) ? 0 : (uint8_t)quantise_to_u8(values[i], spec->static_scale, spec->static_shift));
        }
    }
}

static void move_converted(const batch *rows, transfer way, element_rows own, const int64_t *order, int64_t count,
                           int64_t columns, float_matrix scratch) {
    const bool bytes = is_quantised(own.first.type);
    const int64_t together = order || bytes ? 1 : count;
    for (int64_t row = 0; row < count; row += together) {
        const element_rows these = {row_run(own, order ? order[row] : row), own.pitch};
        float *values = matrix_at(scratch, row, 0).data;
        const element_rows floats = float_rows(values, scratch.stride);
        if (bytes) {
            move_quantised(rows->problem->spec, way, these.first, values, columns);
        } else {
            isobit_move_rows(rows->kernels, way == GATHER ? floats : these, way == GATHER ? these : floats, together,
                             columns);
        }
    }
}

// `count` of the rows that start `offset` bytes into the tensor and lie `pitch` apart: the first, or those in `order`.
static inline void move_rows(const batch *rows, transfer way, const isobit_tensor *tensor, int64_t offset,
                             int64_t pitch, const int64_t *order, int64_t count, float_matrix scratch) {
    const int64_t columns = tensor->shape[2];
    if (columns == 0 || count == 0) return;
    const bool flushes = tensor == rows->problem->x;
    if (tensor->type != ISOBIT_F32 || (tensor->strides[2] != 1 && columns > 1)) {
        move_converted(rows, way, (element_rows){run_along(tensor, 2, offset), pitch}, order, count, columns, scratch);
        if (flushes) rows->kernels->matrix->flush(scratch, count, columns);
        return;
    }
    const matrix own = {origin_of(tensor) + offset, pitch};
    if (way == GATHER) {
        rows->kernels->matrix->gather(scratch, own, order, count, columns, flushes);
    } else {
        rows->kernels->element->scatter_floats(own, order, as_bytes(scratch), count, columns);
    }
}

// The rows at one index of the tensor's first axis, where sequences lie `pitch` apart.
static void move_plane(const batch *rows, transfer way, const isobit_tensor *tensor, int64_t plane, int64_t pitch,
                       range part, float_matrix scratch) {
    if (!is_given(tensor)) {
        if (way == GATHER) clear_rows(scratch, part.count);
        return;
    }
    const int64_t start = plane * pitch_of(tensor, 0);
    if (rows->order) {
        move_rows(rows, way, tensor, start, pitch, rows->order + part.first, part.count, scratch);
    } else {
        move_rows(rows, way, tensor, start + (rows->first + part.first) * pitch, pitch, NULL, part.count, scratch);
    }
}

void isobit_move_state(const batch *rows, transfer way, const isobit_tensor *state, int plane, float_matrix scratch) {
    move_plane(rows, way, state, plane, is_given(state) ? pitch_of(state, 1) : 0, (range){0, rows->count}, scratch);
}

void isobit_move_step(const batch *rows, transfer way, const isobit_tensor *tensor, int64_t step, range part,
                      float_matrix scratch) {
    move_plane(rows, way, tensor, rows->step_offsets ? rows->step_offsets[step] : step,
               is_given(tensor) ? sequence_pitch(rows->problem, tensor) : 0, part, scratch);
}

int64_t isobit_move_steps(const batch *rows, transfer way, const isobit_tensor *tensor, step_range steps,
                          float_matrix scratch) {
    if (!rows->order && is_given(tensor)) {
        const int64_t step_pitch = pitch_of(tensor, 0),
                      pitch = rows->count == 1 ? steps.direction * step_pitch : pitch_of(tensor, 1);
        if (steps.direction * step_pitch == rows->count * pitch) {
            move_rows(rows, way, tensor, steps.first * step_pitch + rows->first * pitch_of(tensor, 1), pitch, NULL,
                      steps.count * rows->count, scratch);
            return steps.count * rows->count;
        }
    }
    int64_t moved = 0;
    for (int64_t index = 0; index < steps.count; index++) {
        const int64_t step = step_of(steps, index), running = running_at(rows, step);
        isobit_move_step(rows, way, tensor, step, (range){0, running}, matrix_at(scratch, moved, 0));
        moved += running;
    }
    return moved;
}

void isobit_clear_padding(const batch *rows, const isobit_tensor *tensor, float *zeros) {
    if (!rows->order || rows->step_offsets || !rows->count || !is_given(tensor)) return;
    memset(zeros, 0, (size_t)tensor->shape[2] * sizeof *zeros);
    for (int64_t step = 0; step < tensor->shape[0]; step++) {
        const int64_t running = running_at(rows, step);
        isobit_move_step(rows, SCATTER, tensor, step, (range){running, rows->count - running},
                         (float_matrix){zeros, 0});
    }
}
