cmake_minimum_required(VERSION 3.25)
include(cmake/FindToolchain.cmake)
project(Ferrule VERSION 0.1.0 LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(cmake/StaticMLIR.cmake)
include(cmake/CompilerLibrary.cmake)

add_subdirectory(compiler)
add_subdirectory(runtime)
add_subdirectory(tools/ferrule-opt)
add_subdirectory(python)
add_subdirectory(test)
