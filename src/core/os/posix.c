// The clock and files, on Linux, macOS and WASI.
#include "core/integers.h"
#include "core/os.h"
#include "core/status.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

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
    return FAIL(ISOBIT_BAD_ARGUMENT, CANNOT_READ, path, strerror(errno));
}

isobit_status isobit_os_file_size(const char *path, int64_t *size) {
    struct stat facts;
    if (stat(path, &facts) != 0) return cannot_read(path);
    REQUIRE(S_ISREG(facts.st_mode), NOT_REGULAR, path);
    *size = facts.st_size;
    return ISOBIT_OK;
}

isobit_status isobit_os_open(const char *path, os_file *file) {
    *file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return *file < 0 ? cannot_read(path) : ISOBIT_OK;
}

void isobit_os_close(os_file file) { (void)close((int)file); }

isobit_status isobit_os_read(os_file file, const char *path, int64_t offset, int64_t bytes, void *to) {
    for (int64_t done = 0; done < bytes;) {
        const ssize_t count =
            pread((int)file, (char *)to + done, (size_t)imin(bytes - done, 1 << 30), (off_t)(offset + done));
        REQUIRE(count != 0, CUT_SHORT, path);
        if (count < 0 && errno != EINTR) return cannot_read(path);
        done += imax(count, 0);
    }
    return ISOBIT_OK;
}

isobit_status isobit_os_real_path(const char *path, char real[OS_PATH_BYTES]) {
#ifdef __wasi__
    *real = '\0';
    return FAIL(ISOBIT_UNSUPPORTED, CANNOT_READ, path, "WASI cannot follow links");
#else
    return realpath(path, real) ? ISOBIT_OK : cannot_read(path);
#endif
}
