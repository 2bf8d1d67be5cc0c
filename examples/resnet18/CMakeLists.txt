cmake_minimum_required(VERSION 3.20)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(resnet18_example C)

set(MODEL_DIR "" CACHE PATH "What `ferrule compile --name resnet18` wrote")
if(NOT EXISTS "${MODEL_DIR}/lib0.h")
  message(FATAL_ERROR "Set MODEL_DIR to the compiled model; README.md has the commands.")
endif()
add_subdirectory(${MODEL_DIR} model)

add_executable(classify classify.c)
set_target_properties(classify PROPERTIES C_STANDARD 11)
target_link_libraries(classify PRIVATE resnet18)
