# A kernel's text is flattened by the C preprocessor, and embedded in the library.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cl)
foreach(kernel ${kernels})
  cmake_path(GET kernel STEM name)
  set(flat ${CMAKE_CURRENT_BINARY_DIR}/${name}.cl)
  add_custom_command(OUTPUT ${flat}.c BYPRODUCTS ${flat} DEPENDS ${kernel} embed.cmake late.h DEPFILE ${flat}.d VERBATIM
    COMMAND ${CMAKE_C_COMPILER} -E -P -undef -nostdinc -x c -D__OPENCL_C_VERSION__=120
            -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include -MD -MF ${flat}.d -MT ${flat}.c ${kernel} -o ${flat}
    COMMAND ${CMAKE_COMMAND} -DFILE=${flat} -DNAME=isobit_opencl_${name}_text -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)
  list(APPEND texts ${flat}.c)
endforeach()

# Apart from the rest, so that a test can list the kernels for other compilers.
add_library(isobit_opencl_kernels OBJECT kernels.c ${texts})
target_include_directories(isobit_opencl_kernels PRIVATE .. ../../include ${OpenCL_INCLUDE_DIRS})

file(GLOB sources CONFIGURE_DEPENDS ../gpu/*.c ../gpu/*/*.c)
add_library(isobit_opencl backend.c device.c launch.c memory.c on_chip.c ${sources} $<TARGET_OBJECTS:isobit_opencl_kernels>)
add_library(isobit::opencl ALIAS isobit_opencl)
target_include_directories(isobit_opencl PRIVATE ..)
target_link_libraries(isobit_opencl PUBLIC isobit PRIVATE OpenCL::OpenCL ${libm})
