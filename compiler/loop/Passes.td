include "mlir/Pass/PassBase.td"

def VerifySourcesPass : Pass<"verify-sources", "::mlir::ModuleOp"> {
  let summary = "Fail if an operation has no source";
}
