add_executable(opencl_tests calls.c)
target_link_libraries(opencl_tests PRIVATE gpu_suites)
target_compile_definitions(opencl_tests PRIVATE
  USER_INCLUDES="-I ${PROJECT_SOURCE_DIR}/tests/bf16/user -I ${PROJECT_BINARY_DIR}/include")

add_executable(opencl_kernels kernels.c ${PROJECT_SOURCE_DIR}/src/gpu/job_types.c $<TARGET_OBJECTS:isobit_opencl_kernels>)
target_link_libraries(opencl_kernels PRIVATE isobit_tools)

# The other cases have a driver compile some two hundred kernels, so they are left to .ci/opencl.
add_test(NAME opencl COMMAND opencl_tests queue sub-buffers error: inline)
set_tests_properties(opencl PROPERTIES SKIP_RETURN_CODE 77)
