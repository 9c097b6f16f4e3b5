#include "graph/constants.h"
#include "core/backend.h"
#include "graph/build.h"
#include "graph/hash.h"

enum {
    MAX_DEPTH = 32,      // Of the recursion in `evaluate`.
    SHARED_BYTES = 1024, // A smaller constant is quicker to compute than to find.
};

static stored_constant *create(graph *g, int64_t bytes) {
    isobit_pool_charge(&g->memory, bytes);
    stored_constant *made = isobit_create_constant(bytes);
    if (!made)
        isobit_refuse(g->on_failure, ISOBIT_OUT_OF_MEMORY, "out of memory for %" PRId64 " bytes of constants", bytes);
    return made;
}

void isobit_allocate_constant(graph *g, buffer *b) {
    b->storage = create(g, b->bytes);
    b->memory = data_of(b->storage);
}

static void forget(graph *g, buffer *b) {
    if (!b->storage) return;
    isobit_release_constant(g->store, b->storage);
    g->memory.used -= b->bytes;
    b->storage = NULL;
    b->memory = NULL;
}

static void run_node(graph *g, const node *n) {
    const routine *how = n->primitive->routine;
    isobit_charge_planning(g, n->operations);
    _Alignas(max_align_t) char state[MAX_PRIMITIVE_STATE_BYTES];
    any_problem problem;
    isobit_plan plan = {g->context, .routine = how, .problem = &problem, .state = state};
    bind_problem(&problem, n);
    isobit_status status = how->plan ? how->plan(&plan) : ISOBIT_OK;
    if (status == ISOBIT_OK) {
        g->workspace = plan.scratch_bytes ? create(g, plan.scratch_bytes) : NULL;
        status = how->run(&plan, g->workspace ? data_of(g->workspace) : state); // Scratch is never NULL.
        isobit_release_constant(g->store, g->workspace);
        g->memory.used -= plan.scratch_bytes;
        g->workspace = NULL;
    }
    if (status == ISOBIT_OK) return;
    g->on_failure->node = n->name;
    g->on_failure->op_type = n->op_type;
    refuse_on_error(g->on_failure, status);
}

static bool is_worth_sharing(const buffer *b) {
    return b->bytes >= SHARED_BYTES && (b->source || (b->first_writer && b->first_writer->primitive->results == 1));
}

static bool find_in_store(graph *g, buffer *b) {
    b->storage = is_worth_sharing(b) ? isobit_find_constant(g->store, b->identity) : NULL;
    if (b->storage) b->memory = data_of(b->storage);
    return b->storage;
}

// While the steps' constants are being evaluated, no more readers will come. So each input goes after its last one.
static void count_off_reader(graph *g, buffer *b) {
    if (g->is_finished && --b->unevaluated_readers == 0 && !b->is_needed) forget(g, b);
}

static void evaluate(graph *g, buffer *b) {
    if (b->memory) return;
    const bool found = find_in_store(g, b);
    for (const node *n = b->first_writer; n; n = n->next_writer) {
        buffer *inputs[MAX_PRIMITIVE_TENSORS];
        int count = 0;
        EACH_INPUT (input, n) inputs[count++] = buffer_of(*input);
        for (int i = 0; !found && i < count; i++) evaluate(g, inputs[i]);
        EACH_RESULT (result, n)
            if (!buffer_of(*result)->memory) isobit_allocate_constant(g, buffer_of(*result));
        if (!found) run_node(g, n);
        for (int i = 0; i < count; i++) count_off_reader(g, inputs[i]);
    }
    b->depth = 0;
    if (found) return;
    if (!b->memory) isobit_allocate_constant(g, b); // It is empty or a variable, or has a source.
    if (b->source) refuse_on_error(g->on_failure, b->source->read(b->source, b->memory));
    if (!b->is_needed || !is_worth_sharing(b)) return;
    b->storage = isobit_share_constant(g->store, b->storage, b->identity);
    b->memory = data_of(b->storage);
}

void isobit_run_while_planning(graph *g, const node *n) {
    EACH_TENSOR (tensor, n) evaluate(g, buffer_of(*tensor));
    run_node(g, n);
}

