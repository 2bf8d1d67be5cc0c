// The variables of a `Dim`, for the files that implement it.
#pragma once

#include "import/build/Dim.h"
#include "import/build/Refusal.h"

#include "llvm/Support/CheckedArithmetic.h"

namespace ferrule::importer {

/// `floor(operand / divisor)` if `divisor` is not 0, the lesser or the greater of `operand` and
/// `rival` if there is one, and otherwise a symbol.
struct Dim::Variable {
  /// Equal exactly for equal variables.
  std::string key;
  Interval bounds;
  unsigned position = 0;
  std::string name;
  Dim operand;
  int64_t divisor = 0;
  bool isUnbounded = false;
  /// For a data size.
  std::optional<Dim> most;
  std::optional<Dim> rival;
  bool isLeast = false;
  SizeConditions *conditions = nullptr;

  [[nodiscard]] bool isSymbol() const { return divisor == 0 && !rival; }
  [[nodiscard]] int64_t valueAt(const std::map<unsigned, int64_t> &symbols) const;
  [[nodiscard]] mlir::AffineExpr toExpr(mlir::MLIRContext *context) const;
  [[nodiscard]] std::string str() const;
};

template <typename T> T checked(std::optional<T> result) {
  if (!result)
    throw Refusal{"a size overflows 64 bits", Refusal::Kind::TooLarge};
  return *result;
}
inline int64_t plus(int64_t a, int64_t b) { return checked(llvm::checkedAdd(a, b)); }
inline int64_t times(int64_t a, int64_t b) { return checked(llvm::checkedMul(a, b)); }

} // namespace ferrule::importer
