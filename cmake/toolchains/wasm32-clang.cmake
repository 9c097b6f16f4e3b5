# WebAssembly with SIMD, over WASI's C library. docs/targets.md lists the packages.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR wasm32)
find_program(CMAKE_C_COMPILER NAMES clang-19 clang REQUIRED)
set(CMAKE_C_COMPILER_TARGET wasm32-wasi)
set(CMAKE_EXECUTABLE_SUFFIX_C .wasm)
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
set(ISOBIT_OPENMP OFF CACHE STRING "")

# Every engine with SIMD has these features too.
set(CMAKE_C_FLAGS_INIT "-msimd128 -mbulk-memory -mnontrapping-fptoint -mexception-handling -mllvm -wasm-enable-sjlj")
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES ${CMAKE_CURRENT_LIST_DIR}/../../src/core/os/wasi)

# A stack that comes first traps when it overflows. Below 2 GiB, an address is a positive number in JavaScript.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-Wl,--stack-first,-z,stack-size=1048576,--max-memory=2147483648")
# At any other level Clang runs whichever wasm-opt is on the path, and older ones cannot read relaxed SIMD.
string(APPEND CMAKE_EXE_LINKER_FLAGS_INIT " -O0 -Wno-unused-command-line-argument")
