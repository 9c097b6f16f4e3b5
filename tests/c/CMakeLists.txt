find_package(Threads REQUIRED)
add_executable(isobit_tests allocations.c damage.c damaged_calls.c main.c memory.c model_files.c models.c plan_subjects.c
  plans.c refusals.c software_fma.c threads.c thread_count.c views.c)
if(NOT WIN32)
  target_sources(isobit_tests PRIVATE ${PROJECT_SOURCE_DIR}/src/core/os/cgroup.c) # It is hidden in the library.
endif()
target_link_libraries(isobit_tests PRIVATE isobit_tools Threads::Threads)
add_test(NAME interface COMMAND isobit_tests)

add_script_test(command command.cmake ISOBIT=isobit_command EXAMPLE=stream_lstm)

add_program(isobit_write_model write_model.c)
target_link_libraries(isobit_write_model PRIVATE isobit_tools)
add_script_test(model_command model_command.cmake ISOBIT=isobit_command WRITE=isobit_write_model KEYPAD=keypad
  FIRST_MODEL=first_model CALLBACK=audio_callback)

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
