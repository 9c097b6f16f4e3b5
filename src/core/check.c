#include "core/check.h"
#include "core/backend.h"
#include "core/overlap.h"

#include <inttypes.h>
#include <stdio.h>

shape_text isobit_shape_text(int rank, const int64_t *shape) {
    shape_text out = {"["};
    size_t used = 1;
    for (int axis = 0; axis < rank; axis++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    out.text[used] = ']';
    return out;
}

// Checks that the view's sizes are sane, and finds the bytes that it spans: none if it is empty.
static isobit_status check_sizes(const char *name, const isobit_tensor *tensor, byte_span *span) {
    const int64_t size = isobit_type_size(tensor->type);
    int64_t bytes = size, below = 0, above = size;
    bool empty = false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t extent = tensor->shape[axis], stride = tensor->strides[axis];
        REQUIRE(extent >= 0, "%s has shape %s; expected no negative size", name,
                isobit_shape_text(tensor->rank, tensor->shape).text);
        empty |= extent == 0;
        if (extent <= 1) continue;
        bytes = mul_sat(bytes, extent);
        const int64_t reach = mul_sat(mul_sat(extent - 1, size), iabs(imax(stride, -MAX_SIZE)));
        *(stride < 0 ? &below : &above) += reach;
    }
    REQUIRE(bytes < MAX_SIZE && below + above + iabs(iclamp(tensor->offset, -MAX_SIZE, MAX_SIZE)) < MAX_SIZE,
            "%s is too large: shape %s with strides %s and offset %" PRId64 " overflows 2^56 bytes", name,
            isobit_shape_text(tensor->rank, tensor->shape).text, isobit_shape_text(tensor->rank, tensor->strides).text,
            tensor->offset);
    *span = (byte_span){(uintptr_t)tensor->data + (uintptr_t)(tensor->offset - below), empty ? 0 : below + above,
                        isobit_private_buffer_index(tensor->data)};
    return ISOBIT_OK;
}

// Stands for the tensor's data in comparisons with another tensor of the same buffer.
static void *canonical_data(const isobit_context *context, const isobit_tensor *tensor) {
    if (!context->backend->has_handles || isobit_private_buffer_index(tensor->data) >= 0) return tensor->data;
    const device_location at = context->backend->location_of(tensor->data);
    return (char *)at.buffer + at.offset;
}

static isobit_status check_view(const checker *check, const argument *view, byte_span *span) {
    const isobit_context *context = check->context;
    const char *name = view->name;
    const isobit_tensor *tensor = view->tensor;
    if (!isobit_type_size(tensor->type))
        return FAIL(ISOBIT_BAD_TYPE, "%s has element type %d; expected an isobit_type", name, (int)tensor->type);
    REQUIRE(tensor->rank != INVALID_RANK,
            "%s has rank -1, as it was made with an axis, an index or a shape that did not fit; expected a view", name);
    TRY(isobit_check_rank(name, tensor, 0, ISOBIT_MAX_RANK));
    TRY(check_sizes(name, tensor, span));
    if (check->pointers == NO_POINTERS) span->bytes = 0;
    if (span->bytes == 0) return ISOBIT_OK;

    REQUIRE(tensor->data, "%s has a null pointer; expected memory for shape %s", name,
            isobit_shape_text(tensor->rank, tensor->shape).text);
    REQUIRE(!(view->use & WRITTEN) || !isobit_overlaps_itself(tensor),
            "%s overlaps itself: shape %s with strides %s; expected an output's elements to be distinct", name,
            isobit_shape_text(tensor->rank, tensor->shape).text, isobit_shape_text(tensor->rank, tensor->strides).text);
    REQUIRE(span->buffer < 0 ||
                (check->pointers == POINTERS_OR_BUFFERS && tensor->data == isobit_buffer((int)span->buffer)),
            "%s points into an isobit_buffer; expected that only in a plan, with any bytes to skip in its offset",
            name);
    if (span->buffer >= 0 || !context->backend->check_memory) return ISOBIT_OK;
    TRY(context->backend->check_memory(context, name, tensor, view->use & WRITTEN));
    if (!context->backend->has_handles) return ISOBIT_OK;
    const device_location at = context->backend->location_of(tensor->data);
    span->start += (uintptr_t)at.offset - (uintptr_t)tensor->data;
    span->buffer = (intptr_t)at.buffer;
    return ISOBIT_OK;
}

static isobit_status check_apart(const isobit_context *context, const argument *a, const argument *b) {
    if (!((a->use | b->use) & WRITTEN)) return ISOBIT_OK;
    isobit_tensor first = *a->tensor, second = *b->tensor;
    first.data = canonical_data(context, &first);
    second.data = canonical_data(context, &second);
    const bool in_place = a->in_place & b->in_place;
    REQUIRE((in_place && isobit_same_view(&first, &second)) || isobit_interleaved(&first, &second),
            "%s overlaps %s; expected separate memory%s", a->name, b->name, in_place ? ", or the very same view" : "");
    return ISOBIT_OK;
}

