#include "core/files.h"
#include "core/status.h"

#include <stdio.h>

isobit_status isobit_read_file(const char *path, int64_t offset, int64_t bytes, void *to) {
    os_file file;
    TRY(isobit_os_open(path, &file));
    const isobit_status status = isobit_os_read(file, path, offset, bytes, to);
    isobit_os_close(file);
    return status;
}

static bool is_separator(char letter) { return letter && strchr(OS_SEPARATORS, letter); }

// With its last separator.
static int folder_length(const char *path) {
    size_t length = strlen(path);
    while (length > 0 && !is_separator(path[length - 1])) length--;
    return (int)length;
}

static bool lies_beneath(const char *path, const char *folder, size_t length) {
    return strncmp(path, folder, length) == 0 && (is_separator(folder[length - 1]) || is_separator(path[length]));
}

// Judges by the text alone, since even looking at a path outside the folder can reach the network.
static bool leads_downward(const char *relative) {
    for (const char *dots = relative; (dots = strstr(dots, "..")); dots++)
        if ((dots == relative || is_separator(dots[-1])) && (!dots[2] || is_separator(dots[2]))) return false;
    return *relative && !is_separator(*relative) && !(OS_HAS_DRIVES && strchr(relative, ':'));
}

isobit_status isobit_find_beside(const char *neighbour, const char *relative, char found[OS_PATH_BYTES]) {
    char joined[OS_PATH_BYTES], folder[OS_PATH_BYTES], target[OS_PATH_BYTES];
    bool is_beneath = leads_downward(relative);
    if (is_beneath) {
        const int length = snprintf(joined, sizeof joined, "%.*s%s", folder_length(neighbour), neighbour, relative);
        REQUIRE(length < (int)sizeof joined, "the path of \"%.500s\" is too long", relative);
        TRY(isobit_os_real_path(joined, found));
        (void)snprintf(joined, sizeof joined, "%.*s", folder_length(neighbour), neighbour);
        TRY(isobit_os_real_path(*joined ? joined : ".", folder));
        TRY(isobit_os_real_path(neighbour, target));
        is_beneath =
            lies_beneath(found, folder, strlen(folder)) || lies_beneath(found, target, (size_t)folder_length(target));
    }
    REQUIRE(is_beneath, "the file \"%.500s\" lies outside the model's folder; expected it beneath that", relative);
    return ISOBIT_OK;
}
