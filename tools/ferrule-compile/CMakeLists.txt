add_executable(ferrule-compile ferrule-compile.cpp Arguments.cpp Depfile.cpp GuardedStaging.cpp)
target_link_libraries(ferrule-compile PRIVATE FerruleDriver)
target_compile_definitions(ferrule-compile PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
ferrule_use_precompiled_header(ferrule-compile)
# The precompiled header is built for a library.
set_target_properties(ferrule-compile PROPERTIES
  POSITION_INDEPENDENT_CODE OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(ferrule-compile PRIVATE -fPIC)

# The package finds the program at ../../../bin, so the build folder is a prefix like any other.
# It holds nothing for the target, so a cross build of any pointer size may use it.
include(CMakePackageConfigHelpers)
set(package share/cmake/FerruleCompiler)
foreach(file FerruleCompilerConfig.cmake DescribeModel.cmake)
  configure_file(package/${file} ${PROJECT_BINARY_DIR}/${package}/${file} COPYONLY)
endforeach()
write_basic_package_version_file(${PROJECT_BINARY_DIR}/${package}/FerruleCompilerConfigVersion.cmake
  COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)

install(TARGETS ferrule-compile RUNTIME DESTINATION bin COMPONENT compiler)
install(DIRECTORY ${PROJECT_BINARY_DIR}/${package} DESTINATION share/cmake COMPONENT compiler)
if(SKBUILD)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/${package} DESTINATION ${SKBUILD_DATA_DIR}/share/cmake
    COMPONENT python)
endif()
