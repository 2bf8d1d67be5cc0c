// The bytes of constant tensors. Large ones are resource blobs: not uniqued, elided from dumps, and
// freed when nothing refers to them.
#pragma once

#include "mlir/IR/AsmState.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace ferrule {

/// Bytes that one element takes in memory; an i1 takes one.
int64_t elementBytes(mlir::Type type);

/// The dense, row-major, little-endian bytes of a constant. This is only a view: the context owns
/// the bytes, so they outlive it, until `releaseUnusedConstants` frees a blob that nothing uses.
class ConstantData {
public:
  /// Null unless `value` is an `arith.constant` tensor or a constant `memref.global`.
  static std::optional<ConstantData> of(mlir::Value value);
  static std::optional<ConstantData> of(mlir::Attribute elements);

  [[nodiscard]] llvm::ArrayRef<char> bytes() const { return data; }
  template <typename T> [[nodiscard]] llvm::ArrayRef<T> as() const {
    return {reinterpret_cast<const T *>(data.data()), data.size() / sizeof(T)};
  }
  /// Element `index` of integers of `type`, sign-extended.
  [[nodiscard]] int64_t integerAt(int64_t index, mlir::Type type) const;

private:
  llvm::ArrayRef<char> data;
};
static_assert(std::is_trivially_destructible_v<ConstantData>, "a view of a temporary stays valid");

/// A constant whose bytes `fill` writes in place. They start as zeros.
mlir::TypedAttr createElements(mlir::ShapedType type,
                               llvm::function_ref<void(llvm::MutableArrayRef<char>)> fill);

/// The two halves of that, for a caller that writes the bytes between them.
mlir::AsmResourceBlob allocateElements(int64_t count, mlir::Type type);
mlir::TypedAttr createElements(mlir::ShapedType type, mlir::AsmResourceBlob blob);

/// An `arith.constant` tensor whose bytes `fill` writes in place.
mlir::Value createConstantWith(mlir::OpBuilder &builder, mlir::Location loc, mlir::ShapedType type,
                               llvm::function_ref<void(llvm::MutableArrayRef<char>)> fill);

template <typename T>
mlir::Value createConstant(mlir::OpBuilder &builder, mlir::Location loc, mlir::ShapedType type,
                           llvm::ArrayRef<T> values) {
  return createConstantWith(builder, loc, type, [&](llvm::MutableArrayRef<char> bytes) {
    std::copy_n(reinterpret_cast<const char *>(values.data()), bytes.size(), bytes.data());
  });
}

/// The blobs that `module` refers to. Take them before a pass, and pass them to
/// `releaseUnusedConstants` after it.
llvm::SmallVector<mlir::DenseResourceElementsAttr> referencedBlobs(mlir::ModuleOp module);
void releaseUnusedConstants(mlir::ModuleOp module,
                            llvm::ArrayRef<mlir::DenseResourceElementsAttr> candidates);

/// Frees the blob behind `elements`, if it has one. The caller knows that nothing else uses it.
void releaseConstant(mlir::Attribute elements);

} // namespace ferrule
