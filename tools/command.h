// What the command's parts share: their options, and how they end. A program that links this fails if its
// standard output could not be written.
#pragma once

#include "core/integers.h"
#include "core/status.h"

#include <stddef.h>

// The NAME=VALUE of an option that may be repeated.
typedef struct setting_list {
    int count;
    struct {
        const char *name, *value;
    } at[256];
} setting_list;

typedef struct request {
    const char *device; // NULL for the default.
    const char *save;   // A folder, or NULL.
    int threads, rounds;
    int sweep; // A seed, or 0.
    bool json, large, bits, forward, quick, list;
    setting_list shapes, values, states, time_axes; // These and the next five are for a model.
    int streams;
    const char *precision;
    double seconds;
    int top;
    bool steps;
    char *const *filters; // Ends with NULL.
} request;

// Reads the options whose letters are in `letters`. On --help it prints `help` and those options, and exits.
request parse_request(int count, char **arguments, const char *letters, const char *help);

// Whether `name` has every word of one of the filters. Without filters, everything is selected.
bool is_selected(const request *given, const char *name);

_Noreturn void quit(const char *format, ...) COLD_PRINTF(1);

// Exits if there is no memory.
void *allocate_zeroed(int64_t count, size_t size);

int info_command(int count, char **arguments);
int check_command(int count, char **arguments);
int bench_command(int count, char **arguments);
int bench_model_command(int count, char **arguments);
int inspect_command(int count, char **arguments);
