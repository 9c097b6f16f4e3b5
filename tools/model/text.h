// Printing names that come from a model's file, which may hold any bytes.
#pragma once

#include <stdio.h>

// Control characters, and bytes that are not UTF-8, are printed as \xNN. Returns the number of characters printed.
int print_text(FILE *to, const char *text);

// The same on standard output, followed by spaces up to `width`.
void print_padded(const char *text, int width);

// A JSON string, with its quotes. A byte that is not UTF-8 becomes U+FFFD.
void print_json_string(const char *text);

// Ends the program with the library's latest error, which may quote the file.
_Noreturn void quit_with_last_error(const char *advice);
