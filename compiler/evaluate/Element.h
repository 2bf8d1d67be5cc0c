// One element of a tensor while the compiler computes with it.
#pragma once

#include "mlir/IR/BuiltinAttributes.h"

namespace ferrule {

/// A float of any width as a double, a sign-extended integer, or a symbol.
struct Element {
  union {
    double real;
    int64_t integer;
  };
  /// Unless it is 0, the element is a number that is not fixed, such as a size that the caller
  /// chooses. Only the `Environment` that gave out the number knows what it stands for.
  int64_t symbol = 0;
};

/// `element`, which is no symbol, as a scalar constant.
mlir::TypedAttr attributeOf(Element element, mlir::Type type);

/// Converts between the stored form of one element type and `Element`. Symbols have none.
class ElementCodec {
public:
  explicit ElementCodec(mlir::Type type);

  [[nodiscard]] Element load(const char *elements, int64_t index) const;
  void store(char *elements, int64_t index, Element value) const;
  /// The value that the type holds for `value`: rounded, or wrapped around.
  [[nodiscard]] Element narrow(Element value) const;
  /// An element as a number, whatever its type.
  [[nodiscard]] double loadNumber(const char *elements, int64_t index, bool isUnsigned) const;
  void storeNumber(char *elements, int64_t index, double value) const;

private:
  const llvm::fltSemantics *semantics = nullptr;
  unsigned bits;
  int64_t bytes;
};

} // namespace ferrule
