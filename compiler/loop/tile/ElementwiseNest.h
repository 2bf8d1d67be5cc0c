// The loops of an elementwise operation, for `lower-elementwise`.
#pragma once

#include "loop/support/View.h"
#include "target/Target.h"

namespace ferrule {

/// An innermost loop shorter than this is unrolled inside a vector loop over the next dimension.
constexpr int64_t kShortestVectorLoop = 5;

/// An operand whose element at each point is that point's position along `axis`.
View positionsAlong(LoopBuilder &b, llvm::ArrayRef<Index> sizes, size_t axis);
/// The element of a buffer's view, or of `positionsAlong`.
mlir::Value elementOf(LoopBuilder &b, const View &view, llvm::ArrayRef<Index> position);

/// The operands of an elementwise operation over one iteration space, the output first.
class ElementwiseNest {
public:
  using Compute = llvm::function_ref<mlir::Value(llvm::ArrayRef<mlir::Value>)>;

  ElementwiseNest(LoopBuilder &b, const Target &target, llvm::SmallVector<View> operands);

  /// Whether the innermost dimension is a run of adjacent elements that is best left to the C
  /// library.
  [[nodiscard]] bool suitsLibrary() const;
  /// Calls `body` with the last `innerRank` dimensions of each operand.
  void forEachSlice(size_t innerRank, double cyclesPerVector,
                    llvm::function_ref<void(llvm::ArrayRef<View>)> body);
  /// Stores `compute(inputs)` for every element. With no `compute`, it copies the one input.
  void forEachElement(double cyclesPerVector, Compute compute);

private:
  [[nodiscard]] bool hasRuns() const;
  [[nodiscard]] bool prefersShortRuns() const;
  bool isWorthSharing(double cyclesPerVector);
  [[nodiscard]] bool liesAlong(const View &input, size_t axis, bool isCopy) const;
  void forEachBlock(size_t axis, double cyclesPerVector, Compute compute);
  void emitRun(llvm::ArrayRef<View> slices, Compute compute);

  LoopBuilder &b;
  const Target &target;
  llvm::SmallVector<View> views;
};

} // namespace ferrule
