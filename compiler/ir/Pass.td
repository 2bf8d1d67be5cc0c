// What the definitions of all passes share.
include "mlir/Pass/PassBase.td"

class GraphPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::ferrule::nn::NNDialect"];
}

class LoopPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::ferrule::loop::LoopDialect", "::mlir::bufferization::BufferizationDialect"
  ];
}
