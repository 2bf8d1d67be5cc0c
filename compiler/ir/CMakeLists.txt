ferrule_tablegen(NN.td NNDialect.h.inc -gen-dialect-decls -dialect=nn)
ferrule_tablegen(NN.td NNDialect.cpp.inc -gen-dialect-defs -dialect=nn)
ferrule_tablegen(NN.td NNEnums.h.inc -gen-enum-decls)
ferrule_tablegen(NN.td NNEnums.cpp.inc -gen-enum-defs)
ferrule_tablegen(NN.td NNAttrs.h.inc -gen-attrdef-decls -attrdefs-dialect=nn)
ferrule_tablegen(NN.td NNAttrs.cpp.inc -gen-attrdef-defs -attrdefs-dialect=nn)
ferrule_tablegen(NN.td NNOps.h.inc -gen-op-decls)
ferrule_tablegen(NN.td NNOps.cpp.inc -gen-op-defs)
ferrule_tablegen(Sequential.td Sequential.h.inc -gen-op-decls -op-include-regex=nn.sequential)
ferrule_tablegen(Sequential.td Sequential.cpp.inc -gen-op-defs -op-include-regex=nn.sequential)
ferrule_tablegen(NNInterfaces.td NNInterfaces.h.inc -gen-op-interface-decls)
ferrule_tablegen(NNInterfaces.td NNInterfaces.cpp.inc -gen-op-interface-defs)
ferrule_tablegen(Loop.td LoopDialect.h.inc -gen-dialect-decls -dialect=loop)
ferrule_tablegen(Loop.td LoopDialect.cpp.inc -gen-dialect-defs -dialect=loop)
ferrule_tablegen(Loop.td LoopEnums.h.inc -gen-enum-decls)
ferrule_tablegen(Loop.td LoopEnums.cpp.inc -gen-enum-defs)
ferrule_tablegen(Loop.td LoopTypes.h.inc -gen-typedef-decls -typedefs-dialect=loop)
ferrule_tablegen(Loop.td LoopTypes.cpp.inc -gen-typedef-defs -typedefs-dialect=loop)
ferrule_tablegen(Loop.td LoopOps.h.inc -gen-op-decls)
ferrule_tablegen(Loop.td LoopOps.cpp.inc -gen-op-defs)

target_include_directories(FerruleIr PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(FerruleIr PUBLIC
  MLIRAffineDialect MLIRArithDialect MLIRArithTransforms MLIRArithValueBoundsOpInterfaceImpl
  MLIRBufferizationDialect
  MLIRBufferizationTransforms MLIRFuncDialect MLIRLinalgDialect MLIRLinalgTransforms
  MLIRMathDialect MLIRMemRefDialect MLIRMemRefTransforms MLIRSCFDialect MLIRSCFTransforms
  MLIRTensorDialect MLIRTensorInferTypeOpInterfaceImpl MLIRTensorTransforms MLIRTransforms
  MLIRVectorDialect)
