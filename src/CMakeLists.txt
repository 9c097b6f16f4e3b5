# Asks the compiler, which knows better than the system's name does what it builds for.
include(CheckCSourceCompiles)
function(check_condition result condition)
  check_c_source_compiles("#if ${condition}\nint main(void) { return 0; }\n#endif" ${result})
endfunction()
check_condition(ISOBIT_HAS_AVX "__x86_64__")
check_condition(ISOBIT_HAS_NEON "__AARCH64EL__")
check_condition(ISOBIT_HAS_VFP "__arm__ && __ARM_PCS_VFP && __linux__")
check_condition(ISOBIT_IS_WASM "__wasm__")
check_condition(ISOBIT_IS_RISCV "__riscv")
check_condition(ISOBIT_HAS_RVV "__riscv_xlen == 64 && __linux__ && __clang_major__ >= 19")

file(GLOB sources CONFIGURE_DEPENDS core/*.c core/os/*.c ops/*.c ops/*/*.c cpu/*.c cpu/*/*.c api/*.c graph/*.c graph/*/*.c onnx/*.c onnx/*/*.c)
list(FILTER sources EXCLUDE REGEX "/cpu/kernels/[^/]*$") # Those are compiled once for each target.
list(FILTER sources EXCLUDE REGEX "/core/os/(posix|cgroup|windows)\\.c$")
if(WIN32)
  list(APPEND sources core/os/windows.c)
else()
  list(APPEND sources core/os/posix.c core/os/cgroup.c)