isobit_status isobit_check_arguments(const checker *check, const argument *arguments, int count) {
    const argument *seen[MAX_ARGUMENTS];
    byte_span spans[MAX_ARGUMENTS];
    int given = 0;
    for (const argument *next = arguments; next < arguments + count; next++) {
        if (!is_given(next->tensor)) {
            REQUIRE(next->use & OPTIONAL, "%s is missing; expected a tensor", next->name);
            continue;
        }
        TRY(check_view(check, next, &spans[given]));
        for (int earlier = 0; earlier < given; earlier++)
            if (spans_meet(spans[given], spans[earlier])) TRY(check_apart(check->context, next, seen[earlier]));
        seen[given++] = next;
    }
    return ISOBIT_OK;
}

isobit_status isobit_check_rank(const char *name, const isobit_tensor *tensor, int lowest, int highest) {
    if (!is_given(tensor) || (tensor->rank >= lowest && tensor->rank <= highest)) return ISOBIT_OK;
    if (lowest == highest) return FAIL(ISOBIT_BAD_ARGUMENT, "%s has rank %d; expected %d", name, tensor->rank, lowest);
    return FAIL(ISOBIT_BAD_ARGUMENT, "%s has rank %d; expected %d to %d", name, tensor->rank, lowest, highest);
}

isobit_status isobit_check_shape(const char *name, const isobit_tensor *tensor, int rank, const int64_t *shape) {
    if (!is_given(tensor)) return ISOBIT_OK;
    bool same = tensor->rank == rank;
    for (int axis = 0; same && axis < rank; axis++) same = tensor->shape[axis] == shape[axis];
    REQUIRE(same, "%s has shape %s; expected %s", name, isobit_shape_text(tensor->rank, tensor->shape).text,
            isobit_shape_text(rank, shape).text);
    return ISOBIT_OK;
}

isobit_status isobit_check_type(const char *name, const isobit_tensor *tensor, isobit_type one, isobit_type other) {
    if (!is_given(tensor) || tensor->type == one || tensor->type == other) return ISOBIT_OK;
    return FAIL(ISOBIT_BAD_TYPE, "%s is %s; expected %s%s%s", name, isobit_type_name(tensor->type),
                isobit_type_name(one), one == other ? "" : " or ", one == other ? "" : isobit_type_name(other));
}

isobit_status isobit_check_floating(const char *name, const isobit_tensor *tensor) {
    if (!is_given(tensor) || is_floating(tensor->type)) return ISOBIT_OK;
    return FAIL(ISOBIT_BAD_TYPE, "%s is %s; expected f32, bf16 or f16", name, isobit_type_name(tensor->type));
}

isobit_status isobit_check_alike(const char *name, const isobit_tensor *tensor, const isobit_tensor *like) {
    TRY(isobit_check_type(name, tensor, like->type, like->type));
    return isobit_check_shape(name, tensor, like->rank, like->shape);
}

isobit_status isobit_check_rows(const char *name, const isobit_tensor *tensor, const isobit_tensor *like,
                                int64_t width) {
    int64_t shape[ISOBIT_MAX_RANK];
    memcpy(shape, like->shape, sizeof shape);
    shape[like->rank - 1] = width;
    return isobit_check_shape(name, tensor, like->rank, shape);
}

isobit_status isobit_check_channels(const isobit_tensor *x, int least_rank, int64_t blocked_channels, int *block) {
    const bool blocked = blocked_channels != 0;
    TRY(isobit_check_count("blocked_channels", blocked_channels, 0, MAX_SIZE));
    TRY(isobit_check_rank("x", x, least_rank + blocked, 5 + blocked));
    const int64_t size = blocked ? x->shape[x->rank - 1] : 1;
    REQUIRE(!blocked || size == 4 || size == 8 || size == MAX_CHANNEL_BLOCK,
            "x has shape %s; expected blocks of 4, 8 or 16 channels as its last axis",
            isobit_shape_text(x->rank, x->shape).text);
    REQUIRE(!blocked || x->shape[1] == div_up(blocked_channels, size),
            "x has %" PRId64 " blocks of %" PRId64 "; expected %" PRId64 ", as blocked_channels is %" PRId64,
            x->shape[1], size, div_up(blocked_channels, size), blocked_channels);
    *block = (int)size;
    return ISOBIT_OK;
}

isobit_status isobit_check_count(const char *name, int64_t count, int64_t least, int64_t most) {
    REQUIRE(count >= least && count <= most, "%s is %" PRId64 "; expected %" PRId64 " to %" PRId64, name, count, least,
            most);
    return ISOBIT_OK;
}

isobit_status isobit_read_options(const char *name, const void *given, void *options) {
    if (!given) return ISOBIT_OK;
    const size_t size = *(const size_t *)given, known = *(const size_t *)options;
    REQUIRE(size >= sizeof size && size <= known && size % sizeof size == 0,
            "%s.size is %zu; expected %zu. Start from its defaults function, and from this library's headers or older",
            name, size, known);
    memcpy(options, given, size);
    return ISOBIT_OK;
}
