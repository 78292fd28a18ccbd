# The extension keeps to Python's stable ABI, so one build serves 3.10 and later.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
file(GLOB native_sources CONFIGURE_DEPENDS *.c)
add_library(native MODULE ${native_sources})
set_target_properties(native PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/pliant)
target_compile_definitions(native PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(native PRIVATE pliant_static Python::Module Python::NumPy)

if(SKBUILD)
  install(TARGETS native DESTINATION pliant)
else()
  # Makes this folder of the build a package that can be imported in place.
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} pliant/*.py)
  foreach(module IN LISTS modules)
    get_filename_component(folder ${module} DIRECTORY)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module} SYMBOLIC)
  endforeach()
endif()
