# A kernel's text is flattened by the C preprocessor, and embedded in the library.
#
# OpenCL C cannot parse the host's headers, with their doubles and function pointers. So the preprocessor finds these
# stand-ins first, which have only the constants.
set(stand_ins ${CMAKE_CURRENT_BINARY_DIR}/constants)
foreach(header math.h stdbool.h stdint.h string.h)
  file(CONFIGURE OUTPUT ${stand_ins}/${header} CONTENT "")
endforeach()
file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/isobit/*.h ${PROJECT_SOURCE_DIR}/src/core/*.h ${PROJECT_SOURCE_DIR}/src/ops/*.h)
list(FILTER headers EXCLUDE REGEX "/(activation|compiler|indexing)\\.h$") # Kernels take these whole.
foreach(header ${headers})
  file(READ ${header} text)
  string(REGEX REPLACE "//[^\n]*" "" text "${text}")
  string(REGEX MATCHALL "\n(#include (\"|<isobit)[^\n]+|#define [A-Z_]+ [0-9]+|(typedef )?enum [^;]+)" kept "${text}")
  list(TRANSFORM kept APPEND "@end@" REGEX "^\n[^#]")
  list(JOIN kept "" kept)
  string(REGEX MATCH "(isobit|core|ops)(/recurrent)?/[^/]+$" name ${header})
  set(end ";")
  file(CONFIGURE OUTPUT ${stand_ins}/${name} CONTENT "#pragma once${kept}\n" @ONLY)
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})

file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cl)
foreach(kernel ${kernels})
  cmake_path(GET kernel STEM name)
  set(flat ${CMAKE_CURRENT_BINARY_DIR}/${name}.cl)
  add_custom_command(OUTPUT ${flat}.c BYPRODUCTS ${flat} DEPENDS ${kernel} embed.cmake late.h DEPFILE ${flat}.d VERBATIM
    COMMAND ${CMAKE_C_COMPILER} -E -P -undef -nostdinc -x c -D__OPENCL_C_VERSION__=120 -I${stand_ins}
            -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include -MD -MF ${flat}.d -MT ${flat}.c ${kernel} -o ${flat}
    COMMAND ${CMAKE_COMMAND} -DFILE=${flat} -DNAME=isobit_opencl_${name}_text -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)
  list(APPEND texts ${flat}.c)
endforeach()

# Apart from the rest, so that a test can list the kernels for other compilers.
add_library(isobit_opencl_kernels OBJECT kernels.c ${texts})
target_include_directories(isobit_opencl_kernels PRIVATE .. ../../include ${OpenCL_INCLUDE_DIRS})

file(GLOB sources CONFIGURE_DEPENDS ../gpu/*.c ../gpu/norm/*.c ../gpu/recurrent/*.c)
add_library(isobit_opencl address.c backend.c device.c launch.c on_chip.c ${sources} $<TARGET_OBJECTS:isobit_opencl_kernels>)
add_library(isobit::opencl ALIAS isobit_opencl)
target_include_directories(isobit_opencl PRIVATE ..)
target_link_libraries(isobit_opencl PUBLIC isobit PRIVATE OpenCL::OpenCL m)
# The driver calls back when a buffer is deleted, which may be after the library was closed.
target_link_options(isobit_opencl PRIVATE $<$<PLATFORM_ID:Linux,Android>:LINKER:-z,nodelete>)
