# Only the code under test is instrumented. The rest, MLIR included, is linked as it is.
add_library(FerruleFuzzing INTERFACE)
target_link_libraries(FerruleFuzzing INTERFACE FerruleSanitizers)
target_compile_options(FerruleFuzzing INTERFACE -fsanitize=fuzzer)
target_link_options(FerruleFuzzing INTERFACE -fsanitize=fuzzer)

foreach(stage Build Onnx)
  get_target_property(sources FerruleImport${stage} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/compiler/ REGEX "^[^/]")
  list(APPEND importer_sources ${sources})
endforeach()
add_executable(fuzz-importer EXCLUDE_FROM_ALL FuzzImporter.cpp ${importer_sources})
target_link_libraries(fuzz-importer PRIVATE
  FerruleFlags FerruleFuzzing FerruleAnalysis FerruleEvaluate FerruleOnnxSchema)
target_precompile_headers(fuzz-importer PRIVATE ${PROJECT_SOURCE_DIR}/compiler/Precompiled.h)
add_dependencies(fuzz-importer FerruleGeneratedHeaders)

add_executable(fuzz-weights EXCLUDE_FROM_ALL fuzz_weights.c)
target_include_directories(fuzz-weights PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fuzz-weights PRIVATE FerruleFuzzing)
