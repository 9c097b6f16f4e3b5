// Everything that the library asks of the operating system. A port changes only this, os.c and os_threads.c.
#pragma once

#include "core/compiler.h"

#include <isobit/context.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

// The default isobit_allocator.
void *isobit_os_allocate(void *user, size_t bytes);
void isobit_os_release(void *user, void *memory);

// For memory that is about to be released. The allocator might otherwise keep its pages, with nothing that fits there.
void isobit_os_discard(void *memory, size_t bytes);

// NULL if the variable is not set.
EXPORTED const char *isobit_private_environment(const char *name);

// For the GPU libraries' tables of devices and kernels. They are inline so that the CPU library imports no lock.
typedef pthread_mutex_t os_mutex;
#define UNLOCKED_MUTEX PTHREAD_MUTEX_INITIALIZER
static inline void os_lock(os_mutex *mutex) { (void)pthread_mutex_lock(mutex); }
static inline void os_unlock(os_mutex *mutex) { (void)pthread_mutex_unlock(mutex); }

// From a clock that never goes back.
int64_t isobit_os_nanoseconds(void);

// Reads the start of a small text file as a string. Returns false if there is none to read.
bool isobit_os_read_text(const char *path, char *text, size_t size);

// These take only regular files, since reading a pipe or a device may never end.
isobit_status isobit_os_file_size(const char *path, int64_t *size);
isobit_status isobit_os_read_file(const char *path, int64_t offset, int64_t bytes, void *to);

// The same for a file that stays open, and so outlasts its name. `path` is for the messages.
isobit_status isobit_os_open(const char *path, int *file);
isobit_status isobit_os_read(int file, const char *path, int64_t offset, int64_t bytes, void *to);
void isobit_os_close(int file);

enum { OS_PATH_BYTES = 4096 };

// Finds the file that `neighbour` names by a relative path. With all links followed, it must lie beneath the folder of
// `neighbour`, or beneath that of the file which `neighbour` links to, as in a download cache.
isobit_status isobit_os_find_beside(const char *neighbour, const char *relative, char found[OS_PATH_BYTES]);

// The processor's features, as Linux gives them in AT_HWCAP. 0 on other systems.
unsigned long isobit_os_hardware_capabilities(void);

// OpenMP's threads. `run` is NULL without OpenMP, and in a forked child, which has its parent's record of the threads
// but not the threads themselves, and would wait for them for ever.
isobit_parallel_for isobit_os_thread_pool(void);
int isobit_os_default_threads(void);