endif()
add_library(isobit ${sources})
add_library(isobit::isobit ALIAS isobit)
target_include_directories(isobit PRIVATE . PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(isobit PRIVATE ${libm})
set_source_files_properties(core/os/posix.c PROPERTIES COMPILE_DEFINITIONS _FILE_OFFSET_BITS=64)
if(NOT BUILD_SHARED_LIBS)
  add_compile_definitions(ISOBIT_BUILDING_STATIC)
elseif(WIN32)
  set_target_properties(isobit PROPERTIES DEFINE_SYMBOL ISOBIT_BUILDING_DLL PREFIX "")
  target_link_options(isobit PRIVATE -static-libgcc)
endif()

# Loading and planning pass many structs by value, and would otherwise be half of the library.
file(GLOB planning CONFIGURE_DEPENDS graph/*.c graph/*/*.c onnx/*.c onnx/*/*.c)
list(FILTER planning EXCLUDE REGEX "/(program|runner)\\.c$")
set_source_files_properties(${planning} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:$<IF:$<BOOL:${ISOBIT_IS_WASM}>,-Oz,-Os>>)

# Compiles kernels over cpu/simd/<layer>.h. Only they get the flags, so the rest of the library runs on any processor.
function(add_kernels name target layer kernels)
  add_library(isobit_${name} OBJECT ${kernels})
  target_include_directories(isobit_${name} PRIVATE . ../include)
  target_compile_definitions(isobit_${name} PRIVATE TARGET=${target} VARIANT=${name} TARGET_HEADER="cpu/simd/${layer}.h")
  target_compile_options(isobit_${name} PRIVATE -O2 -ftree-vectorize -fno-trapping-math ${ARGN})
  if(CMAKE_C_COMPILER_ID MATCHES Clang AND NOT "-DKEPT_SMALL" IN_LIST ARGN AND NOT CMAKE_C_FLAGS MATCHES KEPT_SMALL)
    target_compile_options(isobit_${name} PRIVATE "SHELL:-mllvm -inlinehint-threshold=1000000") # See simd/unrolling.h.
  endif()
  target_sources(isobit PRIVATE $<TARGET_OBJECTS:isobit_${name}>)
endfunction()

function(add_cpu_target name layer)
  file(GLOB kernels CONFIGURE_DEPENDS cpu/kernels/*.c)
  add_kernels(${name} ${name} ${layer} "${kernels}" ${ARGN})
endfunction()

# A variant has int8 instructions of its own, and shares its target's other kernels.
function(add_int8_variant name target)
  add_kernels(${name} ${target} ${target} "cpu/kernels/gemm_int8.c;cpu/kernels/table.c" ${ARGN})
endfunction()

# Every page downloads the code, so the kernels that `small_files` matches are built for size.
function(add_wasm_target name small_files)
  file(GLOB fast CONFIGURE_DEPENDS cpu/kernels/*.c)
  set(small ${fast})
  list(FILTER fast EXCLUDE REGEX "/(${small_files})\\.c$")
  list(REMOVE_ITEM small ${fast})
  add_kernels(${name} ${name} wasm "${fast}" -Os ${ARGN})
  add_kernels(${name}_small ${name} wasm "${small}" -Os -DKEPT_SMALL ${ARGN})
endfunction()

# GCC would keep the int8 tile's sums twice over, as integers and as floats, and spill them.
set_source_files_properties(cpu/kernels/gemm_int8.c PROPERTIES COMPILE_OPTIONS $<$<C_COMPILER_ID:GNU>:-fno-tree-pre>)

# Where nearly every processor has a better target, the portable one is built for size. Linux on RISC-V allows scalars of
# any alignment.
if(ISOBIT_IS_WASM)
  target_sources(isobit PRIVATE core/os/wasi/setjmp.c)
  target_compile_options(isobit PRIVATE $<$<CONFIG:Release>:-Oz>)
elseif(ISOBIT_HAS_AVX OR ISOBIT_HAS_NEON OR ISOBIT_HAS_VFP)
  add_cpu_target(portable portable -Os -DKEPT_SMALL)
elseif(ISOBIT_IS_RISCV AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_cpu_target(portable portable -mno-strict-align)
else()
  add_cpu_target(portable portable)
endif()

if(ISOBIT_HAS_AVX)
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    # Unless asked, GCC leaves long chains one after another, builds vector constants from integer registers inside
    # loops, and copies small structs with instructions that take dozens of cycles to start.
    set_property(SOURCE cpu/kernels/bf16.c cpu/kernels/cell.c cpu/kernels/gemm_int8.c cpu/kernels/lrn.c
      cpu/kernels/norm_pipeline.c cpu/kernels/small_layer.c APPEND PROPERTY COMPILE_OPTIONS -fschedule-insns -fsched-pressure)
    add_compile_options($<$<COMPILE_LANGUAGE:C>:-mtune-ctrl=^inter_unit_moves_to_vec>)
    target_compile_options(isobit PRIVATE -mmemcpy-strategy=vector_loop:512:noalign,libcall:-1:noalign
                                          -mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign)
  endif()
  if(WIN32 AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # There GCC spills wide vectors with aligned moves, to a stack that it has not aligned.
    list(APPEND avx2 -Wa,-muse-unaligned-vector-move)
    list(APPEND avx512 -Wa,-muse-unaligned-vector-move)
  endif()
  add_cpu_target(avx2 avx2 ${avx2})
  add_cpu_target(avx512 avx512 ${avx512})
  add_int8_variant(avx512vnni avx512 ${avx512} -mavx512vnni)
  target_compile_definitions(isobit PRIVATE WITH_AVX)
elseif(ISOBIT_HAS_NEON)
  add_cpu_target(neon neon)
  add_int8_variant(neondot neon -march=armv8.2-a+dotprod)
  target_compile_definitions(isobit PRIVATE WITH_NEON)
elseif(ISOBIT_HAS_VFP)
  # Scalar fma instructions. NEON always flushes subnormals on 32-bit Arm, and so cannot give the same bits.
  add_cpu_target(vfpv4 portable -march=armv7-a -mfpu=vfpv4)
  target_compile_definitions(isobit PRIVATE WITH_VFP)
elseif(ISOBIT_HAS_RVV)
  # Knowing the exact length makes each stack slot a constant offset. The X280 stands for any core that runs in order.
  add_compile_options(-mtune=sifive-x280)
  add_cpu_target(rvv128 rvv -march=rv64gcv -mrvv-vector-bits=zvl)
  add_cpu_target(rvv256 rvv -march=rv64gcv_zvl256b -mrvv-vector-bits=zvl)
  add_cpu_target(rvv512 rvv -march=rv64gcv_zvl512b)
  target_compile_definitions(isobit PRIVATE WITH_RVV)
elseif(ISOBIT_IS_WASM AND ISOBIT_RELAXED_SIMD)
  add_wasm_target(wasmfma "bf16|lrn|norm|norm_blocked|norm_reduce" -mrelaxed-simd)
  set_source_files_properties(cpu/targets.c PROPERTIES COMPILE_DEFINITIONS WITH_RELAXED_SIMD)
elseif(ISOBIT_IS_WASM)
  add_wasm_target(wasm "bf16|cell|lrn|map|matrix|norm[a-z_]*|small_layer") # Each fma is two dozen instructions.
else()
  message(STATUS "Building the portable target alone: the others need x86-64, Arm, or RISC-V with Clang 19")
endif()

if(ISOBIT_OPENMP)
  find_package(OpenMP COMPONENTS C)
  if(OpenMP_C_FOUND)
    target_link_libraries(isobit PRIVATE OpenMP::OpenMP_C)
  elseif(NOT ISOBIT_OPENMP STREQUAL "AUTO")
    message(FATAL_ERROR "ISOBIT_OPENMP is ON, but the compiler has no OpenMP")
  endif()
endif()

# The GPU libraries have been built only for Linux.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  if(ISOBIT_CUDA STREQUAL "ON" OR ISOBIT_OPENCL STREQUAL "ON")
    message(FATAL_ERROR "ISOBIT_CUDA or ISOBIT_OPENCL is ON, but the GPU libraries need Linux")
  endif()
  return()
endif()

if(ISOBIT_CUDA AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(cuda)
endif()

# The Python package has no use for it. Its addresses need 64 bits.
if(ISOBIT_OPENCL AND NOT SKBUILD)
  find_package(OpenCL 1.2 QUIET)
  if(OpenCL_FOUND AND CMAKE_SIZEOF_VOID_P EQUAL 8 AND NOT (CMAKE_CROSSCOMPILING AND ISOBIT_OPENCL STREQUAL "AUTO"))
    add_subdirectory(opencl)
  elseif(ISOBIT_OPENCL STREQUAL "AUTO")
    message(STATUS "Skipped libisobit_opencl: OpenCL's headers and loader were not found for a 64-bit target")
  else()
    message(FATAL_ERROR "ISOBIT_OPENCL is ON, but OpenCL's headers and loader were not found for a 64-bit target")
  endif()
endif()
