add_executable(latency latency.c)
target_link_libraries(latency PRIVATE isobit_tools)

if(TARGET isobit_cuda AND TARGET isobit_opencl)
  add_executable(opencl_versus_cuda opencl_versus_cuda.c)
  target_link_libraries(opencl_versus_cuda PRIVATE isobit_tools)
endif()

if(ISOBIT_ONEDNN)
  add_subdirectory(onednn)
endif()
