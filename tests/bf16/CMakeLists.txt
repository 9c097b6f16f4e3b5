add_executable(bf16_sweep EXCLUDE_FROM_ALL sweep.c)
target_link_libraries(bf16_sweep PRIVATE isobit_tools)

add_executable(bf16_table table.c)
target_link_libraries(bf16_table PRIVATE isobit_tools)
add_test(NAME bf16_digests COMMAND ${CMAKE_COMMAND} "-DTABLE=${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:bf16_table>"
  -P ${CMAKE_CURRENT_SOURCE_DIR}/digests.cmake)
set_tests_properties(bf16_digests PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped:")

add_subdirectory(user)
