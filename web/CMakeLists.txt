# The module that the JavaScript package loads.
add_executable(isobit_runtime binding.c)
target_link_libraries(isobit_runtime PRIVATE isobit)

set(exports malloc free isobit_last_error isobit_target_name isobit_model_input isobit_model_output
  isobit_runner_destroy isobit_runner_input isobit_runner_output isobit_runner_is_fixed isobit_runner_run
  isobit_runner_reset isobit_runner_reset_stream isobit_runner_take_state isobit_runner_delay)
list(TRANSFORM exports PREPEND LINKER:--export=)
target_link_options(isobit_runtime PRIVATE -mexec-model=reactor ${exports} LINKER:--strip-all,--compress-relocations)
set_target_properties(isobit_runtime PROPERTIES OUTPUT_NAME runtime)
