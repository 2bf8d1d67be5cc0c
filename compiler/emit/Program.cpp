#include "emit/Program.h"

mlir::FailureOr<ferrule::Program> ferrule::emitProgram(mlir::ModuleOp module, llvm::StringRef) {
  return module.emitError("the module is not lowered to the printable subset");
}
