// The strings of a file.
#include "graph/hash.h"
#include "onnx/parser.h"

#include <stdarg.h>
#include <stdio.h>

static symbol **place_of(const parser *p, uint64_t hash, message text) {
    for (uint64_t index = hash;; index++) {
        symbol **place = &p->symbols[index & (uint64_t)(p->capacity - 1)];
        const symbol *s = *place;
        if (!s || (s->hash == hash && s->length == bytes_in(text) && memcmp(s->text, text.at, (size_t)s->length) == 0))
            return place;
    }
}

static message text_of(const char *text, int64_t length) {
    return (message){(const uint8_t *)text, (const uint8_t *)text + length, NULL};
}

static void grow(parser *p) {
    symbol **old = p->symbols;
    const int64_t count = p->capacity;
    p->capacity = imax(2 * count, 256);
    p->symbols = NEW(&p->memory, symbol *, p->capacity);
    for (int64_t i = 0; i < count; i++)
        if (old[i]) *place_of(p, old[i]->hash, text_of(old[i]->text, old[i]->length)) = old[i];
}

symbol *isobit_intern(parser *p, message text) {
    if (!text.at) text = text_of("", 0);
    if (2 * p->symbol_count >= p->capacity) grow(p);
    hasher h = start_hash(p->model->store->hash_key);
    hash_bytes(&h, text.at, (size_t)bytes_in(text));
    const uint64_t hash = finish_hash(h);
    symbol **place = place_of(p, hash, text);
    if (*place) return *place;
    char *copy = memcpy(NEW(&p->model->memory, char, bytes_in(text) + 1), text.at, (size_t)bytes_in(text));
    CHECK(p, (int64_t)strlen(copy) == bytes_in(text), "the file is damaged: the name \"%.80s\" has a zero byte in it",
          copy);
    *place = NEW(&p->memory, symbol, 1);
    **place = (symbol){hash, bytes_in(text), .text = copy};
    p->symbol_count++;
    return *place;
}

void isobit_note_unsupported(parser *p, const char *format, ...) {
    char text[200];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    symbol *s = isobit_intern(p, text_of(text, (int64_t)strlen(text)));
    if (!s->is_listed) PUSH(&p->model->memory, p->model->unsupported, p->model->unsupported_count, s->text);
    s->is_listed = true;
}
