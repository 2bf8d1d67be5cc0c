#pragma once

#include "driver/Pipeline.h"

namespace ferrule {

/// Saves the input of one step, weights and all, in the form that `ferrule-opt --run-reproducer`
/// takes. A compile is deterministic, so it watches a second one, and the first keeps no copies.
class ReproducerWriter : public StepObserver {
public:
  explicit ReproducerWriter(llvm::StringRef step) : step(step) {}

  void beforeStep(llvm::StringRef name, const mlir::Pass &pass, mlir::ModuleOp module) override;
  void afterStep(llvm::StringRef name, mlir::ModuleOp module) override {}

  /// A new file in the temporary folder; empty if none could be written.
  std::string path;

  /// With no `passes`, the file holds only the IR.
  void write(mlir::ModuleOp module, llvm::StringRef passes);

private:
  llvm::StringRef step;
};

} // namespace ferrule
