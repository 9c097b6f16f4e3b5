// Mutations that keep a model's file well formed, so that the fuzzer spends its time in the planner and the executor.
// The file is parsed into a tree of protobuf fields, which is changed and written again.
#include "fixture/fixture.h"

#include <stdio.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

// What a field holds. Those before OTHER are messages.
typedef enum role {
    MODEL,
    GRAPH,
    FUNCTION,
    NODE,
    ATTRIBUTE,
    TENSOR,
    PORT,
    TYPE,
    TENSOR_TYPE,
    SHAPE,
    AXIS,
    OPSET,
    OTHER,
    USE,
    DEFINITION,
    OP_TYPE,
    SIZE,
    INTEGER,
    REAL,
    WORD,
    ELEMENT_TYPE,
    RAW,
    VERSION,
} role;

// By the field numbers of onnx.proto.
static const role schema[OTHER][26] = {
    [MODEL] = {[1] = VERSION, [7] = GRAPH, [8] = OPSET, [25] = FUNCTION},
    [GRAPH] = {[1] = NODE, [5] = TENSOR, [11] = PORT, [12] = PORT},
    [FUNCTION] = {[4] = DEFINITION, [5] = USE, [7] = NODE, [9] = OPSET, [11] = ATTRIBUTE},
    [NODE] = {[1] = USE, [2] = DEFINITION, [4] = OP_TYPE, [5] = ATTRIBUTE},
    [ATTRIBUTE] =
        {[2] = REAL, [3] = INTEGER, [4] = WORD, [5] = TENSOR, [6] = GRAPH, [7] = REAL, [8] = INTEGER, [9] = WORD},
    [TENSOR] = {[1] = SIZE, [2] = ELEMENT_TYPE, [4] = REAL, [5] = INTEGER, [7] = INTEGER, [8] = DEFINITION, [9] = RAW},
    [PORT] = {[1] = DEFINITION, [2] = TYPE},
    [TYPE] = {[1] = TENSOR_TYPE},
    [TENSOR_TYPE] = {[1] = ELEMENT_TYPE, [2] = SHAPE},
    [SHAPE] = {[1] = AXIS},
    [AXIS] = {[1] = SIZE},
    [OPSET] = {[2] = VERSION},
};

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5, MAX_FIELDS = 1 << 14, MAX_DEPTH = 100, MAX_RAW = 1 << 13 };

typedef struct field {
    role role;
    uint64_t key, integer;
    const uint8_t *bytes;
    size_t size;
    struct field *parent, *first, *next;
} field;

static field fields[MAX_FIELDS];
static int field_count;
static uint8_t storage[1 << 20];
static size_t stored;

// A copy that may be changed, cut or repeated to `size` bytes.
static uint8_t *own_bytes(field *f, size_t size) {
    if (size > sizeof storage - stored) return NULL;
    uint8_t *copy = storage + stored;
    for (size_t i = 0; i < size; i++) copy[i] = f->size ? f->bytes[i % f->size] : 1;
    stored += f->size = size;
    f->bytes = copy;
    return copy;
}

static bool read_varint(const uint8_t **at, const uint8_t *end, uint64_t *number) {
    *number = 0;
    for (int shift = 0; *at < end && shift < 64; shift += 7) {
        *number |= (uint64_t)(**at & 0x7F) << shift;
        if (*(*at)++ < 0x80) return true;
    }
    return false;
}

static bool parse(field *message, int depth) {
    field **link = &message->first;
    for (const uint8_t *at = message->bytes, *end = at + message->size; at < end; link = &(*link)->next) {
        uint64_t key, number = 0;
        if (field_count >= MAX_FIELDS / 2 || depth > MAX_DEPTH || !read_varint(&at, end, &key)) return false;
        const int wire = key & 7;
        if ((wire == VARINT || wire == BYTES) && !read_varint(&at, end, &number)) return false;
        const uint64_t size = wire == VARINT ? 0 : wire == BYTES ? number : wire == FIXED32 ? 4 : 8;
        if (size > (uint64_t)(end - at)) return false;
        const role known = key >> 3 < COUNT_OF(schema[0]) ? schema[message->role][key >> 3] : MODEL;
        field *f = *link = &fields[field_count++];
        *f = (field){known == MODEL || (known < OTHER && wire != BYTES) ? OTHER : known,
                     key,
                     number,
                     at,
                     size,
                     .parent = message};
        at += size;
        if (f->role < OTHER && !parse(f, depth + 1)) return false;
    }
    return true;
}

