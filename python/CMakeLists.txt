enable_language(CXX)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT} NumPy)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
if(SKBUILD_SABI_COMPONENT)
  set(stable_abi STABLE_ABI)
endif()
nanobind_add_module(_core ${stable_abi} NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE isobit Python::NumPy ${CMAKE_DL_LIBS})
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w) # Our warnings are not its rules.
  endif()
endforeach()
# Once loaded, the system's copy would stand in for the newer one that conda's PyTorch needs.
target_link_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:-static-libstdc++>)
set(modules _core)
set(libraries isobit)

if(TARGET isobit_cuda)
  Python_add_library(_cuda MODULE WITH_SOABI binding/cuda.c)
  target_link_libraries(_cuda PRIVATE isobit isobit_cuda)
  list(APPEND modules _cuda)
  list(APPEND libraries isobit_cuda)
endif()

# A wheel cannot hold the symbolic links of a versioned library, and would get copies instead.
set_property(TARGET ${libraries} PROPERTY VERSION)
set_property(TARGET ${libraries} PROPERTY SOVERSION)
set_target_properties(${modules} ${libraries} PROPERTIES
  INSTALL_RPATH ${origin}
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${modules} ${libraries} LIBRARY DESTINATION isobit)
