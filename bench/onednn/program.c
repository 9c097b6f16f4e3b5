#include "program.h"
#include "fixture/expect.h"

#include <dnnl_debug.h>
#include <omp.h>
#include <sys/mman.h>

typedef struct stage {
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[24];
    int count;
} stage;

struct program {
    fixture *fixture;
    dnnl_stream_t stream;
    stage stages[4];
    int first, count;
};

void expect_success(fixture *t, dnnl_status_t status, const char *call) {
    EXPECT(t, status == dnnl_success, "oneDNN says %s to %.40s", dnnl_status2str(status), call);
}

dnnl_engine_t engine(void) {
    static dnnl_engine_t cpu;
    if (!cpu && dnnl_engine_create(&cpu, dnnl_cpu, 0) != dnnl_success) quit("oneDNN has no CPU engine");
    return cpu;
}

static void destroy_primitive(void *primitive) { dnnl_primitive_destroy(primitive); }

dnnl_primitive_attr_t new_attributes(fixture *t) {
    dnnl_primitive_attr_t attributes;
    DNNL(t, dnnl_primitive_attr_create(&attributes));
    DNNL(t, dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
    return attributes;
}

dnnl_memory_desc_t describe(fixture *t, shape of, dnnl_data_type_t type, dnnl_format_tag_t layout) {
    dnnl_dims_t sizes = {0};
    memcpy(sizes, of.size, sizeof of.size);
    dnnl_memory_desc_t description;
    DNNL(t, dnnl_memory_desc_create_with_tag(&description, of.rank, sizes, type, layout));
    return description;
}

static dnnl_data_type_t type_of(const array *a) {
    static const dnnl_data_type_t types[] = {[ISOBIT_F32] = dnnl_f32,
                                             [ISOBIT_BF16] = dnnl_bf16,
                                             [ISOBIT_F16] = dnnl_f16,
                                             [ISOBIT_I8] = dnnl_s8,
                                             [ISOBIT_U8] = dnnl_u8};
    return types[a->view.type];
}

static dnnl_memory_desc_t describe_blocked(fixture *t, const array *a) {
    static const dnnl_format_tag_t layouts[3][3] = {{dnnl_nCw4c, dnnl_nCw8c, dnnl_nCw16c},
                                                    {dnnl_nChw4c, dnnl_nChw8c, dnnl_nChw16c},
                                                    {dnnl_nCdhw4c, dnnl_nCdhw8c, dnnl_nCdhw16c}};
    shape of = {.rank = a->view.rank - 1};
    memcpy(of.size, a->view.shape, (size_t)of.rank * sizeof *of.size);
    of.size[1] = a->blocked_channels;
    return describe(t, of, type_of(a), layouts[of.rank - 3][a->view.shape[of.rank] / 8]);
}

dnnl_memory_desc_t describe_array(fixture *t, const array *a) {
    if (a->blocked_channels) return describe_blocked(t, a);
    dnnl_dims_t sizes = {0}, strides = {0};
    memcpy(sizes, a->view.shape, sizeof a->view.shape);
    memcpy(strides, a->view.strides, sizeof a->view.strides);
    dnnl_memory_desc_t description;
    DNNL(t, dnnl_memory_desc_create_with_strides(&description, a->view.rank, sizes, type_of(a), strides));
    return description;
}

program *new_program(fixture *t) {
    program *p = take_memory(t, 1, sizeof *p);
    p->fixture = t;
    omp_set_num_threads(t->threads);
    DNNL(t, dnnl_stream_create(&p->stream, engine(), dnnl_stream_default_flags));
    return p;
}

void add_primitive(program *p, dnnl_primitive_desc_t description) {
    stage *added = &p->stages[p->count++];
    added->description = description;
    DNNL(p->fixture, dnnl_primitive_create(&added->primitive, description));
    add_cleanup(p->fixture, destroy_primitive, added->primitive);
    bind_memory(p, DNNL_ARG_SCRATCHPAD, NULL);
}

static const_dnnl_memory_desc_t wanted_for(const program *p, int argument) {
    return dnnl_primitive_desc_query_md(p->stages[p->count - 1].description, dnnl_query_exec_arg_md, argument);
}

static dnnl_exec_arg_t wrap(fixture *t, int argument, const_dnnl_memory_desc_t description, void *data) {
    dnnl_exec_arg_t wrapped = {.arg = argument};
    DNNL(t, dnnl_memory_create(&wrapped.memory, description, engine(), data));
    return wrapped;
}

// In huge pages, as Isobit's own memory is.
static void *take_own(fixture *t, size_t bytes) {
    void *memory = take_guarded(t, bytes);
    (void)madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

void *bind_memory(program *p, int argument, void *data) {
    stage *last = &p->stages[p->count - 1];
    const int64_t bytes = (int64_t)dnnl_memory_desc_get_size(wanted_for(p, argument));
    if (bytes == 0) return NULL;
    if (!data) data = take_own(p->fixture, (size_t)bytes);
    last->arguments[last->count++] = wrap(p->fixture, argument, wanted_for(p, argument), data);
    return data;
}

void bind_scale(program *p, int of, float scale) {
    stage *last = &p->stages[p->count - 1];
    float *kept = take_floats(p->fixture, 1);
    *kept = scale;
    last->arguments[last->count++] =
        wrap(p->fixture, DNNL_ARG_ATTR_SCALES | of, describe(p->fixture, SHAPE(1), dnnl_f32, dnnl_a), kept);
}

void bind_converted(program *p, int argument, const_dnnl_memory_desc_t from, void *data,
                    const_dnnl_primitive_attr_t attributes) {
    fixture *t = p->fixture;
    const const_dnnl_memory_desc_t to = wanted_for(p, argument);
    const dnnl_exec_arg_t both[] = {wrap(t, DNNL_ARG_FROM, from, data),
                                    wrap(t, DNNL_ARG_TO, to, bind_memory(p, argument, NULL))};
    dnnl_primitive_desc_t description;
    dnnl_primitive_t reorder;
    DNNL(t, dnnl_reorder_primitive_desc_create(&description, from, engine(), to, engine(), attributes));
    DNNL(t, dnnl_primitive_create(&reorder, description));
    add_cleanup(t, destroy_primitive, reorder);
    DNNL(t, dnnl_primitive_execute(reorder, p->stream, COUNT_OF(both), both));
}

void run_program(void *work) {
    const program *p = work;
    for (const stage *next = p->stages + p->first; next < p->stages + p->count; next++)
        DNNL(p->fixture, dnnl_primitive_execute(next->primitive, p->stream, next->count, next->arguments));
}

void run_in_advance(program *p) {
    run_program(p);
    p->first = p->count;
}

bool finish_peer(program *p, array *found, const double *expected, double tolerance, timed_call *peer) {
    fixture *t = p->fixture;
    const uint64_t hash = t->hash;
    const double error = t->error;
    run_program(p);
    fetch(t, found);
    expect_overall(t, "oneDNN's result", found, expected, 0, tolerance);
    t->hash = hash; // Those two are to describe Isobit's result.
    t->error = error;
    *peer = (timed_call){run_program, p, 0, 0};
    return true;
}
