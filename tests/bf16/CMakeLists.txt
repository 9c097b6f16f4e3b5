add_executable(bf16_sweep EXCLUDE_FROM_ALL sweep.c)
target_link_libraries(bf16_sweep PRIVATE isobit_tools)

add_executable(bf16_table table.c)
target_link_libraries(bf16_table PRIVATE isobit_tools)
add_script_test(bf16_digests digests.cmake TABLE=bf16_table)
set_tests_properties(bf16_digests PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped:")

add_subdirectory(user)
