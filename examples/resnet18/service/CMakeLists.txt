cmake_minimum_required(VERSION 3.20)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(resnet18_service_example CXX)

find_package(C7xRuntime REQUIRED)

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_14)
target_link_libraries(classify PRIVATE c7x::runtime)
