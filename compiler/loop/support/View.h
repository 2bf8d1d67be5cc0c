// A strided view of a root buffer, as symbolic indices of one LoopBuilder.
#pragma once

#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/Utils/ReshapeOpsUtils.h"

namespace ferrule {

struct View {
  mlir::Value root;
  Index offset;
  Indices sizes, strides;

  /// Where buffers have been moved to, for a pass that has yet to rewrite their uses.
  using Placements = llvm::DenseMap<mlir::Value, View>;

  /// Resolves a chain of subviews, reshapes and casts. A null buffer gives a null view.
  static View of(LoopBuilder &b, mlir::Value buffer);
  /// Null if a placement makes one of the chain's reshapes impossible.
  static View of(LoopBuilder &b, mlir::Value buffer, const Placements &placements);
  static View dense(LoopBuilder &b, mlir::Value root, llvm::ArrayRef<Index> sizes);

  explicit operator bool() const { return static_cast<bool>(root); }
  [[nodiscard]] size_t rank() const { return sizes.size(); }
  [[nodiscard]] mlir::Type elementType() const;
  [[nodiscard]] Index offsetOf(llvm::ArrayRef<Index> position) const;
  /// Whether stepping along `outer` continues where `inner` ends.
  [[nodiscard]] bool isContiguous(size_t outer, size_t inner) const;

  /// The same elements as seen from an iteration space of `extents`, through a projected
  /// permutation. Dimensions that the map leaves out get stride zero.
  [[nodiscard]] View broadcast(mlir::AffineMap map, llvm::ArrayRef<Index> extents) const;
  [[nodiscard]] View permute(llvm::ArrayRef<int64_t> order) const;
  [[nodiscard]] View expand(llvm::ArrayRef<mlir::ReassociationIndices> groups,
                            llvm::ArrayRef<Index> expanded) const;
  /// Null if a group is not contiguous, unless `trusted` says that it is.
  [[nodiscard]] View collapse(llvm::ArrayRef<mlir::ReassociationIndices> groups,
                              bool trusted) const;
  /// Fixes the leading dimensions at `position`.
  [[nodiscard]] View at(llvm::ArrayRef<Index> position) const;
  /// Keeps `count` indices of `axis` from `begin`.
  [[nodiscard]] View slice(size_t axis, Index begin, Index count) const;
  void insertAxis(size_t axis, Index size, Index stride);
  void eraseAxis(size_t axis);

  /// A `loop.view`, or null for a null view.
  mlir::Value materialize(LoopBuilder &b) const;
  mlir::Value load(LoopBuilder &b, llvm::ArrayRef<Index> position) const;
  void store(LoopBuilder &b, mlir::Value value, llvm::ArrayRef<Index> position) const;
};

/// Among the first `count` dimensions, which all the views share, drops those of size 1 and merges
/// neighbours that are contiguous in every view. Returns how many are left.
size_t mergeLeadingAxes(llvm::ArrayRef<View *> views, size_t count);

/// Declares a constant global beside the builder's function, and gives a reference to it.
mlir::Value createGlobal(LoopBuilder &b, llvm::StringRef name, mlir::TypedAttr elements);
mlir::Value createGlobal(LoopBuilder &b, llvm::StringRef name, llvm::ArrayRef<float> values);

} // namespace ferrule
