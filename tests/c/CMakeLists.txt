find_package(Threads REQUIRED)
add_executable(isobit_tests allocations.c damage.c damaged_calls.c main.c memory.c model_files.c models.c plan_subjects.c
  plans.c refusals.c threads.c thread_count.c views.c ${PROJECT_SOURCE_DIR}/src/core/cgroup.c)
target_link_libraries(isobit_tests PRIVATE isobit_tools Threads::Threads)
add_test(NAME interface COMMAND isobit_tests)

add_test(NAME command COMMAND ${CMAKE_COMMAND} -DISOBIT=$<TARGET_FILE:isobit_command> -DEXAMPLE=$<TARGET_FILE:stream_lstm>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/command.cmake)

add_executable(isobit_write_model write_model.c)
target_link_libraries(isobit_write_model PRIVATE isobit_tools)
add_test(NAME model_command COMMAND ${CMAKE_COMMAND} -DISOBIT=$<TARGET_FILE:isobit_command> -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}
  -DWRITE=$<TARGET_FILE:isobit_write_model> -DKEYPAD=$<TARGET_FILE:keypad> -DFIRST_MODEL=$<TARGET_FILE:first_model>
  -DCALLBACK=$<TARGET_FILE:audio_callback> -P ${CMAKE_CURRENT_SOURCE_DIR}/model_command.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

if(CMAKE_C_FLAGS MATCHES "-fsanitize")
  target_compile_definitions(isobit_tests PRIVATE SANITIZED)
elseif(BUILD_SHARED_LIBS AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_test(NAME imports COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:isobit>
    -P ${CMAKE_CURRENT_SOURCE_DIR}/imports.cmake)
endif()

if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
  add_executable(isobit_fuzzer damage.c damaged_calls.c fuzz.c)
  target_link_libraries(isobit_fuzzer PRIVATE isobit_tools -fsanitize=fuzzer)
  add_executable(isobit_model_fuzzer fuzz_model.c fuzz_model_mutator.c)
  target_link_libraries(isobit_model_fuzzer PRIVATE isobit_tools -fsanitize=fuzzer)
  set_source_files_properties(fuzz_model.c fuzz_model_mutator.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()