static hasher hash_node(const graph *g, const node *n) {
    hasher h = start_hash(g->store->hash_key);
    hash_word(&h, (uintptr_t)n->primitive);
    hash_word(&h, (uintptr_t)g->context->device); // Packing depends on the target.
    for (const value *tensor = n->tensors; tensor < n->tensors + n->primitive->tensors; tensor++) {
        hash_word(&h, (uint64_t)tensor->type << 32 | (uint32_t)tensor->rank);
        if (!is_present(*tensor)) continue;
        hash_word(&h, buffer_of(*tensor)->identity);
        hash_word(&h, (uint64_t)tensor->offset);
        for (int axis = 0; axis < tensor->rank; axis++) {
            hash_word(&h, (uint64_t)tensor->shape[axis]);
            hash_word(&h, (uint64_t)pitch_of(tensor, axis));
        }
    }
    const size_t tensor_bytes = (size_t)n->primitive->tensors * sizeof(value);
    hash_bytes(&h, (const char *)n->tensors + tensor_bytes, n->primitive->unpadded_bytes - tensor_bytes);
    return h;
}

void isobit_defer(graph *g, const node *given) {
    node *n = NEW(&g->memory, node, 1);
    *n = *given;
    int depth = 0;
    EACH_INPUT (input, n) {
        buffer *b = buffer_of(*input);
        if (b->depth >= MAX_DEPTH) evaluate(g, b);
        depth = (int)imax(depth, b->depth + 1);
    }
    hasher h = hash_node(g, n);
    EACH_RESULT (result, n) {
        buffer *b = buffer_of(*result);
        hash_word(&h, (uint64_t)b->bytes);
        b->identity = finish_hash(h);
        b->depth = (int)imax(b->depth, depth);
        *(b->last_writer ? &b->last_writer->next_writer : &b->first_writer) =
            n; // Several results have no other writer.
        b->last_writer = n;
    }
}

const void *isobit_elements(graph *g, value x, isobit_type type, const char *role) {
    if (!is_constant(x)) {
        if (!buffer_of(x)->is_computed) g->wanted_inputs = buffer_of(x)->fixable_inputs;
        UNSUPPORTED(g, "%s depends on %s; expected it to be known when the model is planned", role,
                    buffer_of(x)->is_computed ? "computed data, or an input of more than 64 elements"
                                              : "an input's value");
    }
    x = isobit_row_major(g, isobit_cast(g, x, type));
    isobit_charge_planning(g, count_of(x));
    evaluate(g, buffer_of(x));
    return buffer_of(x)->memory + x.offset;
}

// Counts the reads that evaluating b will make. A node of several results would be counted for each, and keep its
// inputs.
static void count_readers(const buffer *b) {
    for (const node *n = b->memory ? NULL : b->first_writer; n; n = n->next_writer)
        EACH_INPUT (input, n)
            if (buffer_of(*input)->unevaluated_readers++ == 0 && !buffer_of(*input)->is_needed)
                count_readers(buffer_of(*input));
}

// The largest come first, so that their sources are gone before memory fills up. The rest go in the order of use, for
// locality at run time.
static void evaluate_inputs(graph *g) {
    int64_t total = 0;
    g->is_finished = true;
    EACH_BUFFER (b, g)
        if (b->is_needed) count_readers(b), total = imin(total + b->bytes, MAX_SIZE);
    const int64_t least_bytes[] = {total / 2, total / 4, total / 8, total / 16, 0};
    for (int round = 0; round < COUNT_OF(least_bytes); round++)
        EACH_NODE (n, g)
            EACH_INPUT (input, n)
                if (is_constant(*input) && buffer_of(*input)->bytes >= least_bytes[round])
                    evaluate(g, buffer_of(*input));
}

void isobit_evaluate_needed(graph *g) {
    EACH_NODE (n, g)
        EACH_INPUT (input, n) buffer_of(*input)->is_needed = is_constant(*input);
    evaluate_inputs(g);
    EACH_BUFFER (b, g)
        if (!b->is_needed) forget(g, b);
}
