#include "core/os.h"
#include "core/integers.h"
#include "core/status.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/mman.h>
#endif

// A recurrent step reads all its weights once, and in small pages large weights would not fit the TLB.
void *isobit_os_allocate(void *user, size_t bytes) {
    (void)user;
    char *memory = malloc(bytes);
#ifdef MADV_HUGEPAGE
    const size_t huge = 2 << 20, skipped = -(uintptr_t)memory % huge;
    if (memory && bytes >= 2 * huge) (void)madvise(memory + skipped, (bytes - skipped) / huge * huge, MADV_HUGEPAGE);
#endif
    return memory;
}

void isobit_os_release(void *user, void *memory) {
    (void)user;
    free(memory);
}

void isobit_os_discard(void *memory, size_t bytes) {
#ifdef __linux__
    const size_t page = 64 << 10, skipped = -(uintptr_t)memory % page; // No system's pages are larger.
    if (bytes >= 2 * page) (void)madvise((char *)memory + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
#else
    (void)memory, (void)bytes;
#endif
}

const char *isobit_private_environment(const char *name) { return getenv(name); }

int64_t isobit_os_nanoseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// Without stdio, which allocates and locks.
bool isobit_os_read_text(const char *path, char *text, size_t size) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    const ssize_t length = read(file, text, size - 1);
    (void)close(file);
    if (length <= 0) return false;
    text[length] = '\0';
    return true;
}

static isobit_status cannot_read(const char *path) {
    return FAIL(ISOBIT_BAD_ARGUMENT, "cannot read \"%.500s\": %s", path, strerror(errno));
}

isobit_status isobit_os_file_size(const char *path, int64_t *size) {
    struct stat facts;
    if (stat(path, &facts) != 0) return cannot_read(path);
    REQUIRE(S_ISREG(facts.st_mode), "\"%.500s\" is a folder, pipe or device; expected a regular file", path);
    *size = facts.st_size;
    return ISOBIT_OK;
}

isobit_status isobit_os_open(const char *path, int *file) {
    *file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return *file < 0 ? cannot_read(path) : ISOBIT_OK;
}

void isobit_os_close(int file) { (void)close(file); }

isobit_status isobit_os_read(int file, const char *path, int64_t offset, int64_t bytes, void *to) {
    for (int64_t done = 0; done < bytes;) {
        const ssize_t count =
            pread(file, (char *)to + done, (size_t)imin(bytes - done, 1 << 30), (off_t)(offset + done));
        REQUIRE(count != 0, "\"%.500s\" was cut short while it was being read", path);
        if (count < 0 && errno != EINTR) return cannot_read(path);
        done += imax(count, 0);
    }
    return ISOBIT_OK;
}

isobit_status isobit_os_read_file(const char *path, int64_t offset, int64_t bytes, void *to) {
    int file;
    TRY(isobit_os_open(path, &file));
    const isobit_status status = isobit_os_read(file, path, offset, bytes, to);
    isobit_os_close(file);
    return status;
}

// With its last slash.
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static bool shares_folder(const char *path, const char *file) {
    return strncmp(path, file, (size_t)folder_length(file)) == 0;
}

isobit_status isobit_os_find_beside(const char *neighbour, const char *relative, char found[OS_PATH_BYTES]) {
    char joined[OS_PATH_BYTES], folder[OS_PATH_BYTES + 1], target[OS_PATH_BYTES];
    bool is_beneath = *relative && *relative != '/';
    for (const char *dots = relative; (dots = strstr(dots, "..")); dots++)
        is_beneath &= (dots > relative && dots[-1] != '/') || (dots[2] && dots[2] != '/');
    if (is_beneath) {
        const int length = snprintf(joined, sizeof joined, "%.*s%s", folder_length(neighbour), neighbour, relative);
        REQUIRE(length < (int)sizeof joined, "the path of \"%.500s\" is too long", relative);
        if (!realpath(joined, found)) return cannot_read(joined);
        (void)snprintf(joined, sizeof joined, "%.*s.", folder_length(neighbour), neighbour);
        if (!realpath(joined, folder) || !realpath(neighbour, target)) return cannot_read(neighbour);
        if (folder[1]) memcpy(folder + strlen(folder), "/", 2);
        is_beneath = shares_folder(found, folder) || shares_folder(found, target);
    }
    REQUIRE(is_beneath, "the file \"%.500s\" lies outside the model's folder; expected it beneath that", relative);
    return ISOBIT_OK;
}

unsigned long isobit_os_hardware_capabilities(void) {
#ifdef __linux__
    return getauxval(AT_HWCAP);
#else
    return 0;
#endif
}
