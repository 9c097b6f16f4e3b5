foreach(name latency marked_calls scaling)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE isobit_tools)
endforeach()

if(TARGET isobit_cuda AND TARGET isobit_opencl)
  add_executable(opencl_versus_cuda opencl_versus_cuda.c)
  target_link_libraries(opencl_versus_cuda PRIVATE isobit_tools)
endif()

if(ISOBIT_ONEDNN)
  add_subdirectory(onednn)
endif()
