#include "cpu/elements.h"

#include <string.h>

static inline void copy_each(element_run to, element_run from, int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to.data + i * to.pitch, from.data + i * from.pitch, size);
}

static void copy_elements(element_run to, element_run from, int64_t count) {
    const int size = isobit_type_size(to.type);
    if (is_dense(to) && is_dense(from)) {
        memmove(to.data, from.data, (size_t)(count * size));
        return;
    }
    if (size == 8) {
        copy_each(to, from, count, 8);
    } else if (size == 4) {
        copy_each(to, from, count, 4);
    } else if (size == 2) {
        copy_each(to, from, count, 2);
    } else {
        copy_each(to, from, count, 1);
    }
}

// The kernel wants dense elements, so a strided side goes through a small buffer.
static void convert_in_pieces(const cpu_kernels *kernels, element_run to, element_run from, int64_t count) {
    float gathered[256], converted[COUNT_OF(gathered)];
    for (int64_t first = 0; first < count; first += COUNT_OF(gathered)) {
        const int64_t length = imin(count - first, COUNT_OF(gathered));
        copy_elements(dense_run(gathered, from.type), run_from(from, first), length);
        kernels->element->convert((matrix){(char *)converted, 0}, to.type, (matrix){(char *)gathered, 0}, from.type, 1,
                                  length);
        copy_elements(run_from(to, first), dense_run(converted, to.type), length);
    }
}

void isobit_move_elements(const cpu_kernels *kernels, element_run to, element_run from, int64_t count) {
    if (to.type == from.type) {
        copy_elements(to, from, count);
    } else if (is_dense(to) && is_dense(from)) {
        kernels->element->convert((matrix){to.data, 0}, to.type, (matrix){from.data, 0}, from.type, 1, count);
    } else {
        convert_in_pieces(kernels, to, from, count);
    }
}

void isobit_move_rows(const cpu_kernels *kernels, element_rows to, element_rows from, int64_t rows, int64_t columns) {
    const matrix target = {to.first.data, to.pitch}, source = {from.first.data, from.pitch};
    const bool converts = to.first.type != from.first.type;
    if (!converts && isobit_type_size(to.first.type) == 4) {
        kernels->element->copy_words(target, to.first.pitch, source, from.first.pitch, rows, columns);
    } else if (converts && is_dense(to.first) && is_dense(from.first)) {
        kernels->element->convert(target, to.first.type, source, from.first.type, rows, columns);
    } else {
        for (int64_t row = 0; row < rows; row++)
            isobit_move_elements(kernels, row_run(to, row), row_run(from, row), columns);
    }
}

void isobit_clear_rows(const cpu_kernels *kernels, element_rows to, int64_t rows, int64_t columns) {
    const int64_t together = is_dense(to.first) ? columns : 1;
    for (int64_t column = 0; column < columns; column += together)
        kernels->element->clear((matrix){run_from(to.first, column).data, to.pitch}, rows,
                                together * isobit_type_size(to.first.type));
}

void isobit_move_flat(const cpu_kernels *kernels, transfer way, char *data, isobit_type type, const flat_axis *axis,
                      range part, element_run other) {
    for (int64_t done = 0, count = 0; done < part.count; done += count) {
        count = imin(part.count - done, flat_run(axis, part.first + done));
        const element_run own = {data + flat_offset(axis, part.first + done), type, axis->pitch[0]};
        isobit_move_elements(kernels, way == GATHER ? run_from(other, done) : own,
                             way == GATHER ? own : run_from(other, done), count);
    }
}

void isobit_move_floats(const cpu_kernels *kernels, transfer way, const isobit_tensor *tensor, range part,
                        float *floats) {
    flat_axis axis;
    flatten(tensor, ALL_AXES, &axis);
    isobit_move_flat(kernels, way, origin_of(tensor), tensor->type, &axis, part, floats_at(floats));
}
