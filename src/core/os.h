// Everything that the library asks of the operating system. A port changes only this and the folder os.
#pragma once

#include "core/compiler.h"

#include <isobit/context.h>
#include <stdbool.h>
#include <stdint.h>

// The default isobit_allocator.
void *isobit_os_allocate(void *user, size_t bytes);
void isobit_os_release(void *user, void *memory);

// For memory that is about to be released. The allocator might otherwise keep its pages, with nothing that fits there.
void isobit_os_discard(void *memory, size_t bytes);

// NULL if the variable is not set.
EXPORTED const char *isobit_private_environment(const char *name);

// From a clock that never goes back.
int64_t isobit_os_nanoseconds(void);

// Reads the start of a small text file as a string. Returns false if there is none to read. Not on Windows.
bool isobit_os_read_text(const char *path, char *text, size_t size);

// Paths are UTF-8 on Windows, and any bytes elsewhere.
enum { OS_PATH_BYTES = 4096 };
#ifdef _WIN32
#define OS_SEPARATORS "/\\"
#define OS_HAS_DRIVES true
#else
#define OS_SEPARATORS "/"
#define OS_HAS_DRIVES false
#endif

// Whether a file can be found beside another.
#ifdef __wasi__
#define OS_HAS_FOLDERS false
#else
#define OS_HAS_FOLDERS true
#endif

// The absolute path, with all links followed.
isobit_status isobit_os_real_path(const char *path, char real[OS_PATH_BYTES]);

// It takes only regular files, since reading a pipe or a device may never end.
isobit_status isobit_os_file_size(const char *path, int64_t *size);

// An open file outlasts its name, and threads may read it at once. A read's `path` is for the messages.
typedef intptr_t os_file;
isobit_status isobit_os_open(const char *path, os_file *file);
isobit_status isobit_os_read(os_file file, const char *path, int64_t offset, int64_t bytes, void *to);
void isobit_os_close(os_file file);

// What each system says of a file that it cannot use.
#define CANNOT_READ "cannot read \"%.500s\": %s"
#define NOT_REGULAR "\"%.500s\" is a folder, pipe or device; expected a regular file"
#define CUT_SHORT "\"%.500s\" was cut short while it was being read"

// The processor's features, as Linux gives them in AT_HWCAP. 0 on other systems.
unsigned long isobit_os_hardware_capabilities(void);

// OpenMP's threads. `run` is NULL without OpenMP, and in a forked child, which has its parent's record of the threads
// but not the threads themselves, and would wait for them for ever.
isobit_parallel_for isobit_os_thread_pool(void);
int isobit_os_default_threads(void);
