// Reading the kernel's small text files, without the allocations and locks of stdio.
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <unistd.h>

// Reads the start of the file as a string. Returns false if there is none to read.
static inline bool read_file(const char *path, char *text, size_t size) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    const ssize_t length = read(file, text, size - 1);
    (void)close(file);
    if (length <= 0) return false;
    text[length] = '\0';
    return true;
}
