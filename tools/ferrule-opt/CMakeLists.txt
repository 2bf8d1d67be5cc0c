add_executable(ferrule-opt ferrule-opt.cpp UpstreamPasses.cpp)
target_link_libraries(ferrule-opt PRIVATE FerruleDriver MLIROptLib MLIRProvenance
  MLIRAffineToStandard MLIRAffineTransforms MLIRArithTransforms MLIRBufferizationTransforms
  MLIRFuncInlinerExtension MLIRFuncTransforms MLIRLinalgTransforms MLIRMathTransforms
  MLIRMemRefTransforms MLIRSCFToControlFlow MLIRSCFTransforms MLIRTensorTransforms
  MLIRVectorTransforms)
ferrule_use_precompiled_header(ferrule-opt)
# The precompiled header is built for a library.
set_target_properties(ferrule-opt PROPERTIES
  POSITION_INDEPENDENT_CODE OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(ferrule-opt PRIVATE -fPIC)
