# Only the code under test is instrumented. The rest, MLIR included, is linked as it is.
add_library(FerruleFuzzing INTERFACE)
target_link_libraries(FerruleFuzzing INTERFACE FerruleSanitizers)
target_compile_options(FerruleFuzzing INTERFACE -fsanitize=fuzzer)
target_link_options(FerruleFuzzing INTERFACE -fsanitize=fuzzer)

file(GLOB_RECURSE importer_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/compiler/import/*.cpp)
add_executable(fuzz-importer EXCLUDE_FROM_ALL FuzzImporter.cpp ${importer_sources})
target_link_libraries(fuzz-importer PRIVATE
  FerruleFlags FerruleFuzzing FerruleAnalysis FerruleOnnxSchema)
target_precompile_headers(fuzz-importer PRIVATE ${PROJECT_SOURCE_DIR}/compiler/Precompiled.h)
add_dependencies(fuzz-importer FerruleGeneratedHeaders)

add_executable(fuzz-weights EXCLUDE_FROM_ALL fuzz_weights.c)
target_include_directories(fuzz-weights PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fuzz-weights PRIVATE FerruleFuzzing)
