find_path(ONEDNN_HEADERS dnnl.h PATHS ${ISOBIT_ONEDNN}/include NO_DEFAULT_PATH REQUIRED)
find_library(ONEDNN_LIBRARY dnnl PATHS ${ISOBIT_ONEDNN}/lib NO_DEFAULT_PATH REQUIRED)

add_library(onednn_peers STATIC linear.c norm.c program.c recurrent.c)
# Last, or the other packages' headers there would hide the compiler's own.
target_compile_options(onednn_peers PUBLIC -idirafter ${ONEDNN_HEADERS})
target_link_libraries(onednn_peers PUBLIC isobit_tools ${ONEDNN_LIBRARY})
# The C++ library must be the newer one beside oneDNN, and not the one that libisobit_cuda would load first.
target_link_options(onednn_peers PUBLIC -Wl,--allow-shlib-undefined,--no-as-needed,-l:libstdc++.so.6,--as-needed)

add_executable(versus_onednn main.c)
target_link_libraries(versus_onednn PRIVATE onednn_peers)

add_executable(onednn_agreement agreement.c agreement_recurrent.c)
target_link_libraries(onednn_agreement PRIVATE onednn_peers)
add_test(NAME onednn_agreement COMMAND onednn_agreement)
