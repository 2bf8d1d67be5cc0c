// The size of one dimension, as a function of the model's bounded symbolic dimensions.
#pragma once

#include "analysis/Interval.h"

#include "mlir/IR/AffineExpr.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>
#include <memory>

namespace ferrule::importer {

class SizeConditions;

/// A polynomial whose variables are symbols, rounded-down quotients, minima and maxima.
/// `AffineExpr` has no normal form for products of symbols and does not notice overflow; this has
/// one, and refuses overflow.
class Dim {
public:
  Dim(int64_t value = 0);
  static Dim symbol(unsigned position, llvm::StringRef name, Interval bounds,
                    bool isUnbounded = false, SizeConditions *conditions = nullptr);
  /// A symbol that the data decides, from 0 to `most`. Its position is above all that `most` uses.
  static Dim dataSize(unsigned position, llvm::StringRef name, const Dim &most,
                      SizeConditions *conditions);

  /// Whether it depends on a dimension for which the user gave no bound.
  [[nodiscard]] bool isUnbounded() const;
  /// The position of the last data size that it depends on, if any.
  [[nodiscard]] std::optional<unsigned> lastDataSize() const;
  /// With the data size at `position` set so that the result is at its greatest, or its least.
  [[nodiscard]] Dim withExtreme(unsigned position, bool greatest) const;
  /// The greatest that it can be whatever the data, which depends on no data size from `first` on.
  [[nodiscard]] Dim capacity(unsigned first = 0) const;

  [[nodiscard]] std::optional<int64_t> constant() const;
  /// Bounds that hold for every value of the symbols. They may not be reached.
  [[nodiscard]] Interval bounds() const;
  [[nodiscard]] mlir::AffineExpr toExpr(mlir::MLIRContext *context) const;
  [[nodiscard]] std::string str() const;

  /// What decides the values that its symbols may take, if anything does.
  [[nodiscard]] SizeConditions *conditions() const;
  /// The bounds of each of its symbols, by position.
  [[nodiscard]] std::map<unsigned, Interval> symbols() const;
  [[nodiscard]] int64_t valueAt(const std::map<unsigned, int64_t> &symbols) const;
  /// With each symbol but the data sizes replaced. `replace` is given its position and the symbol.
  [[nodiscard]] Dim substitute(llvm::function_ref<Dim(unsigned, const Dim &)> replace) const;
  /// A step of any symbol that changes the result by the same amount wherever it is taken. Null if
  /// none is known, or it is too long to enumerate.
  [[nodiscard]] std::optional<int64_t> period() const;
  /// The greatest common divisor of the coefficients.
  [[nodiscard]] int64_t content() const;
  /// Divided by the positive factors that all terms share, so with the same sign.
  [[nodiscard]] Dim withoutCommonFactors() const;
  /// The terms that are added. Subtracting the whole from them gives the others.
  [[nodiscard]] Dim positiveTerms() const;

  /// `divisor` is positive.
  [[nodiscard]] Dim floorDiv(int64_t divisor) const;
  [[nodiscard]] Dim ceilDiv(int64_t divisor) const;
  /// Null unless the division is known to leave no remainder.
  [[nodiscard]] std::optional<Dim> divideExactly(const Dim &divisor) const;

  friend Dim operator+(const Dim &a, const Dim &b);
  friend Dim operator-(const Dim &a, const Dim &b);
  friend Dim operator*(const Dim &a, const Dim &b);
  /// Whether the two are known to be equal for every value of the symbols.
  friend bool operator==(const Dim &a, const Dim &b);
  friend Dim smaller(const Dim &a, const Dim &b);
  friend Dim larger(const Dim &a, const Dim &b);

private:
  struct Variable;
  using Product = std::vector<std::shared_ptr<const Variable>>;
  /// Higher degrees first, so the first term leads in long division.
  struct ProductOrder {
    bool operator()(const Product &a, const Product &b) const;
  };

  Dim(Product product, int64_t coefficient);
  void add(const Product &product, int64_t coefficient);
  [[nodiscard]] std::optional<Dim> longDivide(const Dim &divisor) const;
  [[nodiscard]] std::string spell(bool withNames) const;
  static Dim extreme(const Dim &a, const Dim &b, bool isLeast);
  void forEachSymbol(llvm::function_ref<void(const Variable &)> visit) const;
  [[nodiscard]] std::optional<Interval> enumeratedBounds() const;
  [[nodiscard]] std::optional<Interval> boundsAtCorners() const;
  [[nodiscard]] std::optional<Interval> boundsByCases() const;

  std::map<Product, int64_t, ProductOrder> terms;
};

/// Whether `a <= b` for every value of the symbols.
bool alwaysAtMost(const Dim &a, const Dim &b);
/// Refuses operands whose order depends on a data size.
Dim smaller(const Dim &a, const Dim &b);
Dim larger(const Dim &a, const Dim &b);

using Shape = llvm::SmallVector<Dim, 4>;

Dim product(llvm::ArrayRef<Dim> sizes);
bool allFixed(llvm::ArrayRef<Dim> sizes);

} // namespace ferrule::importer

template <> struct llvm::format_provider<ferrule::importer::Dim> {
  static void format(const ferrule::importer::Dim &size, raw_ostream &out, StringRef) {
    out << size.str();
  }
};

template <> struct llvm::format_provider<ferrule::importer::Shape> {
  static void format(const ferrule::importer::Shape &shape, raw_ostream &out, StringRef) {
    out << '[';
    interleaveComma(shape, out, [&](const auto &size) { out << size.str(); });
    out << ']';
  }
};
