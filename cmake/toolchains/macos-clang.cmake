# macOS on Apple silicon, from another system. ZIG_LIBC names the folder lib/libc of Zig 0.14, which has Apple's headers and
# a stub of its system library. On a Mac, build without a toolchain file.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
find_program(CMAKE_C_COMPILER NAMES clang-19 clang REQUIRED)
find_program(CMAKE_INSTALL_NAME_TOOL NAMES llvm-install-name-tool-19 llvm-install-name-tool REQUIRED)
set(CMAKE_C_COMPILER_TARGET arm64-apple-macos13)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG_LIBC)
set(CMAKE_C_FLAGS_INIT "-nostdlibinc -idirafter ${ZIG_LIBC}/include/any-macos-any")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=lld -L${ZIG_LIBC}/darwin")
set(CMAKE_SHARED_LINKER_FLAGS_INIT ${CMAKE_EXE_LINKER_FLAGS_INIT})

# CMake asks the host whether it has @rpath, and clears this flag when it gets no answer. So it reads this file once more.
set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG -Wl,-rpath,)
set(CMAKE_USER_MAKE_RULES_OVERRIDE ${CMAKE_CURRENT_LIST_FILE})