static field *parse_file(const uint8_t *data, size_t size) {
    field *file = &fields[field_count++];
    *file = (field){MODEL, .bytes = data, .size = size};
    return parse(file, 0) ? file : NULL;
}

// It is filled from its end, so that a message's length is known when it is needed.
typedef struct output {
    uint8_t *start, *at;
    bool is_full;
} output;

static void prepend(output *to, const uint8_t *bytes, size_t size) {
    to->is_full |= size > (size_t)(to->at - to->start);
    if (!to->is_full && size) memcpy(to->at -= size, bytes, size);
}

static void prepend_varint(output *to, uint64_t number) {
    uint8_t bytes[10], *next = bytes;
    for (; number >= 0x80; number >>= 7) *next++ = (uint8_t)(number | 0x80);
    *next++ = (uint8_t)number;
    prepend(to, bytes, (size_t)(next - bytes));
}

static void prepend_fields(output *to, const field *f) {
    if (!f || to->is_full) return;
    prepend_fields(to, f->next);
    const uint8_t *end = to->at;
    if (f->role < OTHER) prepend_fields(to, f->first);
    if (f->role >= OTHER) prepend(to, f->bytes, f->size);
    if ((f->key & 7) == VARINT) prepend_varint(to, f->integer);
    if ((f->key & 7) == BYTES) prepend_varint(to, (uint64_t)(end - to->at));
    prepend_varint(to, f->key);
}

// Returns 0 if it does not fit.
static size_t write_file(const field *file, uint8_t *to, size_t max_size) {
    static uint8_t bytes[1 << 20];
    uint8_t *end = bytes + imin((int64_t)max_size, sizeof bytes);
    output written = {bytes, end, false};
    prepend_fields(&written, file->first);
    if (written.is_full) return 0;
    memcpy(to, written.at, (size_t)(end - written.at));
    return (size_t)(end - written.at);
}

// One of fields[first, end) with this role, or NULL.
static field *pick(fixture *t, role wanted, int first, int end) {
    field *chosen = NULL;
    for (int i = first, seen = 0; i < end; i++)
        if (fields[i].role == wanted && one_in(t, ++seen)) chosen = &fields[i];
    return chosen;
}

// The last of a message's fields with this number, or NULL.
static field *child_of(const field *message, uint64_t number) {
    field *found = NULL;
    for (field *f = message ? message->first : NULL; f; f = f->next)
        if (f->key >> 3 == number) found = f;
    return found;
}

// The copy shares its own fields with the original.
static field *insert_after(field *place, const field *original) {
    field *copy = &fields[field_count++];
    *copy = *original;
    copy->parent = place->parent;
    copy->next = place->next;
    return place->next = copy;
}

static void unlink_field(const field *f) {
    field **link = &f->parent->first;
    while (*link && *link != f) link = &(*link)->next;
    if (*link) *link = f->next;
}

static uint64_t draw_integer(fixture *t, uint64_t old) {
    static const int powers[] = {4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 30, 31, 32, 38, 39, 40, 41, 55, 56, 61, 62, 63};
    if (!one_in(t, 3))
        return one_in(t, 2)   ? (uint64_t)draw(t, -2, 5)
               : one_in(t, 2) ? old + (uint64_t)draw(t, -2, 2)
                              : (uint64_t)draw(t, -9, 70);
    const uint64_t power = (uint64_t)1 << powers[draw(t, 0, COUNT_OF(powers) - 1)],
                   near = power + (uint64_t)draw(t, -1, 1);
    return one_in(t, 4) ? 0 - near : near;
}

