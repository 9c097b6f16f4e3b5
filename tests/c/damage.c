// The call's tensors are moved into one pool, where damage can make them overlap. A call that is accepted must then
// give the same result as with each tensor in a buffer of its own, between guard pages.
#include "damage.h"

#include <float.h>
#include <stdlib.h>

enum { POOL_BYTES = 1 << 17 };

typedef struct victims {
    isobit_tensor *of[2 * MAX_TENSORS];
    int written, count; // Those that may be written come first.
    char *pool;
} victims;

// Worked out in floating point, which cannot overflow, and independently of the library's own checks.
typedef struct reach {
    double first, end; // From the data pointer.
    double work;       // The elements, if empty axes had one.
    bool empty;
} reach;

static reach reach_of(const isobit_tensor *view) {
    const double size = isobit_type_size(view->type);
    if (size == 0 || view->rank < 0 || view->rank > ISOBIT_MAX_RANK) return (reach){.empty = true};
    reach r = {(double)view->offset, (double)view->offset + size, 1, !view->data};
    for (int axis = 0; axis < view->rank; axis++) {
        const double extent = fmax((double)view->shape[axis], 1), step = (double)view->strides[axis] * size;
        *(step < 0 ? &r.first : &r.end) += (extent - 1) * step;
        r.work *= extent;
        r.empty |= view->shape[axis] <= 0;
    }
    return r;
}

static bool is_in_pool(reach r) { return !r.empty && r.first >= 0 && r.end <= POOL_BYTES && r.work <= MAX_ELEMENTS; }

// The library cannot detect a view that leaves the caller's memory, unless it is too large for any memory to hold.
static bool is_fair(reach r) {
    return fmax(r.work, fmax(-r.first, r.end)) >= 0x1p57 || (r.empty && r.work <= MAX_ELEMENTS) || is_in_pool(r);
}

static void enlist(victims *all, isobit_tensor *const *views) {
    for (; *views; views++) {
        bool known = false;
        for (int i = 0; i < all->count; i++) known |= all->of[i] == *views;
        if (!known) all->of[all->count++] = *views;
    }
}

static victims move_to_pool(fixture *t, const exposed_call *call) {
    victims all = {.pool = take_guarded(t, POOL_BYTES)};
    enlist(&all, call->written);
    all.written = all.count;
    enlist(&all, call->read);
    int64_t used = POOL_BYTES / 4;
    for (int i = 0; i < all.count; i++) {
        const char *data = all.of[i]->data;
        const reach r = reach_of(all.of[i]);
        if (r.empty || data == all.pool) continue;
        EXPECT(t, r.first == 0 && (double)used + r.end <= POOL_BYTES, "the pool is too small");
        memcpy(all.pool + used, data, (size_t)r.end);
        for (int same = i; same < all.count; same++)
            if (all.of[same]->data == data) all.of[same]->data = all.pool, all.of[same]->offset += used;
        used += (int64_t)r.end;
    }
    return all;
}

static int64_t draw_integer(fixture *t, int64_t near) {
    const int64_t far[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, (int64_t)1 << 32, (int64_t)1 << 60, 65537, 64};
    return one_in(t, 6) ? far[draw(t, 0, COUNT_OF(far) - 1)]
                        : (int64_t)((uint64_t)draw(t, -2, 4) + (one_in(t, 2) ? (uint64_t)near : 0));
}

static void damage_option(fixture *t, option o) {
    const double reals[] = {0, -1, 1, 0.5, NAN, INFINITY, -INFINITY, 1e-45, FLT_MAX};
    const double real = reals[draw(t, 0, COUNT_OF(reals) - 1)];
    switch (o.type) {
    case BOOLEAN: *(bool *)o.at = !*(bool *)o.at; break;
    case INTEGER: *(int *)o.at = (int)draw_integer(t, *(int *)o.at); break;
    case SIZE: *(int64_t *)o.at = draw_integer(t, *(int64_t *)o.at); break;
    case SINGLE: *(float *)o.at = (float)real; break;
    case DOUBLE: *(double *)o.at = one_in(t, 4) ? real * 1e200 : real; break;
    }
}

// Changing an extent wherever it occurs keeps the shapes in agreement, so the call passes more checks.
static void resize_all(const victims *all, int64_t from, int64_t to) {
    for (int i = 0; i < all->count; i++)
        for (int axis = 0; axis < ISOBIT_MAX_RANK; axis++)
            if (all->of[i]->shape[axis] == from) all->of[i]->shape[axis] = to;
}

static void damage_tensor(fixture *t, const victims *all) {
    isobit_tensor *view = all->of[draw(t, 0, all->count - 1)];
    const isobit_tensor *other = all->of[draw(t, 0, all->count - 1)];
    const int axis = draw(t, 0, (int)iclamp(view->rank, 1, ISOBIT_MAX_RANK) - 1);
    switch (draw(t, 0, 8)) {
    case 0: view->rank = (int)draw_integer(t, view->rank); break;
    case 1: view->type = (isobit_type)draw_integer(t, view->type); break;
    case 2: view->shape[axis] = draw_integer(t, view->shape[axis]); break;
    case 3: view->strides[axis] = draw_integer(t, view->strides[axis]); break;
    case 4: view->offset = draw_integer(t, other->offset); break;
    case 5: view->data = NULL; break;
    case 6: *view = *other; break;
    case 7: *view = (isobit_tensor){0}; break;
    default: resize_all(all, view->shape[axis], draw_integer(t, view->shape[axis])); break;
    }
}

// Makes the call again on copies from `before`, and writes what changed in them to `before`.
static void repeat_apart(fixture *t, const exposed_call *call, const victims *all, char *before) {
    reach reaches[COUNT_OF(all->of)];
    for (int i = 0; i < all->count; i++) {
        const reach r = reaches[i] = reach_of(all->of[i]);
        if (!is_in_pool(r)) continue;
        const size_t bytes = (size_t)(r.end - r.first);
        all->of[i]->data = memcpy(take_guarded(t, bytes), before + (size_t)r.first, bytes);
        all->of[i]->offset -= (int64_t)r.first;
    }
    CALL(t, call->make(call->subject));
    const char *original = memcpy(take_memory(t, 1, POOL_BYTES), before, POOL_BYTES);
    for (int i = 0; i < all->written; i++) {
        const char *found = all->of[i]->data;
        for (int64_t at = (int64_t)reaches[i].first; is_in_pool(reaches[i]) && at < (int64_t)reaches[i].end;
             at++, found++)
            if (*found != original[at]) before[at] = *found;
    }
}

void check_damaged(fixture *t, const exposed_call *call) {
    const victims all = move_to_pool(t, call);
    int options = 0;
    while (call->options[options].at) options++;
    for (int blows = draw(t, 1, 3); blows > 0; blows--) {
        if (one_in(t, 4)) {
            damage_option(t, call->options[draw(t, 0, options - 1)]);
        } else {
            damage_tensor(t, &all);
        }
    }
    for (int i = 0; i < all.count; i++)
        if (!is_fair(reach_of(all.of[i]))) return;

    char *expected = memcpy(take_memory(t, 1, POOL_BYTES), all.pool, POOL_BYTES);
    const isobit_status status = call->make(call->subject);
    if (status == ISOBIT_OK) repeat_apart(t, call, &all, expected);
    EXPECT(t, memcmp(all.pool, expected, POOL_BYTES) == 0, "%s",
           status == ISOBIT_OK ? "the call gave other bytes than with its tensors apart" : "a refused call wrote");
}
