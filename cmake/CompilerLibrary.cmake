# How every C++ target that uses MLIR is built: one set of flags and one precompiled header.

find_program(FERRULE_CCACHE ccache)
if(FERRULE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${FERRULE_CCACHE})
endif()

add_library(FerruleFlags INTERFACE)
target_compile_features(FerruleFlags INTERFACE cxx_std_20)
# -O1 builds in two thirds of the time, and a compile spends its time in the C compiler.
target_compile_options(FerruleFlags INTERFACE
  $<$<CONFIG:Release>:-O1> -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
  -ffp-contract=off -ffunction-sections -fdata-sections -fpch-instantiate-templates
  "SHELL:-Xclang -fno-pch-timestamp")
# MLIR's packages are built without assertions, which changes the layout of some classes.
if(NOT LLVM_ENABLE_ASSERTIONS)
  target_compile_definitions(FerruleFlags INTERFACE NDEBUG)
endif()
target_include_directories(FerruleFlags INTERFACE ${PROJECT_SOURCE_DIR}/compiler)
target_include_directories(FerruleFlags SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR}/compiler ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_link_options(FerruleFlags INTERFACE -fuse-ld=lld -Wl,--gc-sections)

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(FerrulePrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(FerrulePrecompiled PRIVATE FerruleFlags)
target_precompile_headers(FerrulePrecompiled PRIVATE ${PROJECT_SOURCE_DIR}/compiler/Precompiled.h)

# Every generated header exists before any source is compiled.
add_custom_target(FerruleGeneratedHeaders)

# ferrule_tablegen(NAME.td OUTPUT FLAGS...)
function(ferrule_tablegen definition output)
  set(LLVM_TARGET_DEFINITIONS ${definition})
  mlir_tablegen(${output} ${ARGN} EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/compiler)
  get_filename_component(stage ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  string(MAKE_C_IDENTIFIER "generate_${stage}_${output}" target)
  add_custom_target(${target} DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${output})
  add_dependencies(FerruleGeneratedHeaders ${target})
endfunction()

# ferrule_stage(NAME LIBRARIES...) builds every source of the current folder into a library.
function(ferrule_stage name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC FerruleFlags ${ARGN})
  target_precompile_headers(${name} REUSE_FROM FerrulePrecompiled)
  add_dependencies(${name} FerruleGeneratedHeaders)
endfunction()