static float draw_real(fixture *t) {
    static const float reals[] = {0,      -0.0f, 1,    -1,    0.5f,  2,      3,        0.3f,      1e-6f, 1e-11f,
                                  1e-45f, 1e5f,  3e9f, 1e19f, 3e38f, -3e38f, INFINITY, -INFINITY, NAN};
    return reals[draw(t, 0, COUNT_OF(reals) - 1)];
}

static size_t element_size(const field *tensor) {
    const field *type = child_of(tensor, 2);
    const uint64_t number = type ? type->integer : 1;
    return number == 7 ? 8 : number == 1 || number == 6 ? 4 : number == 10 || number == 16 ? 2 : 1;
}

// Gives a tensor as many elements as its shape needs.
static void refill(field *tensor) {
    if (tensor->role != TENSOR) return;
    uint64_t count = 1, listed = 0;
    field *last = NULL, *raw = child_of(tensor, 9);
    for (field *f = tensor->first; f; f = f->next) {
        if (f->role == SIZE && __builtin_mul_overflow(count, f->integer, &count)) return;
        if (f->role != INTEGER && f->role != REAL) continue;
        listed++;
        last = f;
    }
    if (raw && count <= MAX_RAW) own_bytes(raw, count * element_size(tensor));
    for (; last && count <= 64 && listed < count; listed++) insert_after(last, last);
    for (field *f = tensor->first; f && listed > count; f = f->next)
        if (f->role == INTEGER || f->role == REAL) unlink_field(f), listed--;
}

// Changes one number, or all those of its kind that equal it, which keeps the sizes of different tensors in step.
static void change_number(fixture *t, field *f, int count) {
    const field old = *f;
    const uint64_t number = draw_integer(t, old.integer);
    const bool everywhere = one_in(t, f->role == INTEGER ? 6 : 2);
    const uint64_t type = (uint64_t[]){1, 2, 3, 6, 7, 9, 10, 16}[draw(t, 0, 7)];
    for (field *other = fields; other < fields + count && field_count < MAX_FIELDS - 128; other++) {
        if (other != f && !(everywhere && other->role == old.role && other->integer == old.integer)) continue;
        other->integer = old.role == ELEMENT_TYPE ? type : number;
        if (old.role != INTEGER) refill(other->parent);
    }
}

static void change_element(fixture *t, field *f) {
    const size_t size = f->role == RAW ? element_size(f->parent) : sizeof(float);
    uint8_t *bytes = f->size >= size ? own_bytes(f, f->size) : NULL;
    if (!bytes) return;
    const float real = draw_real(t);
    const uint64_t integer = draw_integer(t, 0);
    const bool is_real = size == sizeof real && (f->role == REAL || one_in(t, 2));
    memcpy(bytes + size * (size_t)draw(t, 0, (int)(f->size / size) - 1), is_real ? (const void *)&real : &integer,
           size);
}

static void take_text(field *to, const field *from) {
    if (from) to->bytes = from->bytes, to->size = from->size;
}

// A float input becomes a weight, so that the nodes after it are folded.
static void make_constant(field *port) {
    const field *type = child_of(child_of(port, 2), 1), *name = child_of(port, 1), *element = child_of(type, 1),
                *sizes = child_of(type, 2);
    if (port->key >> 3 != 11 || !name || !element || !sizes) return;
    field *last = port->first = &fields[field_count++];
    *last = (field){RAW, 9 << 3 | BYTES, .parent = port};
    port->role = TENSOR;
    port->key = 5 << 3 | BYTES;
    insert_after(last, name)->key = 8 << 3 | BYTES;
    insert_after(last, element)->key = 2 << 3;
    int rank = 0;
    for (const field *axis = sizes->first; axis && rank++ < 10; axis = axis->next)
        if (child_of(axis, 1)) last = insert_after(last, child_of(axis, 1));
    refill(port);
}

