#include "model/text.h"

#include <isobit/status.h>
#include <stdbool.h>
#include <stdlib.h>

// Returns the length of the character at `text`, or 0 if that is not UTF-8.
static int decode(const char *text, unsigned *code) {
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (*code < 0x80) return 1;
    if (*code < 0xC0 || *code >= 0xF8) return 0;
    const int length = *code < 0xE0 ? 2 : *code < 0xF0 ? 3 : 4;
    *code &= 0x7FU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        *code = *code << 6 | (bytes[i] & 0x3F);
    }
    return *code < least[length] || *code > 0x10FFFF || (*code >= 0xD800 && *code < 0xE000) ? 0 : length;
}

// Terminals obey C0 and C1 controls. The two later ranges break lines and reverse the direction of text.
static bool is_control(unsigned code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

int print_text(FILE *to, const char *text) {
    int printed = 0;
    while (*text) {
        unsigned code;
        const int length = decode(text, &code);
        if (length && !is_control(code)) {
            text += length;
            printed += fwrite(text - length, (size_t)length, 1, to) == 1;
        } else {
            printed += fprintf(to, "\\x%02x", (unsigned char)*text++);
        }
    }
    return printed;
}

void print_padded(const char *text, int width) {
    for (int printed = print_text(stdout, text); printed < width; printed++) (void)putchar(' ');
}

void print_json_string(const char *text) {
    (void)putchar('"');
    while (*text) {
        unsigned code;
        const int length = decode(text, &code);
        if (!length || is_control(code) || code == '"' || code == '\\') {
            printf("\\u%04x", length ? code : 0xFFFD);
        } else {
            printf("%.*s", length, text);
        }
        text += length ? length : 1;
    }
    (void)putchar('"');
}

void quit_with_last_error(const char *advice) {
    (void)fflush(stdout);
    (void)fputs("isobit: ", stderr);
    print_text(stderr, isobit_last_error());
    (void)fprintf(stderr, "\n%s", advice);
    exit(EXIT_FAILURE);
}
