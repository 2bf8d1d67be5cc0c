# An MLIR tool outside Ferrule that adopts the installed tracker.
cmake_minimum_required(VERSION 3.25)
project(Story LANGUAGES C CXX)
find_package(MLIRProvenance REQUIRED CONFIG)

add_executable(story-opt story-opt.cpp)
target_compile_features(story-opt PRIVATE cxx_std_20)
target_compile_definitions(story-opt PRIVATE NDEBUG)
target_link_libraries(story-opt PRIVATE MLIRProvenance MLIR LLVM)
