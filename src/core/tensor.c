#include "core/view.h"

const char *isobit_type_name(isobit_type type) {
    static const char *const names[] = {"absent", "f32", "bf16", "f16", "int8", "uint8", "bool", "int32", "int64"};
    return (unsigned)type < COUNT_OF(names) ? names[type] : "an unknown type";
}

static bool is_rank(int rank) { return rank >= 0 && rank <= ISOBIT_MAX_RANK; }

isobit_tensor isobit_dense(const void *data, isobit_type type, int rank, const int64_t *shape) {
    isobit_tensor tensor = {.data = (void *)data, .type = type, .rank = shape || rank == 0 ? rank : -1};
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

isobit_tensor isobit_move_axis(isobit_tensor tensor, int from, int to) {
    if (!is_rank(tensor.rank) || from < 0 || from >= tensor.rank || to < 0 || to >= tensor.rank) {
        tensor.rank = -1;
        return tensor;
    }
    int order[ISOBIT_MAX_RANK];
    for (int axis = 0; axis < tensor.rank; axis++) {
        const int among_others = axis - (axis > to);
        order[axis] = axis == to ? from : among_others + (among_others >= from);
    }
    return permuted(&tensor, order);
}
