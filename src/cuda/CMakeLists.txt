macro(skip_library reason)
  if(NOT ISOBIT_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "ISOBIT_CUDA is ON, but ${reason}")
  endif()
  message(STATUS "Skipped libisobit_cuda: ${reason}")
  return()
endmacro()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  skip_library("nvcc was not found, or does not work with the host's compiler")
endif()

# Asked before the language is enabled, which fails outright if nvcc does not know an architecture.
set(oldest 12.3)
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE banner)
if(NOT banner MATCHES "release ([0-9.]+)")
  skip_library("${CMAKE_CUDA_COMPILER} is not nvcc")
elseif(CMAKE_MATCH_1 VERSION_LESS oldest)
  skip_library("nvcc is version ${CMAKE_MATCH_1}, and ${oldest} or later is needed")
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80 90) # Machine code for both, and PTX for Jetson Orin and for later GPUs.
endif()
enable_language(CUDA)
find_package(CUDAToolkit QUIET)
if(NOT TARGET CUDA::cudart_static OR NOT TARGET CUDA::cublas)
  skip_library("the toolkit of ${CMAKE_CUDA_COMPILER} lacks cuBLAS or the static runtime")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c *.cu persistent/*.c persistent/*.cu ../gpu/*.c ../gpu/*/*.c)
add_library(isobit_cuda ${sources})
add_library(isobit::cuda ALIAS isobit_cuda)
set_target_properties(isobit_cuda PROPERTIES EXPORT_NAME cuda LINKER_LANGUAGE C CUDA_STANDARD 17
                      CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY None)
target_include_directories(isobit_cuda PRIVATE ..)
# The static runtime looks for the driver only when it is first called, so the library loads without one.
target_link_libraries(isobit_cuda PUBLIC isobit PRIVATE CUDA::cudart_static CUDA::cublas ${libm} stdc++)

# Every fma is one that the source wrote, so that results have the CPU's bits.
set(options --threads=0 --fmad=false $<$<BOOL:${ISOBIT_WERROR}>:--Werror=all-warnings>)
target_compile_options(isobit_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${options}>")
