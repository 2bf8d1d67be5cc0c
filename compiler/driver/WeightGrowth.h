// Follows the size of a model's constants from step to step, to say why they grew.
#pragma once

#include "emit/Program.h"

namespace ferrule {

class WeightGrowth {
public:
  /// `storedBytes` is the size of the model's files, or null for a module that was given as IR.
  WeightGrowth(mlir::ModuleOp imported, std::optional<int64_t> storedBytes);

  void afterStep(llvm::StringRef step, mlir::ModuleOp module);

  /// The main causes, largest first. Empty unless the weights grew by a good part.
  [[nodiscard]] std::vector<GrownWeights> causes() const;

private:
  int64_t bytes = 0;
  /// What steps have added and no later one has taken back, in their order.
  std::vector<GrownWeights> added;
};

} // namespace ferrule
