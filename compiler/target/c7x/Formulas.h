// Short forms for the layers that the C7x's passes put around a call, or in place of a pool.
#pragma once

#include "analysis/Sizes.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace ferrule {

/// A function from the elements of some tensors to an element of the result.
using Formula = llvm::function_ref<mlir::Value(mlir::ImplicitLocOpBuilder &, mlir::ValueRange)>;

/// `formula` at each index of the first operand. The others are broadcast along their unit sizes,
/// and aligned with its last dimension.
inline mlir::Value mapElements(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange operands,
                               Formula formula) {
  BodyBuilder body(b.getLoc());
  llvm::ArrayRef<int64_t> whole = tensorType(operands.front()).getShape();
  llvm::SmallVector<mlir::Value> elements;
  for (mlir::Value operand : operands) {
    llvm::ArrayRef<int64_t> shape = tensorType(operand).getShape();
    llvm::SmallVector<mlir::AffineExpr> indices;
    for (size_t axis = whole.size() - shape.size(); int64_t size : shape) {
      indices.push_back(size == whole[axis] ? b.getAffineDimExpr(axis)
                                            : b.getAffineConstantExpr(0));
      ++axis;
    }
    elements.push_back(
        body.read(operand, mlir::AffineMap::get(whole.size(), 0, indices, b.getContext())));
  }
  mlir::ImplicitLocOpBuilder inner(b.getLoc(), body);
  return body.finishGeneric(b, formula(inner, elements), operands.front()).getResult(0);
}

/// Folds `step(sofar, element, extra...)` along `axes` of the first operand, which shrink to
/// size 1. The other operands have the result's shape.
inline mlir::Value foldElements(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange operands,
                                llvm::ArrayRef<int64_t> axes, mlir::TypedAttr initial,
                                Formula step) {
  using mlir::utils::IteratorType;
  llvm::SmallVector<mlir::OpFoldResult> sizes = sizesOf(b, b.getLoc(), operands.front());
  mlir::AffineMap identity = b.getMultiDimIdentityMap(sizes.size());
  llvm::SmallVector<mlir::AffineExpr> kept(identity.getResults());
  llvm::SmallVector<IteratorType> iterators(sizes.size(), IteratorType::parallel);
  for (int64_t axis : axes) {
    sizes[axis] = b.getIndexAttr(1);
    kept[axis] = b.getAffineConstantExpr(0);
    iterators[axis] = IteratorType::reduction;
  }
  llvm::SmallVector<mlir::AffineMap> maps(
      operands.size() + 1, mlir::AffineMap::get(sizes.size(), 0, kept, b.getContext()));
  maps.front() = identity;
  mlir::Value empty = mlir::tensor::EmptyOp::create(b, sizes, initial.getType());
  mlir::Value first = mlir::arith::ConstantOp::create(b, initial);
  mlir::Value start = mlir::linalg::FillOp::create(b, first, empty).getResult(0);
  auto buildBody = [&](mlir::OpBuilder &builder, mlir::Location loc, mlir::ValueRange elements) {
    mlir::ImplicitLocOpBuilder inner(loc, builder);
    llvm::SmallVector<mlir::Value> arguments{elements.back()};
    llvm::append_range(arguments, elements.drop_back());
    mlir::linalg::YieldOp::create(inner, step(inner, arguments));
  };
  return mlir::linalg::GenericOp::create(b, start.getType(), operands, start, maps, iterators,
                                         buildBody)
      .getResult(0);
}

/// `tensor` with `value` around it.
inline mlir::Value padWith(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor, int64_t value,
                           llvm::ArrayRef<int64_t> low, llvm::ArrayRef<int64_t> high) {
  if (llvm::all_of(llvm::concat<const int64_t>(low, high), [](int64_t n) { return n == 0; }))
    return tensor;
  mlir::Type element = mlir::getElementTypeOrSelf(tensor);
  mlir::Value border = mlir::arith::ConstantIntOp::create(
      b, element, llvm::SignExtend64(value, element.getIntOrFloatBitWidth()));
  return mlir::tensor::PadOp::create(b, mlir::Type(), tensor,
                                     mlir::getAsIndexOpFoldResult(b.getContext(), low),
                                     mlir::getAsIndexOpFoldResult(b.getContext(), high), border);
}

/// A strided part of `tensor`. Where `shape` is dynamic, it takes the whole dimension.
inline mlir::Value partOf(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                          llvm::ArrayRef<int64_t> offsets, llvm::ArrayRef<int64_t> shape,
                          llvm::ArrayRef<int64_t> steps) {
  if (tensorType(tensor).getShape() == shape)
    return tensor;
  llvm::SmallVector<mlir::OpFoldResult> sizes = sizesOf(b, b.getLoc(), tensor);
  for (auto [size, wanted] : llvm::zip(sizes, shape))
    if (mlir::ShapedType::isStatic(wanted))
      size = b.getIndexAttr(wanted);
  return mlir::tensor::ExtractSliceOp::create(
      b, tensor, mlir::getAsIndexOpFoldResult(b.getContext(), offsets), sizes,
      mlir::getAsIndexOpFoldResult(b.getContext(), steps));
}

} // namespace ferrule
