find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS
  bindings/Compiler.cpp bindings/Driver.cpp bindings/Ir.cpp bindings/Module.cpp bindings/Session.cpp)
target_link_libraries(_native PRIVATE FerruleEditing ferrule::runtime ferrule::threads)
set_property(SOURCE bindings/Module.cpp
  APPEND PROPERTY COMPILE_DEFINITIONS FERRULE_VERSION="${PROJECT_VERSION}")
set_property(SOURCE bindings/Session.cpp PROPERTY INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/include)
# Another package in the process may carry its own LLVM or protobuf: export none of ours.
target_link_options(_native PRIVATE -Wl,--exclude-libs,ALL)

if(FERRULE_SANITIZE)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
elseif(NOT SKBUILD)
  # A development build runs from the source tree, with PYTHONPATH=python.
  set_target_properties(_native PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/ferrule)
  set(package_libraries ${CMAKE_CURRENT_SOURCE_DIR}/ferrule/lib)
  file(MAKE_DIRECTORY ${package_libraries})
  file(RELATIVE_PATH client ${package_libraries} ${CMAKE_BINARY_DIR}/lib/libc7x_arm_runtime.so)
  file(CREATE_LINK ${client} ${package_libraries}/libc7x_arm_runtime.so SYMBOLIC)
endif()

install(TARGETS _native LIBRARY DESTINATION ferrule COMPONENT python)
install(TARGETS ferrule-compile ferrule-opt RUNTIME DESTINATION ferrule/bin COMPONENT python)
include(InstallDevice.cmake)
