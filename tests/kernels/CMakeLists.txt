# The kernels and the GEMM are hidden in the library, so this program links its objects instead.
get_target_property(kernel_objects isobit SOURCES)
list(FILTER kernel_objects INCLUDE REGEX TARGET_OBJECTS)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(isobit_kernels ${sources} $<TARGET_OBJECTS:isobit> ${kernel_objects})
target_link_libraries(isobit_kernels PRIVATE isobit_tools)
add_test(NAME kernels COMMAND isobit_kernels)
