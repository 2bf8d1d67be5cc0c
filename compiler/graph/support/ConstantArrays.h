// Reading, rearranging and writing the elements of constant tensors, with no attribute per element.
#pragma once

#include "ir/Constants.h"

namespace ferrule {

/// One element in flight: a float of any width as a double, or a sign-extended integer.
union Scalar {
  double real;
  int64_t integer;
};

/// Converts between the stored form of one element type and `Scalar`.
class ElementCodec {
public:
  explicit ElementCodec(mlir::Type type);

  [[nodiscard]] Scalar load(const char *elements, int64_t index) const;
  void store(char *elements, int64_t index, Scalar value) const;
  /// The value that the type holds for `value`: rounded, or wrapped around.
  [[nodiscard]] Scalar narrow(Scalar value) const;
  /// An element as a number, whatever its type.
  [[nodiscard]] double loadNumber(const char *elements, int64_t index, bool isUnsigned) const;
  void storeNumber(char *elements, int64_t index, double value) const;

private:
  const llvm::fltSemantics *semantics = nullptr;
  unsigned bits;
  int64_t bytes;
};

/// Whether `value` is a constant tensor whose elements can be read.
bool isConstant(mlir::Value value);

/// Whether `value` is a constant, or the dequantize of one.
bool isConstantOrDequantized(mlir::Value value);

/// The elements of a value that `isConstantOrDequantized`, as numbers.
std::vector<double> numbersOf(mlir::Value value);

/// The one value of all elements of a constant or a fill, or null.
mlir::TypedAttr uniformElement(mlir::Value tensor);

mlir::Value createConstantOfNumbers(mlir::OpBuilder &builder, mlir::Location loc,
                                    mlir::ShapedType type, llvm::ArrayRef<double> numbers);

/// A box of elements in a row-major array. Offsets and strides count elements.
struct StridedView {
  int64_t offset;
  llvm::SmallVector<int64_t> strides;

  static StridedView ofWhole(llvm::ArrayRef<int64_t> shape);
};

void copyStrided(char *to, const StridedView &toView, const char *from, const StridedView &fromView,
                 llvm::ArrayRef<int64_t> sizes, int64_t bytesPerElement);

/// Dimension `i` of the result is dimension `permutation[i]` of `constant`.
mlir::Value transposeConstant(mlir::OpBuilder &builder, mlir::Value constant,
                              llvm::ArrayRef<int64_t> permutation);

/// Index `i` along `axis` of the result is index `indices[i]` of `constant`.
mlir::Value gatherConstant(mlir::OpBuilder &builder, mlir::Value constant, unsigned axis,
                           llvm::ArrayRef<int64_t> indices);

} // namespace ferrule
