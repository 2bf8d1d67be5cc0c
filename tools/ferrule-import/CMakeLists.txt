add_executable(ferrule-import ferrule-import.cpp)
target_link_libraries(ferrule-import PRIVATE FerruleImportOnnx FerruleImportTflite)
ferrule_use_precompiled_header(ferrule-import)
# The precompiled header is built for a library.
set_target_properties(ferrule-import PROPERTIES
  POSITION_INDEPENDENT_CODE OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(ferrule-import PRIVATE -fPIC)
