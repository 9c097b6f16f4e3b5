// A TensorProto, whose elements may be raw bytes, a list of numbers, or part of another file.
#include "core/files.h"
#include "graph/shapes.h"
#include "onnx/weights.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    DIMS_FIELD = 1,
    DATA_TYPE = 2,
    FLOAT_DATA = 4,
    INT32_DATA = 5,
    INT64_DATA = 7,
    NAME = 8,
    RAW_DATA = 9,
    EXTERNAL_DATA = 13,
    DATA_LOCATION = 14
};

static const struct {
    const char *name;
    isobit_type type;
} data_types[] = {{"undefined", 0},
                  {"float", ISOBIT_F32},
                  {"uint8", ISOBIT_U8},
                  {"int8", ISOBIT_I8},
                  {"uint16", 0},
                  {"int16", 0},
                  {"int32", ISOBIT_I32},
                  {"int64", ISOBIT_I64},
                  {"string", 0},
                  {"bool", ISOBIT_BOOL},
                  {"float16", ISOBIT_F16},
                  {"double", 0},
                  {"uint32", 0},
                  {"uint64", 0},
                  {"complex64", 0},
                  {"complex128", 0},
                  {"bfloat16", ISOBIT_BF16}};

static bool is_listed(int64_t number) { return number >= 0 && number < COUNT_OF(data_types); }

isobit_type isobit_onnx_type(int64_t number) { return is_listed(number) ? data_types[number].type : ISOBIT_ABSENT; }

const char *isobit_onnx_type_name(int64_t number) {
    return is_listed(number) ? data_types[number].name : "of 8 bits or fewer";
}

isobit_type isobit_read_type(parser *p, int64_t number) {
    if (!isobit_onnx_type(number)) isobit_note_unsupported(p, "element type %s", isobit_onnx_type_name(number));
    return isobit_onnx_type(number);
}

static int64_t external_number(parser *p, const char *text) {
    char *end;
    const long long number = strtoll(text, &end, 10);
    CHECK(p, end != text && !*end && number >= 0 && number < MAX_SIZE,
          "an external weight's offset or length is \"%.40s\"; expected a size", text);
    return number;
}

typedef struct external_data {
    const char *path;
    int64_t offset, file_size;
} external_data;

static external_data find_external(parser *p, message tensor, const char *name, int64_t bytes) {
    const char *location = "";
    external_data found = {0};
    EACH_FIELD (entry, tensor, EXTERNAL_DATA) {
        const char *key = text_field(p, entry, 1), *text = text_field(p, entry, 2);
        if (strcmp(key, "location") == 0) location = text;
        if (strcmp(key, "offset") == 0) found.offset = external_number(p, text);
        if (strcmp(key, "length") == 0)
            CHECK(p, external_number(p, text) == bytes, "weight \"%.80s\" has %s external bytes; expected %" PRId64,
                  name, text, bytes);
    }
    CHECK(p, OS_HAS_FOLDERS, "weight \"%.80s\" is in the file \"%.200s\"; expected a model that holds its own weights",
          name, location);
    CHECK(p, p->path,
          "weight \"%.80s\" is in the file \"%.200s\"; expected the model to be loaded by its path, so that it can be "
          "found",
          name, location);
    char path[OS_PATH_BYTES];
    refuse_on_error(p->on_failure, isobit_find_beside(p->path, location, path));
    refuse_on_error(p->on_failure, isobit_os_file_size(path, &found.file_size));
    CHECK(p, bytes <= found.file_size - found.offset,
          "the file \"%.200s\" is cut short: it has %" PRId64 " bytes, and weight \"%.80s\" ends at %" PRId64, location,
          found.file_size, name, found.offset + bytes);
    found.path = isobit_intern(p, (message){(uint8_t *)path, (uint8_t *)path + strlen(path), NULL})->text;
    return found;
}

static uint64_t list_field_of(isobit_type type) {
    return type == ISOBIT_F32 ? FLOAT_DATA : type == ISOBIT_I64 ? INT64_DATA : INT32_DATA;
}

