// What a layer does outside an accelerator, counted from its loops. These are counts, not times.
#pragma once

#include "mlir/IR/SymbolTable.h"

namespace ferrule {

struct Target;

/// A loop counts as often as it can run, and a choice as its costlier branch.
struct LayerWork {
  /// Loads, stores and arithmetic on whole vectors.
  double vectorOps = 0;
  /// Elements that are loaded or stored: in vectors or by a library's vector kernel, and one by
  /// one.
  double vectorElements = 0, scalarElements = 0;
  /// Of those that are stored unchanged.
  double copiedBytes = 0;
  /// What loops, calls and transfers read and write outside fast memory, as if there were no cache.
  double slowBytes = 0;
  /// What loops read and write in fast memory.
  double fastLoopBytes = 0;
  /// Divisions and calls of the C library on scalars, each of which keeps its loop from pipelining.
  double scalarCalls = 0;
  /// Loads, stores and arithmetic on single elements.
  double scalarOps = 0;
  /// About what the rest takes: vectors that are moved by lane or by the C library, and kernels
  /// that the C compiler vectorises.
  double otherOps = 0;

  /// `call` is a call of a layer in the entry function, which the model's loops may repeat. If the
  /// model `isUnbounded`, a size that varies counts as a typical one.
  static LayerWork of(mlir::Operation *call, const mlir::SymbolTable &symbols, const Target &target,
                      bool isUnbounded);

  [[nodiscard]] double operations() const { return vectorOps + scalarOps + otherOps; }

  /// The forms in it that the machine is known to run slowly.
  [[nodiscard]] std::vector<std::string> slowForms(const Target &target) const;
};

} // namespace ferrule
