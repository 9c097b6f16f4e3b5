#include "trial/array.h"
#include "trial/number.h"

#include <inttypes.h>
#include <stdio.h>

int64_t product_of(const shape *of, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++) product *= of->size[axis];
    return product;
}

shape_name name_shape(const shape *of) {
    shape_name name = {""};
    for (int axis = 0; axis < of->rank; axis++) {
        const size_t used = strlen(name.text);
        (void)snprintf(name.text + used, sizeof name.text - used, "%s%" PRId64, axis ? "x" : "", of->size[axis]);
    }
    return name;
}

static void swap(int *order, int a, int b) {
    const int moved = order[a];
    order[a] = order[b];
    order[b] = moved;
}

// From the outermost axis in memory to the innermost.
static void order_axes(trial *t, int rank, arrangement layout, int *order) {
    for (int place = 0; place < rank; place++) order[place] = place;
    for (int place = 1; place < rank; place++) {
        if (layout == SCRAMBLED) swap(order, place, draw(t, 0, place));
        if ((layout == BATCH_MAJOR && place == 1) || (layout == CHANNELS_LAST && place > 1))
            swap(order, place, place - 1);
    }
}

// Sets the strides and the offset, and returns the bytes from the first element in memory to the end of the last.
static size_t arrange(trial *t, isobit_tensor *view, arrangement layout) {
    int order[ISOBIT_MAX_RANK];
    order_axes(t, view->rank, layout, order);
    const int size = isobit_type_size(view->type);
    int64_t stride = layout == SCRAMBLED ? draw(t, 1, 2) : 1, span = size;
    for (int place = view->rank - 1; place >= 0; place--) {
        const int64_t extent = imax(view->shape[order[place]], 1), reach = (extent - 1) * stride * size;
        const bool reversed = layout == SCRAMBLED && one_in(t, 4);
        view->strides[order[place]] = reversed ? -stride : stride;
        view->offset += reversed ? reach : 0;
        span += reach;
        stride = stride * extent + (layout == SCRAMBLED ? draw(t, 0, 1) : layout == PADDED && stride == 1 ? 3 : 0);
    }
    return (size_t)span;
}

static void upload(const trial *t, const array *a) {
    if (!is_cpu(t->device)) t->device->driver->copy(a->view.data, a->host, a->bytes);
}

array *new_array(trial *t, isobit_type type, shape of, arrangement layout) {
    array *a = take_memory(t, 1, sizeof *a);
    a->view = isobit_dense(NULL, type, of.rank, of.size);
    a->count = product_of(&of, 0, of.rank);
    a->values = take_doubles(t, a->count);
    a->bytes = arrange(t, &a->view, layout);
    a->view.data = a->host = memset(take_guarded(t, a->bytes), POISON, a->bytes);
    if (is_cpu(t->device)) return a;

    // A GPU takes no less alignment than an element's.
    const size_t skipped = t->twisted ? (size_t)isobit_type_size(type) : 0;
    a->view.data = take_on_device(t, skipped + a->bytes) + skipped;
    upload(t, a);
    return a;
}

// Goes through a view's elements in row-major order.
typedef struct cursor {
    int64_t offset;
    int64_t index[ISOBIT_MAX_RANK];
} cursor;

static void advance(const isobit_tensor *view, cursor *at) {
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        const int64_t pitch = view->strides[axis] * isobit_type_size(view->type);
        at->offset += pitch;
        if (++at->index[axis] < view->shape[axis]) return;
        at->offset -= at->index[axis] * pitch;
        at->index[axis] = 0;
    }
}

void store(trial *t, array *a) {
    cursor at = {.offset = a->view.offset};
    for (int64_t i = 0; i < a->count; i++, advance(&a->view, &at)) {
        a->values[i] = round_to(a->view.type, a->values[i]);
        write_number(a->view.type, a->host + at.offset, a->values[i]);
    }
    upload(t, a);
}

void fill(trial *t, array *a, const double *values, int64_t count) {
    for (int64_t i = 0; i < a->count; i++) a->values[i] = values[i % count];
    store(t, a);
}

array *random_array(trial *t, isobit_type type, shape of, arrangement layout, double centre, double spread) {
    array *a = new_array(t, type, of, layout);
    for (int64_t i = 0; i < a->count; i++) a->values[i] = centre + spread * draw_signed(t);
    store(t, a);
    return a;
}

static void expect_gaps_intact(trial *t, const array *a) {
    const size_t size = (size_t)isobit_type_size(a->view.type);
    if (a->bytes == (size_t)a->count * size) return;
    unsigned char *gaps = memcpy(take_memory(t, 1, a->bytes), a->host, a->bytes);
    cursor at = {.offset = a->view.offset};
    for (int64_t i = 0; i < a->count; i++, advance(&a->view, &at)) memset(gaps + at.offset, POISON, size);
    for (size_t byte = 0; byte < a->bytes; byte++)
        EXPECT(t, gaps[byte] == POISON, "byte %zu, between a tensor's elements, was written", byte);
}

void fetch(trial *t, array *a) {
    if (!a) return;
    if (!is_cpu(t->device)) t->device->driver->copy(a->host, a->view.data, a->bytes);
    cursor at = {.offset = a->view.offset};
    for (int64_t i = 0; i < a->count; i++, advance(&a->view, &at)) {
        uint64_t bits = 1; // For any NaN.
        a->values[i] = read_number(a->view.type, a->host + at.offset);
        if (!isnan(a->values[i])) memcpy(&bits, &a->values[i], sizeof bits);
        t->hash = mix(t->hash, bits);
    }
    expect_gaps_intact(t, a);
}

double *copy_of_values(trial *t, const array *a) {
    return a ? memcpy(take_doubles(t, a->count), a->values, (size_t)a->count * sizeof(double)) : NULL;
}
