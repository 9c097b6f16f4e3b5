// The clock and files, on Windows.
#include "core/integers.h"
#include "core/os.h"
#include "core/status.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

int64_t isobit_os_nanoseconds(void) {
    LARGE_INTEGER ticks, rate;
    (void)QueryPerformanceCounter(&ticks);
    (void)QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * 1000000000 + ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

static bool to_utf8(const wchar_t *wide, char *text, int size) {
    return WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide, -1, text, size, NULL, NULL) != 0;
}

static isobit_status cannot_read(const char *path, DWORD error) {
    enum { LETTERS = 256 };
    wchar_t wide[LETTERS] = L"";
    char cause[3 * LETTERS] = "";
    DWORD length =
        FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL, error, 0, wide, LETTERS, NULL);
    while (length > 0 && wcschr(L".\r\n", wide[length - 1])) wide[--length] = L'\0';
    (void)to_utf8(wide, cause, sizeof cause);
    return FAIL(ISOBIT_BAD_ARGUMENT, CANNOT_READ, path, cause);
}

// Others may still write, rename and delete it, as on other systems. The last flag lets a folder be opened.
static isobit_status open_handle(const char *path, DWORD access, HANDLE *handle) {
    wchar_t wide[OS_PATH_BYTES];
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide, OS_PATH_BYTES))
        return FAIL(ISOBIT_BAD_ARGUMENT, CANNOT_READ, path,
                    GetLastError() == ERROR_INSUFFICIENT_BUFFER ? "the path is too long" : "the path is not UTF-8");
    // Windows takes a path that starts with \\?\ as it stands. That is how one passes 260 characters.
    for (wchar_t *slash = wide; (slash = wcschr(slash, L'/'));) *slash = L'\\';
    *handle = CreateFileW(wide, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL, OPEN_EXISTING,
                          FILE_FLAG_BACKUP_SEMANTICS, NULL);
    return *handle == INVALID_HANDLE_VALUE ? cannot_read(path, GetLastError()) : ISOBIT_OK;
}

isobit_status isobit_os_real_path(const char *path, char real[OS_PATH_BYTES]) {
    HANDLE handle = NULL;
    wchar_t wide[OS_PATH_BYTES];
    TRY(open_handle(path, FILE_READ_ATTRIBUTES, &handle));
    const DWORD length = GetFinalPathNameByHandleW(handle, wide, OS_PATH_BYTES, FILE_NAME_NORMALIZED);
    const bool found = length > 0 && length < OS_PATH_BYTES && to_utf8(wide, real, OS_PATH_BYTES);
    const DWORD error = length >= OS_PATH_BYTES ? ERROR_FILENAME_EXCED_RANGE : GetLastError();
    (void)CloseHandle(handle);
    return found ? ISOBIT_OK : cannot_read(path, error);
}

isobit_status isobit_os_file_size(const char *path, int64_t *size) {
    HANDLE handle = NULL;
    BY_HANDLE_FILE_INFORMATION facts;
    TRY(open_handle(path, FILE_READ_ATTRIBUTES, &handle));
    const bool is_regular = GetFileType(handle) == FILE_TYPE_DISK && GetFileInformationByHandle(handle, &facts) &&
                            !(facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY);
    (void)CloseHandle(handle);
    REQUIRE(is_regular, NOT_REGULAR, path);
    *size = (int64_t)facts.nFileSizeHigh << 32 | facts.nFileSizeLow;
    return ISOBIT_OK;
}

isobit_status isobit_os_open(const char *path, os_file *file) {
    HANDLE handle = NULL;
    TRY(open_handle(path, GENERIC_READ, &handle));
    *file = (os_file)handle;
    return ISOBIT_OK;
}

void isobit_os_close(os_file file) { (void)CloseHandle((HANDLE)file); }

isobit_status isobit_os_read(os_file file, const char *path, int64_t offset, int64_t bytes, void *to) {
    for (int64_t done = 0; done < bytes;) {
        OVERLAPPED place = {.Offset = (DWORD)(offset + done), .OffsetHigh = (DWORD)((offset + done) >> 32)};
        DWORD count = 0;
        if (!ReadFile((HANDLE)file, (char *)to + done, (DWORD)imin(bytes - done, 1 << 30), &count, &place) &&
            GetLastError() != ERROR_HANDLE_EOF)
            return cannot_read(path, GetLastError());
        REQUIRE(count != 0, CUT_SHORT, path);
        done += count;
    }
    return ISOBIT_OK;
}
