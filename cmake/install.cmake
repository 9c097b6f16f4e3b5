include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(libraries isobit)
foreach(back_end cuda opencl)
  if(TARGET isobit_${back_end})
    list(APPEND libraries isobit_${back_end})
    set_target_properties(isobit_${back_end} PROPERTIES EXPORT_NAME ${back_end} INSTALL_RPATH ${origin})
  endif()
endforeach()
set_target_properties(${libraries} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

install(TARGETS ${libraries} EXPORT isobit)
install(DIRECTORY include/isobit ${PROJECT_BINARY_DIR}/include/isobit TYPE INCLUDE)

# What a program must link besides, if the library is static.
get_target_property(linked isobit LINK_LIBRARIES)
if(NOT BUILD_SHARED_LIBS AND OpenMP::OpenMP_C IN_LIST linked)
  set(needs_openmp TRUE)
endif()
if(NOT BUILD_SHARED_LIBS AND TARGET isobit_opencl)
  set(needs_opencl TRUE)
endif()

if(NOT BUILD_SHARED_LIBS)
  set(static_flags "-lm ${OpenMP_C_FLAGS}")
endif()

set(packages ${CMAKE_INSTALL_LIBDIR}/cmake/isobit)
install(EXPORT isobit NAMESPACE isobit:: FILE isobit-targets.cmake DESTINATION ${packages})
configure_file(cmake/isobit-config.cmake.in isobit-config.cmake @ONLY)
write_basic_package_version_file(isobit-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/isobit-config.cmake ${PROJECT_BINARY_DIR}/isobit-config-version.cmake
  DESTINATION ${packages})

file(RELATIVE_PATH to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/isobit.pc.in isobit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/isobit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
