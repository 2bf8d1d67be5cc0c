// Recognising elementwise operations, and building the scalar bodies that fuse them.
#pragma once

#include "analysis/Generics.h"
#include "ir/NN.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace ferrule {

/// `op`, if it is parallel and sees only one element of each input, picked by its maps.
mlir::linalg::GenericOp asElementwise(mlir::Operation *op);

/// Whether each element of the result reads the element of `input` at its own index.
bool readsInPlace(mlir::linalg::GenericOp op, mlir::OpOperand &input);

/// Whether the result reads some element of `input` more than once.
bool isBroadcast(mlir::linalg::GenericOp op, mlir::OpOperand &input);

/// Whether the scalar bodies of two operations are short enough to merge.
bool fitInOneBody(mlir::Operation *first, mlir::Operation *second);

/// The input of `op` whose producer could take `op` into its epilogue, or null. With
/// `throughChain`, the producer may be an elementwise operation that will itself be taken.
mlir::OpOperand *epilogueInput(mlir::linalg::GenericOp op, bool throughChain);

/// The tensors that the body of a generic or an epilogue reads, by the argument that each gives.
struct BodyInput {
  mlir::BlockArgument argument;
  mlir::Value tensor;
  mlir::AffineMap map;
};
llvm::SmallVector<BodyInput> bodyInputs(mlir::Operation *layer);

/// The value of a scalar float constant.
std::optional<double> floatConstant(mlir::Value scalar);

/// `linalg.transpose` as an elementwise copy, which can fuse.
mlir::Value createTransposingCopy(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value tensor,
                                  llvm::ArrayRef<int64_t> permutation);

/// Collects a scalar body and the tensors that it reads. The finished body has no duplicate or
/// unused operand and no duplicate or dead operation.
class BodyBuilder : public mlir::OpBuilder {
public:
  explicit BodyBuilder(mlir::Location loc);

  /// The first argument of an epilogue. Call it before `read`.
  mlir::Value addAccumulator(mlir::Type type);
  /// The element of `tensor` that `map` picks for each point of the result.
  mlir::Value read(mlir::Value tensor, mlir::AffineMap map);
  /// Appends a copy of `body` applied to `arguments`, and returns what it yields.
  mlir::Value inlineBody(mlir::Block &body, mlir::ValueRange arguments);
  /// Appends a copy of the body of `op`, whose point `map` gives. `readInput` may supply an input's
  /// element; where it returns null, the tensor is read.
  mlir::Value
  inlineGeneric(mlir::linalg::GenericOp op, mlir::AffineMap map,
                llvm::function_ref<mlir::Value(mlir::OpOperand &, mlir::AffineMap)> readInput = {});

  /// Builds an elementwise operation with the shape of `like` that yields `result`.
  mlir::linalg::GenericOp finishGeneric(mlir::OpBuilder &outer, mlir::Value result,
                                        mlir::Value like);
  /// Makes the body the epilogue of `op`, in place of the one it has.
  void finishEpilogue(nn::AccumulatingOpInterface op, mlir::Value result);

private:
  template <typename Yield> void finish(mlir::Value result);

  mlir::Location loc;
  mlir::Region region;
  unsigned accumulators = 0;
  llvm::SmallVector<mlir::Value> tensors;
  llvm::SmallVector<mlir::AffineMap> maps;
};

} // namespace ferrule
