// A constant matrix as the integers, scales and zero points that it is dequantised from.
#pragma once

#include "evaluate/KnownTensor.h"
#include "ir/BlockLayout.h"

namespace ferrule {

class QuantizedMatrix {
public:
  /// Follows `tensor` back through transpositions, reshapes, slices and changes of float type to
  /// the dequantize of a constant of bytes. All but its last two dimensions must have size 1.
  static std::optional<QuantizedMatrix> of(mlir::Value tensor);

  [[nodiscard]] QuantizedMatrix transposed() const;
  [[nodiscard]] int64_t rows() const { return shape[0]; }
  [[nodiscard]] int64_t columns() const { return shape[1]; }

  /// How many rows at a time share their parameters, in every column. It may be all of them.
  [[nodiscard]] int64_t runLength() const;

  /// The blocks of each column, in the smallest format that changes no value.
  struct Packing {
    BlockLayout layout;
    /// What is added to each integer and zero point to make the codes unsigned.
    int64_t shift;
    int64_t bytes;
  };
  /// Null if a scale or a zero point is not finite.
  [[nodiscard]] std::optional<Packing> choosePacking() const;
  mlir::TypedAttr pack(const Packing &packing) const;

  /// An `nn.dequantize` or an `nn.dequantize_blocks`.
  mlir::Operation *source = nullptr;
  /// The elementwise changes of float type on the way, in the order in which they run.
  llvm::SmallVector<mlir::Operation *> conversions;

private:
  bool readSource(mlir::Operation *op);
  bool follow(mlir::Operation *step);
  [[nodiscard]] int64_t placeOf(int64_t row, int64_t column) const {
    return view.offset + row * view.strides[0] + column * view.strides[1];
  }
  [[nodiscard]] int64_t integerAt(int64_t place) const {
    return isUnsigned ? int64_t{static_cast<uint8_t>(integers[place])}
                      : int64_t{static_cast<int8_t>(integers[place])};
  }
  [[nodiscard]] int64_t parameterOf(int64_t place) const;
  [[nodiscard]] int64_t runFrom(int64_t place) const;

  /// Where the matrix lies among the integers.
  llvm::SmallVector<int64_t> shape;
  StridedView view;
  llvm::ArrayRef<char> integers;
  bool isUnsigned = false;
  std::vector<float> scales, zeroPoints;
  /// The length and the stride of the axis along which the parameters change, and the indices of it
  /// that share them. Without blocks, the parameters change along that axis alone.
  int64_t axisLength = 1, axisStride = 1;
  std::optional<int64_t> blockSize;
};

/// Whether `op` only takes each element from one float type to another.
bool convertsFloats(mlir::Operation *op);

} // namespace ferrule
