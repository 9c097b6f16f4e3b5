add_executable(cuda_tests main.c calls.c channel_rows.c contexts.c dense_tiles.c huge.c recurrent.c)
target_link_libraries(cuda_tests PRIVATE gpu_suites)

add_executable(cuda_context_errors context_errors.c)
target_link_libraries(cuda_context_errors PRIVATE gpu_suites)

add_executable(cuda_quotients quotients.cu)
target_include_directories(cuda_quotients PRIVATE ../../src ../../include)
target_compile_features(cuda_quotients PRIVATE cuda_std_17)
target_compile_options(cuda_quotients PRIVATE --fmad=false)

add_test(NAME cuda_quotients COMMAND cuda_quotients)
add_test(NAME cuda_context_errors COMMAND cuda_context_errors)
add_test(NAME cuda COMMAND cuda_tests)
add_test(NAME cuda_sm_80 COMMAND cuda_tests norm recurrent)
add_test(NAME cuda_general_path COMMAND cuda_tests recurrent)
set_tests_properties(cuda_sm_80 PROPERTIES ENVIRONMENT ISOBIT_CUDA_TARGET=sm_80)
set_tests_properties(cuda_general_path PROPERTIES ENVIRONMENT ISOBIT_CUDA_TARGET=general)
set_tests_properties(cuda cuda_sm_80 cuda_general_path cuda_quotients PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
