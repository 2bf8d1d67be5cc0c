# How every C++ target that uses MLIR is built: one set of flags and one precompiled header.

# With paths relative to the checkout, a second checkout finds what the first has compiled.
find_program(FERRULE_CCACHE ccache)
if(FERRULE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
      CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_PCH_EXTSUM=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${FERRULE_CCACHE})
endif()

option(FERRULE_UNITY "Compile the sources of a folder together, in half the time" ON)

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
target_precompile_headers(FerrulePrecompiled PRIVATE <Precompiled.h>)
# A precompiled header records where it was built. So it is never cached, and ccache knows it by a
# file beside it that says what went into it.
set_property(TARGET FerrulePrecompiled PROPERTY CXX_COMPILER_LAUNCHER "")
set(header ${PROJECT_SOURCE_DIR}/compiler/Precompiled.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(SHA256 ${header} digest)
file(TIMESTAMP ${MLIR_DIR}/MLIRConfig.cmake installed UTC)
set(ferrule_pch ${PROJECT_BINARY_DIR}/CMakeFiles/FerrulePrecompiled.dir/cmake_pch.hxx.pch)
file(CONFIGURE OUTPUT ${ferrule_pch}.sum CONTENT "${digest} ${LLVM_PACKAGE_VERSION} ${installed}")

# Every generated header, and the precompiled one, exists before any source is compiled.
add_custom_target(FerruleGeneratedHeaders)
add_dependencies(FerruleGeneratedHeaders FerrulePrecompiled)

# CMake's REUSE_FROM would pass an absolute path that ccache does not recognise as one.
function(ferrule_use_precompiled_header target)
  target_compile_options(${target} PRIVATE "SHELL:-include-pch \"${ferrule_pch}\"")
  add_dependencies(${target} FerruleGeneratedHeaders)
endfunction()

# ferrule_tablegen(NAME.td OUTPUT FLAGS...)
function(ferrule_tablegen definition output)
  set(LLVM_TARGET_DEFINITIONS ${definition})
  mlir_tablegen(${output} ${ARGN} EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/compiler)
  string(MAKE_C_IDENTIFIER "generate_${output}" target)
  add_custom_target(${target} DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${output})
  add_dependencies(FerruleGeneratedHeaders ${target})
endfunction()

# Sets `variable` to the name of a folder in C++ and CMake: GraphFold for graph/fold.
function(ferrule_stage_name variable folder)
  string(REPLACE "/" ";" words ${folder})
  set(name "")
  foreach(word IN LISTS words)
    string(SUBSTRING ${word} 0 1 initial)
    string(SUBSTRING ${word} 1 -1 rest)
    string(TOUPPER ${initial} initial)
    string(APPEND name ${initial}${rest})
  endforeach()
  set(${variable} ${name} PARENT_SCOPE)
endfunction()

# ferrule_unity(VARIABLE FOLDER) replaces the sources in VARIABLE, which are relative to the current
# folder, with a few that include them. Most of a source's time goes into MLIR's templates, which a
# unit instantiates once. CMake's own units name absolute paths, so no other checkout could use them.
function(ferrule_unity variable folder)
  set(most_sources 10)
  list(LENGTH ${variable} count)
  if(NOT FERRULE_UNITY OR count LESS 2)
    return()
  endif()
  math(EXPR size "(${count} - 1) / ((${count} - 1) / ${most_sources} + 1) + 1")
  math(EXPR last "${count} - 1")
  set(units "")
  foreach(first RANGE 0 ${last} ${size})
    list(SUBLIST ${variable} ${first} ${size} lines)
    list(TRANSFORM lines REPLACE ".+" "#include \"\\0\" // NOLINT(*-include)\n")
    list(JOIN lines "" text)
    set(unit ${CMAKE_CURRENT_BINARY_DIR}/${folder}/Unit${first}.cpp)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${text}")
    list(APPEND units ${unit})
  endforeach()
  set(${variable} ${units} PARENT_SCOPE)
endfunction()

# ferrule_stage(FOLDER USES FOLDERS...) builds a folder of compiler/ into a library, with the passes
# of its Passes.td. A CMakeLists.txt in the folder adds what is particular to it.
function(ferrule_stage folder)
  cmake_parse_arguments(stage "" "" USES ${ARGN})
  ferrule_stage_name(name ${folder})
  set(here ${CMAKE_CURRENT_SOURCE_DIR})
  file(GLOB sources RELATIVE ${here} CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/operators/*.cpp)
  ferrule_unity(sources ${folder})
  add_library(Ferrule${name} STATIC ${sources})
  target_link_libraries(Ferrule${name} PUBLIC FerruleFlags)
  foreach(used IN LISTS stage_USES)
    ferrule_stage_name(used ${used})
    target_link_libraries(Ferrule${name} PUBLIC Ferrule${used})
  endforeach()
  ferrule_use_precompiled_header(Ferrule${name})
  if(EXISTS ${here}/${folder}/Passes.td)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
    ferrule_tablegen(${folder}/Passes.td ${folder}/Passes.h.inc -gen-pass-decls -name ${name})
  endif()
  if(EXISTS ${here}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endfunction()
