// From the bytes of a file to an isobit_model.
#pragma once

#include "onnx/model.h"
#include "onnx/protobuf.h"

// Equal strings are one symbol.
typedef struct symbol {
    uint64_t hash;
    int64_t length;
    const char *text;

    int slot;
    int graph;                       // The graph that gave it that slot, or 0.
    struct local_function *function; // With this name, in any domain.
    bool is_listed;                  // As unsupported.
} symbol;

typedef struct parser {
    failure *on_failure;
    isobit_model *model;
    const char *path;      // NULL for a model from bytes.
    struct snapshot *file; // Of the whole of that.
    int open_files;
    pool memory; // For what the model does not keep.

    symbol **symbols;
    int64_t symbol_count, capacity;
} parser;

symbol *isobit_intern(parser *p, message text);

static inline const char *text_field(parser *p, message whole, uint64_t number) {
    return isobit_intern(p, field_of(whole, number))->text;
}

// Adds to the model's list, unless it is there already.
COLD_PRINTF(2) void isobit_note_unsupported(parser *p, const char *format, ...);

// Notes a type that is not supported.
isobit_type isobit_read_type(parser *p, int64_t number);

// A tensor of an unsupported kind is noted, and absent.
onnx_tensor isobit_parse_tensor(parser *p, message tensor);

void isobit_parse_model(parser *p, message file);
