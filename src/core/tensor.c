#include "core/view.h"

const char *isobit_type_name(isobit_type type) {
    static const char *const names[] = {"absent", "f32", "bf16", "f16", "int8", "uint8", "bool", "int32", "int64"};
    return (unsigned)type < COUNT_OF(names) ? names[type] : "an unknown type";
}

static bool is_rank(int rank) { return rank >= 0 && rank <= ISOBIT_MAX_RANK; }
static bool is_size(int64_t size) { return size >= 0 && size < MAX_SIZE; }

isobit_tensor isobit_dense(const void *data, isobit_type type, int rank, const int64_t *shape) {
    isobit_tensor tensor = {.data = (void *)data, .type = type, .rank = shape || rank == 0 ? rank : INVALID_RANK};
    if (!is_rank(tensor.rank)) return tensor;
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = stride;
        stride = mul_sat(stride, imax(shape[axis], 1));
    }
    return tensor;
}

isobit_tensor isobit_vector(const void *data, isobit_type type, int64_t length) {
    return isobit_dense(data, type, 1, &length);
}

isobit_tensor isobit_matrix(const void *data, isobit_type type, int64_t rows, int64_t columns) {
    return isobit_dense(data, type, 2, (const int64_t[]){rows, columns});
}

static isobit_tensor invalid(isobit_tensor tensor) {
    tensor.rank = INVALID_RANK;
    return tensor;
}

isobit_tensor isobit_blocked(const void *data, isobit_type type, int rank, const int64_t *shape, int block,
                             int64_t *blocked_channels) {
    isobit_tensor plain = isobit_dense(data, type, rank, shape);
    if (plain.rank < 2 || plain.rank >= ISOBIT_MAX_RANK || block < 1 || !is_size(shape[1]) || !blocked_channels)
        return invalid(plain);
    *blocked_channels = shape[1];
    plain.shape[1] = div_up(shape[1], block);
    plain.shape[rank] = block;
    return isobit_dense(data, type, rank + 1, plain.shape);
}

static bool is_axis(const isobit_tensor *tensor, int axis) {
    return is_rank(tensor->rank) && axis >= 0 && axis < tensor->rank;
}

isobit_tensor isobit_move_axis(isobit_tensor tensor, int from, int to) {
    if (!is_axis(&tensor, from) || !is_axis(&tensor, to)) return invalid(tensor);
    int order[ISOBIT_MAX_RANK];
    for (int axis = 0; axis < tensor.rank; axis++) {
        const int among_others = axis - (axis > to);
        order[axis] = axis == to ? from : among_others + (among_others >= from);
    }
    return permuted(&tensor, order);
}

// Whether arithmetic on its offset and strides is safe from overflow.
static bool is_sane(const isobit_tensor *tensor) {
    bool sane = is_rank(tensor->rank) && tensor->offset > -MAX_SIZE && tensor->offset < MAX_SIZE;
    int64_t elements = 1;
    for (int axis = 0; sane && axis < tensor->rank; axis++) {
        const int64_t size = tensor->shape[axis];
        sane = is_size(size) && (size <= 1 || is_size(mul_sat(size, iabs(imax(tensor->strides[axis], -MAX_SIZE)))));
        elements = mul_sat(elements, imax(size, 1));
    }
    return sane && is_size(elements);
}

static bool has_part(const isobit_tensor *tensor, int axis, int64_t first, int64_t count) {
    return is_sane(tensor) && is_axis(tensor, axis) && first >= 0 && count >= 0 && first <= tensor->shape[axis] - count;
}

isobit_tensor isobit_slice(isobit_tensor tensor, int axis, int64_t first, int64_t count) {
    return has_part(&tensor, axis, first, count) ? slice_of(&tensor, axis, (range){first, count}) : invalid(tensor);
}

isobit_tensor isobit_select(isobit_tensor tensor, int axis, int64_t index) {
    return has_part(&tensor, axis, index, 1) ? index_of(&tensor, axis, index) : invalid(tensor);
}

// From the innermost, each new axis takes a factor of one level of the flattened tensor.
isobit_tensor isobit_reshape(isobit_tensor tensor, int rank, const int64_t *shape) {
    isobit_tensor view = isobit_dense(tensor.data, tensor.type, rank, shape);
    view.offset = tensor.offset;
    const int size = isobit_type_size(tensor.type);
    if (!size || !is_sane(&tensor) || !is_sane(&view) || element_count(&view) != element_count(&tensor))
        return invalid(view);
    flat_axis flat;
    flatten(&tensor, ALL_AXES, &flat);
    for (int axis = rank - 1, level = 0; axis >= 0 && element_count(&view) > 0; axis--) {
        if (shape[axis] == 1) continue;
        level += flat.extent[level] == 1;
        if (flat.extent[level] % shape[axis]) return invalid(view);
        view.strides[axis] = flat.pitch[level] / size;
        flat.extent[level] /= shape[axis];
        flat.pitch[level] *= shape[axis];
    }
    return view;
}
