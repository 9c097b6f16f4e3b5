// Statuses, error messages and the version.
#ifndef ISOBIT_STATUS_H
#define ISOBIT_STATUS_H

#define ISOBIT_VERSION "0.2.0"

// A static library exports nothing, so two plug-ins in one process can each have their own version.
#if defined(ISOBIT_BUILDING_DLL)
#define ISOBIT_VISIBILITY __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32) && !defined(ISOBIT_BUILDING_STATIC)
#define ISOBIT_VISIBILITY __attribute__((visibility("default")))
#else
#define ISOBIT_VISIBILITY
#endif

#ifdef __cplusplus
#define ISOBIT_API extern "C" ISOBIT_VISIBILITY
#else
#define ISOBIT_API ISOBIT_VISIBILITY
#endif

// A call that does not return ISOBIT_OK has written nothing, unless a device failed under it.
typedef enum isobit_status {
    ISOBIT_OK = 0,
    ISOBIT_BAD_ARGUMENT,  // A wrong shape, value, pointer or overlap.
    ISOBIT_BAD_TYPE,      // A wrong element type.
    ISOBIT_UNSUPPORTED,   // A valid request that this processor or back end cannot serve.
    ISOBIT_OUT_OF_MEMORY, // The allocator failed, or the fixed scratch is too small.
    ISOBIT_DEVICE_ERROR,  // The GPU's driver or runtime reported a failure.
} isobit_status;

// Why this thread's latest failed call failed. The text lasts until its next failure.
ISOBIT_API const char *isobit_last_error(void);

// ISOBIT_VERSION as it was when the library was built.
ISOBIT_API const char *isobit_version(void);

#endif
