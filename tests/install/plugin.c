// A plug-in with its own copy of the static library. PLUGIN is what it exports.
#include <isobit/isobit.h>

#ifdef _WIN32
__declspec(dllexport)
#endif
    // Loads a file if there is one, and gives the library's last error.
    const char *PLUGIN(const char *path) {
    isobit_model *model;
    if (path && isobit_model_load(path, NULL, &model) == ISOBIT_OK) isobit_model_destroy(model);
    return isobit_last_error();
}
