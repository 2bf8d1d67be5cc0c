// The elements of a tensor at compile time, in their stored form.
#pragma once

#include "evaluate/Element.h"
#include "ir/Constants.h"

namespace ferrule {

/// Whether `value` is a constant tensor whose elements can be read.
bool isConstant(mlir::Value value);

/// A box of elements in a row-major array. Offsets and strides count elements.
struct StridedView {
  int64_t offset;
  llvm::SmallVector<int64_t> strides;

  static StridedView ofWhole(llvm::ArrayRef<int64_t> shape);
};

void copyStrided(char *to, const StridedView &toView, const char *from, const StridedView &fromView,
                 llvm::ArrayRef<int64_t> sizes, int64_t bytesPerElement);

/// Elements in row-major order; a scalar has one. Copies share their bytes, so only a tensor that
/// was just made may be written.
class KnownTensor {
public:
  /// Zeros of `type`, which is a scalar or has a static shape.
  explicit KnownTensor(mlir::Type type);
  /// A view of a constant whose elements can be read.
  static KnownTensor ofConstant(mlir::TypedAttr elements);

  [[nodiscard]] int64_t size() const { return count; }
  [[nodiscard]] bool hasSymbols() const;
  /// A symbol's bytes mean nothing.
  [[nodiscard]] llvm::ArrayRef<char> bytes() const { return data; }
  [[nodiscard]] std::vector<double> numbers(bool isUnsigned = false) const;

  [[nodiscard]] Element operator[](int64_t index) const {
    Element element = codec.load(data.data(), index);
    element.symbol = symbols.empty() ? 0 : symbols[index];
    return element;
  }
  void set(int64_t index, Element element) {
    codec.store(storage->getMutableData().data(), index, element);
    if (element.symbol || !symbols.empty())
      setSymbol(index, element.symbol);
  }
  /// Copies the box of `source` that `from` describes to the place that `to` describes.
  void copy(const StridedView &to, const KnownTensor &source, const StridedView &from,
            llvm::ArrayRef<int64_t> sizes);
  /// The same elements in bytes of their own.
  [[nodiscard]] KnownTensor clone() const;

  /// Gives up the bytes of a tensor that was just made, and has no symbols, to a constant.
  mlir::TypedAttr takeAsConstant(mlir::ShapedType type) &&;

private:
  KnownTensor(mlir::Type elementType, int64_t count, std::optional<ConstantData> constant);
  void setSymbol(int64_t index, int64_t symbol);

  mlir::Type elementType;
  ElementCodec codec;
  int64_t count;
  /// Null for a view of a constant.
  std::shared_ptr<mlir::AsmResourceBlob> storage;
  llvm::ArrayRef<char> data;
  /// `Element::symbol` of each element; empty until one is set.
  std::vector<int64_t> symbols;
};

} // namespace ferrule
