# The runtime builds alone (cmake -S runtime), for any target with a C++14 compiler.
cmake_minimum_required(VERSION 3.20)
project(FerruleRuntime VERSION 0.1.0 LANGUAGES CXX)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

option(FERRULE_RUNTIME_THREADS "Build the thread pool, which needs POSIX threads" ${UNIX})
option(FERRULE_RUNTIME_TESTS "Build the unit tests, which need GoogleTest" OFF)

find_file(FERRULE_DLPACK_HEADER dlpack/dlpack.h PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH)
if(NOT FERRULE_DLPACK_HEADER)
  message(FATAL_ERROR "dlpack/dlpack.h was not found. Install DLPack (Debian and Ubuntu: "
    "apt-get install libdlpack-dev), or set FERRULE_DLPACK_HEADER to the file.")
endif()

# Both headers come from folders that must stay off the include path: a cross compiler must not see
# the host's /usr/include, nor an application the kernels.
set(imported ${CMAKE_CURRENT_BINARY_DIR}/imported)
set(installed_imports ${CMAKE_INSTALL_INCLUDEDIR}/ferrule/imported)
configure_file(${FERRULE_DLPACK_HEADER} ${imported}/dlpack/dlpack.h COPYONLY)
configure_file(../include/ferrule_abi.h ${imported}/ferrule_abi.h COPYONLY)

# Defines ferrule::<component>.
function(ferrule_runtime_component component)
  set(target ferrule_${component})
  add_library(${target} STATIC ${ARGN})
  add_library(ferrule::${component} ALIAS ${target})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${component} CXX_STANDARD 14 CXX_EXTENSIONS OFF)
  if(UNIX)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  endif()
  target_compile_features(${target} PUBLIC cxx_std_14)
  target_compile_options(${target} PRIVATE
    "$<$<CXX_COMPILER_ID:GNU,Clang>:-fno-exceptions;-fno-rtti;-Wall;-Wextra;-Wpedantic>")
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    $<BUILD_INTERFACE:${imported}>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    $<INSTALL_INTERFACE:${installed_imports}>)
  install(TARGETS ${target} EXPORT FerruleTargets COMPONENT runtime)
endfunction()

ferrule_runtime_component(runtime src/memory_pool.cpp src/model.cpp src/status.cpp)

if(FERRULE_RUNTIME_THREADS)
  find_package(Threads REQUIRED)
  ferrule_runtime_component(threads src/thread_pool.cpp)
  target_link_libraries(ferrule_threads PUBLIC Threads::Threads)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Ferrule)
configure_package_config_file(cmake/FerruleConfig.cmake.in FerruleConfig.cmake
  INSTALL_DESTINATION ${package})
write_basic_package_version_file(FerruleConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY include/ferrule TYPE INCLUDE COMPONENT runtime)
install(DIRECTORY ${imported}/ DESTINATION ${installed_imports} COMPONENT runtime)
install(EXPORT FerruleTargets NAMESPACE ferrule:: DESTINATION ${package} COMPONENT runtime)
install(FILES
  ${CMAKE_CURRENT_BINARY_DIR}/FerruleConfig.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/FerruleConfigVersion.cmake
  DESTINATION ${package} COMPONENT runtime)

if(FERRULE_RUNTIME_TESTS)
  add_subdirectory(../test/runtime test)
endif()
