# The service, its firmware and its clients. They build alone (cmake -S device), with a C++14
# compiler for Linux, and need nothing of the compiler.
cmake_minimum_required(VERSION 3.20)
project(FerruleDevice VERSION 0.1.0 LANGUAGES C CXX)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

option(FERRULE_DEVICE_SERVICE "Build ferrule-service, which a board's client does not need" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 14)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# As they will be installed, since the programs and the library find each other by relative paths.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
add_compile_options(-Wall -Wextra)
set(device ${CMAKE_CURRENT_SOURCE_DIR})
get_filename_component(include ../include ABSOLUTE)
get_filename_component(kernels ../kernels ABSOLUTE)
set(imported ${CMAKE_CURRENT_BINARY_DIR}/imported)

# Copies a library that is only headers to where a cross compiler can see it without seeing the rest
# of the host's /usr/include. Sets `variable` to the folder that it was found in.
function(ferrule_import_headers variable header package)
  find_path(${variable} ${header} PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH)
  get_filename_component(folder ${header} DIRECTORY)
  if(${variable})
    file(COPY ${${variable}}/${folder} DESTINATION ${imported} FOLLOW_SYMLINK_CHAIN)
  else()
    message(FATAL_ERROR "${header} was not found. Install it (Debian and Ubuntu: apt-get install "
      "${package}), or set ${variable} to the folder that holds ${folder}/.")
  endif()
endfunction()

ferrule_import_headers(FERRULE_DLPACK_DIR dlpack/dlpack.h libdlpack-dev)
ferrule_import_headers(FERRULE_JSON_DIR nlohmann/json.hpp nlohmann-json3-dev)

add_library(c7x_client OBJECT
  client/board.cpp client/channel.cpp client/client.cpp client/client_inference.cpp
  client/installation.cpp client/rpmsg_transport.cpp client/socket_transport.cpp)
target_include_directories(c7x_client PUBLIC . client/include PRIVATE ${include})
target_include_directories(c7x_client SYSTEM PUBLIC ${imported})
target_link_libraries(c7x_client PUBLIC ${CMAKE_DL_LIBS})

add_library(c7x_arm_runtime SHARED client/c_interface.cpp client/module.cpp)
add_library(c7x::runtime ALIAS c7x_arm_runtime)
set_target_properties(c7x_arm_runtime PROPERTIES EXPORT_NAME runtime)
target_link_libraries(c7x_arm_runtime PRIVATE $<BUILD_INTERFACE:c7x_client>)
target_include_directories(c7x_arm_runtime INTERFACE
  $<BUILD_INTERFACE:${device}/client/include> $<BUILD_INTERFACE:${imported}>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

add_subdirectory(../tools/c7x_compute c7x_compute)

set(core_sources
  loader/image.cpp loader/relocation.cpp service/constants.cpp service/environment.cpp
  service/inference.cpp service/loading.cpp service/pool.cpp service/service.cpp)
list(TRANSFORM core_sources PREPEND ${device}/)

if(FERRULE_DEVICE_SERVICE)
  add_library(c7x_service_core STATIC ${core_sources})
  target_include_directories(c7x_service_core PUBLIC . PRIVATE ${include})
  target_compile_options(c7x_service_core PRIVATE -fno-exceptions -fno-rtti)

  add_library(c7x_platforms STATIC
    linux/emulated_mma.c linux/linux_platform.cpp linux/process_backend.cpp linux/server.cpp
    linux/worker.cpp qemu/qemu_backend.cpp)
  target_include_directories(c7x_platforms PRIVATE ${include} ${include}/c7x ${kernels})
  target_link_libraries(c7x_platforms PUBLIC c7x_service_core)

  add_subdirectory(../tools/ferrule-service ferrule-service)
  include(qemu/Firmware.cmake)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/C7xRuntime)
write_basic_package_version_file(C7xRuntimeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS c7x_arm_runtime EXPORT C7xRuntimeConfig COMPONENT device)
install(EXPORT C7xRuntimeConfig NAMESPACE c7x:: DESTINATION ${package} COMPONENT device)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/C7xRuntimeConfigVersion.cmake
  DESTINATION ${package} COMPONENT device)
install(DIRECTORY client/include/ ${imported}/dlpack TYPE INCLUDE COMPONENT device)
