# isobit/bf16_inline.h in a user's code, which has the compiler's default flags and not the project's.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Werror>")

function(add_user name source)
  add_executable(bf16_inline_${name} ${source})
  target_link_libraries(bf16_inline_${name} PRIVATE isobit ${libm})
  add_test(NAME bf16_inline_${name} COMMAND bf16_inline_${name})
endfunction()

add_user(c host.c)
if(CMAKE_CROSSCOMPILING)
  return()
endif()
if(ISOBIT_HAS_AVX)
  target_compile_options(bf16_inline_c PRIVATE -march=native) # So that there are fmas to contract into.
endif()

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  file(CONFIGURE OUTPUT host.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/host.c\"\n")
  add_user(cpp ${CMAKE_CURRENT_BINARY_DIR}/host.cpp)
  target_compile_features(bf16_inline_cpp PRIVATE cxx_std_17)
endif()

if(TARGET isobit_cuda)
  add_user(cuda device.cu)
  target_compile_features(bf16_inline_cuda PRIVATE cuda_std_17)
  set_tests_properties(bf16_inline_cuda PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
endif()
