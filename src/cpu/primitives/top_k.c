// The largest or smallest elements of each line, in order.
#include "cpu/primitives/nest.h"
#include "cpu/primitives/scalars.h"

// The best candidates so far are a heap, with the worst of them at its root.
typedef struct candidate {
    int64_t key, index; // A larger key is better.
} candidate;

static inline int64_t key_of(const top_problem *p, const char *element) {
    int64_t key = 0;
    if (p->x.type == ISOBIT_F32) {
        const float x = load_float(element);
        const int64_t size = as_bits(x) & ~SIGN_BIT;
        key = isnan(x) ? INT64_MAX : x < 0 ? -size : size;
    } else {
        key = load_integer(p->x.type, element);
    }
    return p->largest ? key : ~key;
}

static bool is_worse(candidate a, candidate b) { return a.key != b.key ? a.key < b.key : a.index > b.index; }

static void sift_down(candidate *heap, int64_t count, int64_t place, candidate moved) {
    for (int64_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], moved)) break;
        heap[place] = heap[child];
    }
    heap[place] = moved;
}

static void find_top(const top_problem *p, char *values, char *indices, const char *x, candidate *heap) {
    const int last = p->x.rank - 1;
    const int64_t count = p->values.shape[last], pitch = pitch_of(&p->x, last);
    for (int64_t i = count - 1; i >= 0; i--) sift_down(heap, count, i, (candidate){key_of(p, x + i * pitch), i});
    for (int64_t i = count; i < p->x.shape[last]; i++) {
        const candidate next = {key_of(p, x + i * pitch), i};
        if (next.key > heap[0].key) sift_down(heap, count, 0, next);
    }
    for (int64_t place = count - 1; place >= 0; place--) {
        copy_element(values + place * pitch_of(&p->values, last), x + heap[0].index * pitch, p->x.type);
        store_integer(ISOBIT_I64, indices + place * pitch_of(&p->indices, last), heap[0].index);
        sift_down(heap, place, 0, heap[place]);
    }
}

static int64_t heap_bytes(const top_problem *p) {
    return round_up(p->values.shape[p->x.rank - 1] * (int64_t)sizeof(candidate), ARENA_ALIGNMENT);
}

static isobit_status plan_top(isobit_plan *plan) {
    plan_lines(plan, 3);
    plan->scratch_bytes = heap_bytes(plan->problem) * ((const loop_nest *)plan->state)->tasks;
    return ISOBIT_OK;
}

static void top_task(void *work, int task) {
    const nest_job *job = work;
    const top_problem *p = job->plan->problem;
    const loop_nest *nest = job->plan->state;
    EACH_TILE (tile, nest, task)
        EACH_ELEMENT (tile, row, line)
            find_top(p, element_in(nest, &tile, 0, row, line), element_in(nest, &tile, 1, row, line),
                     element_in(nest, &tile, 2, row, line), (candidate *)(job->scratch + task * heap_bytes(p)));
}

static isobit_status run_top(const isobit_plan *plan, char *scratch) { return run_nest(plan, scratch, top_task); }

const routine isobit_cpu_top_step = {NULL, sizeof(loop_nest), plan_top, .run = run_top};