// Returns how many numbers there are, and writes them unless `to` is NULL. Processors are taken to be little-endian.
static int64_t read_list(message tensor, isobit_type type, char *to) {
    const int64_t size = isobit_type_size(type);
    int64_t count = 0;
    EACH_FIELD (numbers, tensor, list_field_of(type)) {
        for (; numbers.at < numbers.end; count++) {
            const uint64_t bits = type == ISOBIT_F32 ? read_fixed32(&numbers) : read_varint(&numbers);
            if (to) memcpy(to + count * size, &bits, (size_t)size);
        }
    }
    return count;
}

// The elements as they will lie in memory, if the file has them so. One packed list of floats is such a case.
static message raw_elements(message tensor, isobit_type type, int64_t bytes) {
    const message raw = field_of(tensor, RAW_DATA), floats = field_of(tensor, FLOAT_DATA);
    const bool is_packed = type == ISOBIT_F32 && count_fields(tensor, FLOAT_DATA) == 1 && bytes_in(floats) == bytes;
    return !raw.at && is_packed ? floats : raw;
}

static const constant_source *leave_external(parser *p, external_data external, int64_t bytes) {
    snapshot *own = isobit_take_snapshot(p, external.path, (range){external.offset, bytes});
    const uint8_t *first = (uint8_t *)data_of(own->copy);
    return isobit_leave_in_file(p, own, (message){first, first + bytes, NULL});
}

static bool read_shape(parser *p, message tensor, const char *name, dims *shape) {
    int64_t elements = 1;
    EACH_FIELD (sizes, tensor, DIMS_FIELD) {
        while (sizes.at < sizes.end) {
            if (shape->rank == ISOBIT_MAX_RANK) return false;
            const int64_t size = shape->at[shape->rank++] = (int64_t)read_varint(&sizes);
            elements = mul_sat(elements, imax(size, 1));
            CHECK(p, size >= 0 && elements <= MAX_ELEMENTS, "the file is damaged: tensor \"%.80s\" has shape %s", name,
                  DIMS_TEXT(*shape));
        }
    }
    return true;
}

onnx_tensor isobit_parse_tensor(parser *p, message tensor) {
    const char *name = text_field(p, tensor, NAME);
    const isobit_type type = isobit_read_type(p, integer_field(tensor, DATA_TYPE));
    dims shape = {0};
    const bool has_shape = read_shape(p, tensor, name, &shape);
    if (!has_shape) isobit_note_unsupported(p, "tensors of more than %d axes", ISOBIT_MAX_RANK);
    if (!type || !has_shape) return (onnx_tensor){0};

    // The size is checked against the file before any memory is taken for it.
    const int64_t count = product_of(shape), bytes = count * isobit_type_size(type);
    const message raw = raw_elements(tensor, type, bytes);
    const bool is_external = integer_field(tensor, DATA_LOCATION) == 1;
    const external_data external = is_external ? find_external(p, tensor, name, bytes) : (external_data){0};
    CHECK(p, is_external || (raw.at ? bytes_in(raw) == bytes : read_list(tensor, type, NULL) == count),
          "the file is damaged: the elements of tensor \"%.80s\" do not fill its shape, %s", name, DIMS_TEXT(shape));

    onnx_tensor made = {isobit_dense(NULL, type, shape.rank, shape.at), NULL};
    if (isobit_stays_in_file(p, bytes,
                             is_external         ? external.file_size
                             : raw.at && p->file ? p->file->bytes.count
                                                 : 0)) {
        made.source = is_external ? leave_external(p, external, bytes) : isobit_leave_in_file(p, p->file, raw);
        return made;
    }
    char *data = made.elements.data = isobit_pool_take_raw(&p->model->memory, bytes + OVERREAD_BYTES);
    memset(data + bytes, 0, OVERREAD_BYTES);
    if (is_external) {
        refuse_on_error(p->on_failure, isobit_read_file(external.path, external.offset, bytes, data));
    } else if (raw.at) {
        memcpy(data, raw.at, (size_t)bytes);
    } else {
        read_list(tensor, type, data);
    }
    return made;
}
