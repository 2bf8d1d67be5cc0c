// What an import of any file format starts and ends with.
#pragma once

#include "analysis/Sources.h"
#include "import/build/Refusal.h"
#include "ir/Loop.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace ferrule::importer {

/// A module that `fill` has given its functions. Null if that failed, or refused the model, which
/// is then reported under `name`.
inline mlir::OwningOpRef<mlir::ModuleOp>
buildModule(mlir::MLIRContext &context, const std::string &name,
            llvm::function_ref<mlir::LogicalResult(mlir::ModuleOp)> fill) {
  context.loadDialect<nn::NNDialect, loop::LoopDialect, mlir::memref::MemRefDialect,
                      mlir::scf::SCFDialect>();
  mlir::Location loc = Source{name.empty() ? "model" : name}.toLocation(&context);
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(loc);
  try {
    if (mlir::succeeded(fill(*module)))
      return module;
  } catch (const Refusal &refusal) {
    mlir::emitError(loc) << refusal.reason;
  } catch (const std::bad_alloc &) {
    mlir::emitError(loc) << "there is not enough memory to read the model";
  }
  return nullptr;
}

} // namespace ferrule::importer
