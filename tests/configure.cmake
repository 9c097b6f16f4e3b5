# Configuring with tools that are too old.
include(${CMAKE_CURRENT_LIST_DIR}/expect.cmake)

set(work ${CMAKE_CURRENT_BINARY_DIR}/old_tools)
file(REMOVE_RECURSE ${work})
set(configure ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/.. -DCMAKE_C_COMPILER=${CC} -DISOBIT_OPENCL=OFF
  -DISOBIT_OPENMP=OFF -DISOBIT_TOOLS=OFF)

file(WRITE ${work}/nvcc "#!/bin/sh\necho 'Cuda compilation tools, release 12.0, V12.0.76'\n")
file(CHMOD ${work}/nvcc PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
set(with_old_nvcc ${configure} -B ${work}/cuda -DCMAKE_CUDA_COMPILER=${work}/nvcc)
expect(0 "Skipped libisobit_cuda: nvcc is version 12.0" ${with_old_nvcc} -DISOBIT_CUDA=AUTO)
expect(1 "ISOBIT_CUDA is ON, but nvcc is version 12.0" ${with_old_nvcc} -DISOBIT_CUDA=ON)

# CMake reads a compiler's version from these macros.
expect(1 "The C compiler is version 9" ${configure} -B ${work}/c "-DCMAKE_C_FLAGS=-w -D__GNUC__=9 -D__clang_major__=9")
