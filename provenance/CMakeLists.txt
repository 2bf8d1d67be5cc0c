# The mutation tracker. It depends on MLIR alone, and this folder also builds as a project of its own.
cmake_minimum_required(VERSION 3.25)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(MLIRProvenance LANGUAGES C CXX)
  find_package(MLIR REQUIRED CONFIG)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()
include(GNUInstallDirs)

# It names no MLIR library: its user chooses between the archives and libMLIR.so.
add_library(MLIRProvenance STATIC
  src/Classify.cpp src/Correspondence.cpp src/IRMutationManager.cpp src/Mutation.cpp
  src/Snapshot.cpp src/Tags.cpp src/Tracking.cpp)
set_target_properties(MLIRProvenance PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(MLIRProvenance PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
if(TARGET FerrulePrecompiled)
  target_link_libraries(MLIRProvenance PRIVATE $<BUILD_INTERFACE:FerruleFlags>)
  ferrule_use_precompiled_header(MLIRProvenance)
else()
  target_compile_features(MLIRProvenance PRIVATE cxx_std_20)
  target_include_directories(MLIRProvenance SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
  if(NOT LLVM_ENABLE_ASSERTIONS)
    target_compile_definitions(MLIRProvenance PRIVATE NDEBUG)
  endif()
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/MLIRProvenance)
install(TARGETS MLIRProvenance EXPORT MLIRProvenanceTargets COMPONENT provenance)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT provenance)
install(EXPORT MLIRProvenanceTargets DESTINATION ${package} COMPONENT provenance)
install(FILES cmake/MLIRProvenanceConfig.cmake DESTINATION ${package} COMPONENT provenance)
