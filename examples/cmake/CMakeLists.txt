cmake_minimum_required(VERSION 3.20)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(two_readers C)

# The compiler runs on the build machine, so a cross build must not look for it in its sysroot.
find_package(FerruleCompiler 0.1 REQUIRED NO_CMAKE_FIND_ROOT_PATH)

set(MODEL_TARGET "c_static -mcpu=generic" CACHE STRING "What the models are compiled for")
ferrule_add_model(digits ../digits/digits.onnx TARGET "${MODEL_TARGET}" OPTIONS --embed-weights)
ferrule_add_model(digits_int8 ../digits/digits_int8.onnx TARGET "${MODEL_TARGET}"
  OPTIONS --embed-weights --max-arena 64K)

add_executable(two_readers main.c)
target_compile_features(two_readers PRIVATE c_std_11)
target_link_libraries(two_readers PRIVATE digits digits_int8)
