find_path(ONEDNN_HEADERS dnnl.h PATHS ${ISOBIT_ONEDNN}/include NO_DEFAULT_PATH REQUIRED)
find_library(ONEDNN_LIBRARY dnnl PATHS ${ISOBIT_ONEDNN}/lib NO_DEFAULT_PATH REQUIRED)

add_executable(versus_onednn linear.c main.c norm.c program.c recurrent.c)
# Last, or the other packages' headers there would hide the compiler's own.
target_compile_options(versus_onednn PRIVATE -idirafter ${ONEDNN_HEADERS})
target_link_libraries(versus_onednn PRIVATE isobit_tools ${ONEDNN_LIBRARY})
target_link_options(versus_onednn PRIVATE -Wl,--allow-shlib-undefined)
