cmake_minimum_required(VERSION 3.20)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(runtime_example C CXX)

find_package(Ferrule 0.1 REQUIRED COMPONENTS runtime threads)

set(MODEL_DIR "" CACHE PATH "What `ferrule compile --name digits --embed-weights` wrote")
if(NOT EXISTS "${MODEL_DIR}/lib0.h")
  message(FATAL_ERROR "Set MODEL_DIR to the compiled demo model; docs/runtime.md has the commands.")
endif()
add_subdirectory(${MODEL_DIR} model)

add_executable(read_digit read_digit.cpp)
set_target_properties(read_digit PROPERTIES CXX_STANDARD 14)
target_link_libraries(read_digit PRIVATE digits ferrule::runtime ferrule::threads)
