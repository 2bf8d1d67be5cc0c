cmake_minimum_required(VERSION 3.20)
project(Application CXX)

find_package(C7xRuntime REQUIRED)
add_executable(application application.cpp)
target_link_libraries(application PRIVATE c7x::runtime)
