// The functions that make views, against the addresses that they should give.
#include "core/view.h"
#include "tests.h"

// Of the element with this place in row-major order.
static int64_t offset_at(const isobit_tensor *view, int64_t place) {
    int64_t offset = view->offset;
    for (int axis = view->rank - 1; axis >= 0; place /= view->shape[axis--])
        offset += place % view->shape[axis] * view->strides[axis] * isobit_type_size(view->type);
    return offset;
}

static void parts(fixture *t, int index) {
    const isobit_tensor whole = new_array(t, draw_type(t), SHAPE(3, 5, 4), index % ARRANGEMENTS)->view;
    const isobit_tensor slice = isobit_slice(whole, 1, 2, 3), row = isobit_select(whole, 1, 4);
    EXPECT(t, slice.rank == 3 && element_count(&slice) == 36 && row.rank == 2 && element_count(&row) == 12,
           "wrong shapes");
    for (int64_t i = 0; i < 36; i++)
        EXPECT(t, offset_at(&slice, i) == offset_at(&whole, i / 12 * 20 + 8 + i % 12), "element %d of the slice",
               (int)i);
    for (int64_t i = 0; i < 12; i++)
        EXPECT(t, offset_at(&row, i) == offset_at(&whole, i / 4 * 20 + 16 + i % 4), "element %d of the row", (int)i);
    const isobit_tensor bad[] = {isobit_slice(whole, 1, 3, 3),
                                 isobit_slice(whole, 3, 0, 1),
                                 isobit_slice(whole, 0, 1, INT64_MAX),
                                 isobit_slice(whole, 0, -1, 1),
                                 isobit_select(whole, 2, 4),
                                 isobit_select(isobit_select(whole, -1, 0), 0, 0),
                                 isobit_reshape(whole, 1, &(int64_t){61}),
                                 isobit_reshape(whole, 9, whole.shape),
                                 isobit_blocked(NULL, ISOBIT_F32, 3, whole.shape, 0, &(int64_t){0}),
                                 isobit_blocked(NULL, ISOBIT_F32, 3, whole.shape, 8, NULL)};
    for (int i = 0; i < COUNT_OF(bad); i++) EXPECT(t, bad[i].rank == -1, "bad view %d has rank %d", i, bad[i].rank);
}

// A reshaped view must exist exactly when its elements are evenly spaced along each new axis.
static void reshapes(fixture *t, int index) {
    const shape shapes[] = {SHAPE(24), SHAPE(2, 12), SHAPE(6, 1, 4), SHAPE(2, 3, 2, 2), SHAPE(4, 6), SHAPE(3, 8, 1)};
    const shape from = shapes[index % COUNT_OF(shapes)], to = shapes[index / COUNT_OF(shapes) % COUNT_OF(shapes)];
    const isobit_tensor whole = new_array(t, ISOBIT_BF16, from, draw_arrangement(t))->view;
    const isobit_tensor view = isobit_reshape(whole, to.rank, to.size);
    isobit_tensor guess = isobit_dense(whole.data, whole.type, to.rank, to.size);
    guess.offset = whole.offset;
    for (int axis = 0; axis < to.rank; axis++)
        guess.strides[axis] = (offset_at(&whole, guess.strides[axis] % 24) - whole.offset) / 2;
    bool exists = true;
    for (int64_t i = 0; i < 24; i++) exists &= offset_at(&guess, i) == offset_at(&whole, i);
    EXPECT(t, view.rank == (exists ? to.rank : -1), "the view has rank %d", view.rank);
    for (int64_t i = 0; exists && i < 24; i++)
        EXPECT(t, offset_at(&view, i) == offset_at(&whole, i), "element %d", (int)i);
}

const test_case view_tests[] = {
    {"views slice and select", parts, ARRANGEMENTS, false}, {"views reshape", reshapes, 360, false}, {0}};
