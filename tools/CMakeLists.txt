# Everything but main, so that the tests and the comparison with oneDNN can use it too.
file(GLOB sources CONFIGURE_DEPENDS command.c device.c info.c bench/*.c check/*.c fixture/*.c model/*.c
  order/*.c reference/*.c)
add_library(isobit_tools STATIC ${sources})
target_include_directories(isobit_tools PUBLIC . ../src)
target_link_libraries(isobit_tools PUBLIC isobit ${libm})
target_compile_options(isobit_tools PRIVATE $<$<CONFIG:Release>:-O2>)
set_source_files_properties(bench/limits.c PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

if(ISOBIT_OPENMP)
  find_package(OpenMP COMPONENTS C QUIET)
  target_link_libraries(isobit_tools PUBLIC $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_C>)
endif()

if(TARGET isobit_cuda AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cuda_device.c)
  find_package(CUDAToolkit REQUIRED)
  target_sources(isobit_tools PRIVATE cuda_device.c)
  target_compile_definitions(isobit_tools PRIVATE WITH_CUDA)
  target_link_libraries(isobit_tools PUBLIC isobit_cuda CUDA::cudart_static)
endif()

if(TARGET isobit_opencl)
  find_package(OpenCL REQUIRED)
  target_sources(isobit_tools PRIVATE opencl_device.c)
  target_compile_definitions(isobit_tools PRIVATE WITH_OPENCL)
  target_link_libraries(isobit_tools PUBLIC isobit_opencl OpenCL::OpenCL)
endif()

add_program(isobit_command main.c)
target_link_libraries(isobit_command PRIVATE isobit_tools)
set_target_properties(isobit_command PROPERTIES OUTPUT_NAME isobit)

if(NOT SKBUILD)
  set_target_properties(isobit_command PROPERTIES INSTALL_RPATH ${origin}/../${CMAKE_INSTALL_LIBDIR})
  install(TARGETS isobit_command)
endif()
