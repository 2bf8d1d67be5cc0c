include(CMakeFindDependencyMacro)
find_dependency(MLIR CONFIG)
include(${CMAKE_CURRENT_LIST_DIR}/MLIRProvenanceTargets.cmake)
target_include_directories(MLIRProvenance SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
