include "mlir/Pass/PassBase.td"

class GraphPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::ferrule::nn::NNDialect"];
}

def ExpandQdqPass : GraphPass<"expand-qdq"> {
  let summary = "Inline composites and write quantize and dequantize as elementwise arithmetic";
}
