// Where an operation came from. A source operation is the location
// `"node"("Operator"("module.path"("file":line:0)))`, with the inner parts present where known, and
// an operation that stands for several carries them fused.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Location.h"

namespace ferrule {

/// The operator of the source that `fold-preprocessing` gives its operations.
constexpr llvm::StringLiteral kPreprocessOperator = "Preprocess";

struct Source {
  std::string name;
  std::string op;
  std::string module;
  std::string file;
  unsigned line = 0;

  [[nodiscard]] mlir::Location toLocation(mlir::MLIRContext *context) const;
  /// As in `Conv 'layer1.0.conv1' (model.py:41)`.
  [[nodiscard]] std::string describe() const;
  bool operator==(const Source &) const = default;
};

/// The distinct sources in `loc`, in order. A bare file location gives a source with no name.
llvm::SmallVector<Source> sourcesOf(mlir::Location loc);

/// One location for all the distinct sources of `locs`, in order.
mlir::Location fuseSources(llvm::ArrayRef<mlir::Location> locs);

/// Records that a fusion or offload was declined for the sources in `loc`. The reason lives on the
/// module, so no later rewrite can lose it, and the manifest gives it for each layer that stands
/// for one of those sources.
void recordDecline(mlir::Operation *anyOpInModule, mlir::Location loc, const llvm::Twine &reason);

struct Decline {
  mlir::Location loc;
  std::string reason;
};
llvm::SmallVector<Decline> recordedDeclines(mlir::ModuleOp module);

/// Fails with a diagnostic if an operation has no source. Scalar constants are exempt: they are
/// shared by value and stand for nothing in the model.
mlir::LogicalResult verifySources(mlir::Operation *root);

} // namespace ferrule
