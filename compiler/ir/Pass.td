// What the definitions of all passes share.
include "mlir/Pass/PassBase.td"

// The pass reference prints both lists, and a test holds every pipeline to them.
class FerrulePass<string name> : Pass<name, "::mlir::ModuleOp"> {
  // Passes that must have run before this one, on IR that gives them work.
  list<string> needs = [];
  // Passes that this one can do without, but that should come first where a pipeline has them.
  list<string> follows = [];
}

class GraphPass<string name> : FerrulePass<name> {
  let dependentDialects = ["::ferrule::nn::NNDialect"];
}

class LoopPass<string name> : FerrulePass<name> {
  let dependentDialects = [
    "::ferrule::loop::LoopDialect", "::mlir::bufferization::BufferizationDialect"
  ];
}
