#include "command.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USAGE_ERROR = 2 };

static const struct {
    char letter;
    const char *name, *value, *help;
} known[] = {
    {'s', "shape", "NAME=SIZES", "an input's shape, as in audio=1x576, or the size of a named axis"},
    {'v', "value", "NAME=LIST", "an input's elements, repeated to fill it, as in sr=16000"},
    {'S', "state", "IN=OUT", "feed this output to that input after each call"},
    {'x', "time-axis", "NAME=N", "stream a model for whole sequences, along this axis of this input"},
    {'c', "streams", "N", "serve N streams in each call"},
    {'p', "precision", "TYPE", "store weights as f32 (the default), bf16, f16 or int8"},
    {'T', "seconds", "S", "time calls for this long (default 1)"},
    {'n', "top", "N", "list the N costliest nodes and primitives (default 10)"},
    {'a', "steps", NULL, "also list every step, in order"},
    {'d', "device", "NAME", "run on this CPU target or GPU, from `isobit info`"},
    {'t', "threads", "N", "use N threads (default 1)"},
    {'r', "rounds", "N", "go through the cases N times, with new random data each time"},
    {'L', "large", NULL, "add the cases that take seconds and gigabytes"},
    {'q', "quick", NULL, "run only a small workload or two of each operation"},
    {'b', "bits", NULL, "only find the hashes: run each case once, and without the reference"},
    {'f', "forward", NULL, "check only the forward passes that have the same bits on every device"},
    {'w', "save", "FOLDER", "save the models that the cases build there"},
    {'W', "sweep", "SEED", "time shapes that are drawn from this seed, in place of the listed ones"},
    {'l', "list", NULL, "print the names and run nothing"},
    {'j', "json", NULL, "print JSON, one object a line"},
    {'h', "help", NULL, "print this"},
};

void quit(const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)fputs("isobit: ", stderr);
    (void)vfprintf(stderr, format, values);
    (void)fputc('\n', stderr);
    va_end(values);
    exit(USAGE_ERROR);
}

void *allocate_zeroed(int64_t count, size_t size) {
    void *memory = calloc(count ? (size_t)count : 1, size);
    if (!memory) quit("out of memory for %zu bytes", (size_t)count * size);
    return memory;
}

// The stream remembers a failed write, so this one check covers every print before it.
static void check_output(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return;
    (void)fputs("isobit: could not write to standard output\n", stderr);
    _Exit(EXIT_FAILURE);
}

__attribute__((constructor)) static void check_output_at_exit(void) { (void)atexit(check_output); }

static int parse_count(const char *name, const char *text) {
    char *end;
    const long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > 1024) quit("--%s is \"%s\"; expected a number from 1 to 1024", name, text);
    return (int)count;
}

static double parse_seconds(const char *text) {
    char *end;
    const double seconds = strtod(text, &end);
    if (end == text || *end || !(seconds >= 0 && seconds <= 3600))
        quit("--seconds is \"%s\"; expected a number from 0 to 3600", text);
    return seconds;
}

static void add_setting(setting_list *list, const char *option, char *text) {
    char *equals = strrchr(text, '=');
    if (!equals) quit("--%s is \"%s\"; expected a name, then = and what to set it to", option, text);
    if (list->count == COUNT_OF(list->at)) quit("--%s is given more than %d times", option, list->count);
    *equals = 0;
    list->at[list->count].name = text;
    list->at[list->count++].value = equals + 1;
}

static _Noreturn void print_help(const char *help, const char *letters) {
    printf("%s\n%s", help,
           strstr(help, "FILTER") ? "A name is selected if it has every word of any one FILTER.\n\n" : "");
    for (int i = 0; i < COUNT_OF(known); i++)
        if (strchr(letters, known[i].letter))
            printf("  --%s %-*s %s\n", known[i].name, 16 - (int)strlen(known[i].name),
                   known[i].value ? known[i].value : "", known[i].help);
    exit(EXIT_SUCCESS);
}

request parse_request(int count, char **arguments, const char *letters, const char *help) {
    struct option taken[COUNT_OF(known) + 1] = {{0}}, *next = taken;
    for (int i = 0; i < COUNT_OF(known); i++)
        if (strchr(letters, known[i].letter))
            *next++ = (struct option){known[i].name, known[i].value != NULL, NULL, known[i].letter};

    request given = {.threads = 1, .rounds = 1, .seconds = 1, .top = 10};
    for (int letter; (letter = getopt_long(count, arguments, "h", taken, NULL)) != -1;) {
        switch (letter) {
        case 's': add_setting(&given.shapes, "shape", optarg); break;
        case 'v': add_setting(&given.values, "value", optarg); break;
        case 'S': add_setting(&given.states, "state", optarg); break;
        case 'x': add_setting(&given.time_axes, "time-axis", optarg); break;
        case 'c': given.streams = parse_count("streams", optarg); break;
        case 'p': given.precision = optarg; break;
        case 'T': given.seconds = parse_seconds(optarg); break;
        case 'n': given.top = parse_count("top", optarg); break;
        case 'a': given.steps = true; break;
        case 'd': given.device = optarg; break;
        case 't': given.threads = parse_count("threads", optarg); break;
        case 'r': given.rounds = parse_count("rounds", optarg); break;
        case 'L': given.large = true; break;
        case 'f': given.forward = true; break;
        case 'q': given.quick = true; break;
        case 'b': given.bits = true; break;
        case 'w': given.save = optarg; break;
        case 'W': given.sweep = parse_count("sweep", optarg); break;
        case 'l': given.list = true; break;
        case 'j': given.json = true; break;
        case 'h': print_help(help, letters);
        default: quit("--help lists the options");
        }
    }
    given.filters = arguments + optind;
    return given;
}

// Whole words only, so that "f16" does not select bf16, nor "T1" select T100.
static bool has_word(const char *name, const char *word, size_t length) {
    for (; *name; name += strspn(name, " ")) {
        if (strcspn(name, " ") == length && strncmp(name, word, length) == 0) return true;
        name += strcspn(name, " ");
    }
    return false;
}

static bool matches(const char *name, const char *filter) {
    for (filter += strspn(filter, " "); *filter; filter += strspn(filter, " ")) {
        if (!has_word(name, filter, strcspn(filter, " "))) return false;
        filter += strcspn(filter, " ");
    }
    return true;
}

bool is_selected(const request *given, const char *name) {
    for (char *const *filter = given->filters; *filter; filter++)
        if (matches(name, *filter)) return true;
    return !given->filters[0];
}
