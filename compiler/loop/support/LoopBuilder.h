// Builds loops and index arithmetic. Indices stay symbolic, as affine expressions over the values
// that the builder has seen, until an operation needs one.
#pragma once

#include "analysis/Bounds.h"
#include "analysis/Sizes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Builders.h"

namespace ferrule {

using Index = mlir::AffineExpr;
using Indices = llvm::SmallVector<Index>;

/// The value of `index`, if it is the same for all values of its symbols.
std::optional<int64_t> constantOf(Index index);
inline bool equals(Index index, int64_t value) { return constantOf(index) == value; }

struct LoopRange {
  llvm::StringRef name;
  Index count;
};

class LoopBuilder : public mlir::ImplicitLocOpBuilder {
public:
  /// Inserts before `op`, at its location.
  explicit LoopBuilder(mlir::Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Index constant(int64_t value) { return getAffineConstantExpr(value); }
  /// Looks through an `affine.apply`, unless it has a name.
  Index index(mlir::OpFoldResult value);
  Indices indices(llvm::ArrayRef<mlir::OpFoldResult> values);
  /// `map` applied to `operands`, its dimensions followed by its symbols.
  Indices apply(mlir::AffineMap map, llvm::ArrayRef<Index> operands);
  mlir::Value value(Index index);
  mlir::OpFoldResult fold(Index index);
  /// Computes `index` here, once, as a variable of the generated code.
  Index let(llvm::StringRef name, Index index);
  /// The values that `index` is computed from.
  llvm::SmallVector<mlir::Value> operandsOf(Index index);

  std::optional<Interval> bounds(Index index);
  /// Whether `a <= b` is certain.
  bool isAtMost(Index a, Index b);
  Index min(Index a, Index b);
  Index max(Index a, Index b);
  Index product(llvm::ArrayRef<Index> factors);
  mlir::Value isLess(Index a, Index b);

  mlir::scf::ForOp forLoop(llvm::StringRef name, Index begin, Index end, int64_t step,
                           llvm::function_ref<void(Index)> body);
  /// A loop whose `body` gives the next values of what starts as `initial`.
  mlir::scf::ForOp
  carryingLoop(llvm::StringRef name, Index begin, Index end, int64_t step, mlir::ValueRange initial,
               llvm::function_ref<llvm::SmallVector<mlir::Value, 1>(Index, mlir::ValueRange)> body);
  /// Nested loops from zero, outermost first, leaving out those that run once. The first
  /// `parallel` of them form one `scf.parallel`, unless threads already share this code.
  void nest(llvm::ArrayRef<LoopRange> ranges, llvm::function_ref<void(llvm::ArrayRef<Index>)> body,
            size_t parallel = 0);
  /// Runs `body(begin, end)` on the ranges that threads take of `count` shares.
  void shareOut(Index count, llvm::function_ref<void(Index, Index)> body);
  bool isInThread();
  /// Builds only the branch taken, if that is certain.
  void ifLess(Index a, Index b, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise = nullptr);
  void ifThen(mlir::Value condition, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise = nullptr);

  /// Copies the scalar operations of `body` with `arguments` bound, and gives what it yields.
  mlir::Value inlineScalarBody(mlir::Block &body, mlir::ValueRange arguments);

private:
  template <typename Op> Index extreme(Index a, Index b);

  llvm::SmallVector<mlir::Value> symbols;
};

/// Suggests a C name for the value that `op` defines.
void setNameHint(mlir::Operation *op, llvm::StringRef name);

/// Erases operations without effects whose results are unused, and unused private globals.
void eraseDeadCode(mlir::Operation *root);

} // namespace ferrule
