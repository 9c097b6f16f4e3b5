if(WIN32)
  enable_language(RC)
endif()

# As add_executable. On Windows, a manifest makes the arguments UTF-8, as the library's paths are, and MinGW keeps
# clock_gettime in its thread library.
function(add_program name)
  add_executable(${name} ${ARGN})
  if(WIN32)
    target_sources(${name} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/windows/utf8.rc)
    target_link_options(${name} PRIVATE -static -pthread)
  endif()
endfunction()
