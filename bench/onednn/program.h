// A few oneDNN primitives with their memory, run one after another.
#pragma once

#include "bench/runner.h"

#include <dnnl.h>

typedef struct program program;

// Ends the fixture unless oneDNN succeeded.
#define DNNL(t, call) expect_success(t, call, #call)
void expect_success(fixture *t, dnnl_status_t status, const char *call);

dnnl_engine_t engine(void);

// Attributes that leave the scratch memory to us, which spares each call its allocation.
dnnl_primitive_attr_t new_attributes(fixture *t);

// With dnnl_format_tag_any, oneDNN picks the layout that it likes best.
dnnl_memory_desc_t describe(fixture *t, shape of, dnnl_data_type_t type, dnnl_format_tag_t layout);
dnnl_memory_desc_t describe_array(fixture *t, const array *a);

program *new_program(fixture *t);

// Adds a primitive. The calls to `bind_memory` that follow give it its arguments.
void add_primitive(program *p, dnnl_primitive_desc_t description);

// `data` must be as the primitive wants it. NULL asks for new memory. Returns the memory, or NULL if the primitive has
// no such argument.
void *bind_memory(program *p, int argument, void *data);

void bind_scale(program *p, int of, float scale);

// Binds a copy of `data`, converted now to the type and layout that the primitive wants.
void bind_converted(program *p, int argument, const_dnnl_memory_desc_t from, void *data,
                    const_dnnl_primitive_attr_t attributes);

void run_program(void *work);

// Runs what has been added so far once, and leaves it out of later runs.
void run_in_advance(program *p);

// Runs the program, checks that `found` then is close to `expected`, and makes it the call to time.
bool finish_peer(program *p, array *found, const double *expected, double tolerance, timed_call *peer);

bool make_norm_peer(fixture *t, const norm_fixture *n, timed_call *peer);
bool make_lrn_peer(fixture *t, const lrn_fixture *n, timed_call *peer);
bool make_linear_peer(fixture *t, const linear_fixture *n, timed_call *peer);
bool make_network_peer(fixture *t, const network_fixture *n, timed_call *peer);