static void mutate(fixture *t, int count) {
    static const role roles[] = {SIZE,         SIZE,    SIZE, SIZE, INTEGER,   INTEGER,   INTEGER,
                                 INTEGER,      RAW,     RAW,  REAL, USE,       USE,       OP_TYPE,
                                 ELEMENT_TYPE, VERSION, PORT, AXIS, ATTRIBUTE, DEFINITION};
    field *f = pick(t, roles[draw(t, 0, COUNT_OF(roles) - 1)], 0, count);
    if (!f || field_count > MAX_FIELDS - 256) return;
    if (f->role == PORT) {
        make_constant(f);
    } else if (f->role == AXIS || f->role == ATTRIBUTE || f->role == DEFINITION || one_in(t, 8)) {
        if (one_in(t, 2)) {
            unlink_field(f);
        } else {
            insert_after(f, f);
        }
        if (f->role == SIZE) refill(f->parent);
    } else if (f->role == USE || f->role == OP_TYPE) {
        take_text(f, one_in(t, 8) ? &(field){0} : pick(t, f->role == USE ? DEFINITION : OP_TYPE, 0, count));
    } else if (f->role == VERSION) {
        f->integer = (uint64_t)(f->parent->role == MODEL ? draw(t, 0, 127) : draw(t, 6, 25));
    } else if (f->role == RAW || f->role == REAL) {
        change_element(t, f);
    } else {
        change_number(t, f, count);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    fixture t = {.random = mix(1, seed)};
    field_count = 0, stored = 0;
    const field *file = one_in(&t, 8) ? NULL : parse_file(data, size);
    for (int changes = draw(&t, 1, 3), count = field_count; file && changes > 0; changes--) mutate(&t, count);
    const size_t written = file ? write_file(file, data, max_size) : 0;
    return written ? written : LLVMFuzzerMutate(data, size, max_size);
}

static bool same_text(const field *a, const field *b) {
    return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

// Appends the second file's graph to the first's, with one of its inputs replaced by a value of the first.
static void chain(fixture *t, field *graph, field *other, int split) {
    field *input = NULL, *last = graph->first;
    const field *source = one_in(t, 2) ? child_of(child_of(graph, 12), 1) : pick(t, DEFINITION, 0, split);
    for (field *f = other->first; f; f = f->next)
        if (f->key >> 3 == 11 && (!input || one_in(t, 4))) input = f;
    if (!source || !child_of(input, 1)) return;
    const field replaced = *child_of(input, 1);
    const uint8_t suffix = (uint8_t)draw(t, '!', '~');
    unlink_field(input);
    for (field *f = fields + split; f < fields + field_count; f++) {
        if ((f->role != USE && f->role != DEFINITION) || !f->size) continue;
        if (same_text(f, &replaced)) {
            take_text(f, source);
        } else if (own_bytes(f, f->size + 1)) {
            storage[stored - 1] = suffix;
        }
    }
    while (last->next) last = last->next;
    last->next = other->first;
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other_data, size_t other_size,
                                 uint8_t *out, size_t max_size, unsigned seed) {
    fixture t = {.random = mix(1, seed)};
    field_count = 0, stored = 0;
    const field *file = parse_file(data, size);
    const int split = field_count;
    field *graph = child_of(file, 7), *other = child_of(parse_file(other_data, other_size), 7);
    if (!graph || !graph->first || !other) return 0;
    const role borrowed = (role[]){OP_TYPE, WORD, ATTRIBUTE, ATTRIBUTE, GRAPH, GRAPH, GRAPH}[draw(&t, 0, 6)];
    field *to = pick(&t, borrowed == ATTRIBUTE ? OP_TYPE : borrowed, 0, split);
    const field *from = pick(&t, borrowed, split, field_count);
    if (borrowed == GRAPH || !to || !from) {
        chain(&t, graph, other, split);
    } else if (borrowed == ATTRIBUTE) {
        insert_after(to, from);
    } else {
        take_text(to, from);
    }
    return write_file(file, out, max_size);
}
