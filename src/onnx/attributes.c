// A node's attributes, and the inputs that stand in for them.
#include "onnx/operators.h"

int isobit_place_among(const char *word, const char *words) {
    const size_t length = strlen(word);
    for (int place = 0; words && *words; place++) {
        size_t own = 0;
        while (words[own] && words[own] != ' ') own++;
        if (own == length && memcmp(words, word, length) == 0) return place;
        words += own + (words[own] == ' ');
    }
    return -1;
}

bool isobit_takes_attribute(const onnx_operator *operator, const char * name) {
    return isobit_place_among(name, operator->attributes) >= 0;
}

// The file's own strings are interned and may be very long, so their pointers are compared.
static const onnx_attribute *find_in(attribute_list list, const char *name, bool is_from_file) {
    for (int i = 0; i < list.count; i++)
        if (is_from_file ? list.at[i].name == name : strcmp(list.at[i].name, name) == 0) return &list.at[i];
    return NULL;
}

static const onnx_attribute *resolve(const invocation *op, const char *name, bool is_from_file) {
    const onnx_attribute *a = find_in(op->node->attributes, name, is_from_file);
    if (a && a->reference) a = op->caller ? resolve(op->caller, a->reference, true) : NULL;
    if (!a && op->node->function) a = find_in(op->node->function->defaults, name, is_from_file);
    return a && !a->reference && !(a->graph && op->node->function) ? a : NULL;
}

const onnx_attribute *isobit_attribute(const invocation *op, const char *name, attribute_type type) {
    static const char *const names[] = {"",        "a float", "an integer", "a string", "a tensor",
                                        "a graph", "floats",  "integers",   "strings"};
    const onnx_attribute *a = resolve(op, name, false);
    CHECK(op, !a || a->type == type, "the attribute %s has the wrong type; expected %s", name, names[type]);
    if (a) isobit_charge_planning(op->g, a->count);
    return a;
}

const onnx_attribute *isobit_required_attribute(const invocation *op, const char *name, attribute_type type) {
    const onnx_attribute *a = isobit_attribute(op, name, type);
    CHECK(op, a, "the attribute %s is missing", name);
    return a;
}

int isobit_choice(const invocation *op, const char *name, const char *choices) {
    const onnx_attribute *a = isobit_attribute(op, name, STRING);
    if (!a || a->count == 0 || !*a->strings[0]) return 0;
    const int place = isobit_place_among(a->strings[0], choices);
    if (place < 0) UNSUPPORTED(op, "%s is \"%.60s\"; expected one of: %s", name, a->strings[0], choices);
    return place;
}

integers isobit_integers(const invocation *op, const char *name, int input_index) {
    static const int64_t nothing;
    const value x = optional_input(op, input_index);
    if (is_present(x)) {
        if (x.type != ISOBIT_I32) isobit_expect_type(op->g, name, x, ISOBIT_I64);
        return (integers){count_of(x), isobit_elements(op->g, x, ISOBIT_I64, name)};
    }
    const onnx_attribute *a = isobit_attribute(op, name, INTS);
    return a ? (integers){a->count, a->count ? a->ints : &nothing} : (integers){0};
}

dims isobit_short_list(const invocation *op, const char *name, int input_index) {
    const integers list = isobit_integers(op, name, input_index);
    CHECK(op, list.at, "%s is missing", name);
    check_rank_limit(op->g, list.count);
    dims result = {.rank = (int)list.count};
    memcpy(result.at, list.at, (size_t)list.count * sizeof *list.at);
    return result;
}

int64_t isobit_known_integer(const invocation *op, const char *name, value x) {
    CHECK(op, count_of(x) == 1, "%s has shape %s; expected one element", name, SHAPE_TEXT(x));
    return *(const int64_t *)isobit_elements(op->g, x, ISOBIT_I64, name);
}

int isobit_axis(const invocation *op, int64_t axis, int rank) {
    CHECK(op, axis >= -rank && axis < rank, "an axis is %" PRId64 "; expected one of %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

axis_set isobit_axes(const invocation *op, integers axes, int rank) {
    axis_set set = 0;
    for (int64_t i = 0; i < axes.count; i++) set |= 1U << isobit_axis(op, axes.at[i], rank);
    return set;
}
