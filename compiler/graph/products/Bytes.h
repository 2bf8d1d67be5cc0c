// Finds the bytes behind a tensor that a model has widened, centred or dequantised.
#pragma once

#include "graph/support/Elementwise.h"

namespace ferrule {

/// The element of `value` that `map` picks. A scalar needs no map.
struct MappedValue {
  mlir::Value value;
  mlir::AffineMap map;

  bool operator==(const MappedValue &) const = default;
  /// Whether different indices along `axis` may pick different elements.
  [[nodiscard]] bool variesAlong(unsigned axis) const { return value && map.isFunctionOfDim(axis); }
  [[nodiscard]] bool isUniform() const { return !value || map.isConstant(); }
};

/// A tensor as `(tensor - zero - fixedZero) * scale`, where `zero` and `scale` may be null.
struct Bytes {
  mlir::Value tensor;
  bool isUnsigned = false;
  int64_t fixedZero = 0;
  /// Holds bytes too.
  MappedValue zero;
  bool isZeroUnsigned = false;
  MappedValue scale;

  /// Looks through elementwise operations, and builds any data movement again on the bytes, which
  /// get the sign that `wantsUnsigned` says. What it builds for nothing is left dead.
  static std::optional<Bytes> behind(mlir::Value tensor, bool wantsUnsigned);

  /// The same numbers in bytes of that sign. All readers of `tensor` share the new ones.
  [[nodiscard]] Bytes withSign(bool wantsUnsigned) const;

  /// The whole zero point as an i32, at the element of `tensor` that `place` picks.
  mlir::Value readZero(BodyBuilder &body, mlir::Location loc, mlir::AffineMap place) const;

  /// `tensor` inside a border of its zero point, which must be uniform.
  mlir::Value padded(mlir::OpBuilder &builder, mlir::Location loc, mlir::Type type,
                     llvm::ArrayRef<mlir::OpFoldResult> low,
                     llvm::ArrayRef<mlir::OpFoldResult> high) const;
};

/// Constant integers as signed bytes plus a shift for each index of an axis.
struct ShiftedBytes {
  mlir::Value tensor;
  llvm::SmallVector<int64_t> shifts;

  /// Takes the least shifts. Null if some index has more than 256 values, or, unless `mayShift`,
  /// needs a shift. Without `axis` there is one shift.
  static std::optional<ShiftedBytes> of(mlir::Value constant, std::optional<int64_t> axis,
                                        bool mayShift);
};

} // namespace ferrule
