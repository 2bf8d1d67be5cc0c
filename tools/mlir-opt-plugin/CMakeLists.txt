# MLIR's symbols stay undefined: they must be those of the mlir-opt that loads the plugin.
add_library(MLIRProvenancePlugin MODULE Plugin.cpp)
target_link_libraries(MLIRProvenancePlugin PRIVATE MLIRProvenance FerruleFlags)
ferrule_use_precompiled_header(MLIRProvenancePlugin)
set_target_properties(MLIRProvenancePlugin PROPERTIES
  PREFIX "" DEFINE_SYMBOL "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
install(TARGETS MLIRProvenancePlugin LIBRARY DESTINATION lib COMPONENT provenance)
