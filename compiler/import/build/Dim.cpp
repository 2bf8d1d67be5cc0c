#include "import/build/Dim.h"

#include "import/build/Refusal.h"

#include "llvm/Support/CheckedArithmetic.h"

#include <numeric>

using namespace mlir;

namespace ferrule::importer {
namespace {

constexpr size_t kMaxTerms = 64;
constexpr size_t kMaxDegree = 16;
constexpr size_t kMaxKeyLength = 1024;
/// Up to this many combinations of the symbols' values are tried to get exact bounds.
constexpr int64_t kMaxEnumerated = 1 << 14;

template <typename T> T checked(std::optional<T> result) {
  require(result.has_value(), "a size overflows 64 bits");
  return *result;
}
int64_t plus(int64_t a, int64_t b) { return checked(llvm::checkedAdd(a, b)); }
int64_t times(int64_t a, int64_t b) { return checked(llvm::checkedMul(a, b)); }

void requireSimple(bool isSimple) {
  require(isSimple, "a size is too intricate a function of the symbolic dimensions");
}

} // namespace

/// A symbol if `divisor` is 0, and otherwise `floor(dividend / divisor)`.
struct Dim::Variable {
  /// Equal exactly for equal variables.
  std::string key;
  Interval bounds;
  unsigned position = 0;
  std::string name;
  Dim dividend;
  int64_t divisor = 0;
  bool isUnbounded = false;
  /// For a data size.
  std::optional<Dim> most;
};

bool Dim::ProductOrder::operator()(const Product &a, const Product &b) const {
  if (a.size() != b.size())
    return a.size() > b.size();
  return std::ranges::lexicographical_compare(a, b, {}, &Variable::key, &Variable::key);
}

Dim::Dim(int64_t value) { add({}, value); }

Dim::Dim(Product product, int64_t coefficient) {
  std::ranges::sort(product, {}, &Variable::key);
  add(product, coefficient);
}

Dim Dim::symbol(unsigned position, StringRef name, Interval bounds, bool isUnbounded) {
  Variable variable{"s" + std::to_string(position), bounds, position, name.str()};
  variable.isUnbounded = isUnbounded;
  return {{std::make_shared<Variable>(variable)}, 1};
}

Dim Dim::dataSize(unsigned position, StringRef name, const Dim &most) {
  Variable variable{"s" + std::to_string(position), {0, most.bounds().max}, position, name.str()};
  variable.isUnbounded = most.isUnbounded();
  variable.most = most;
  return {{std::make_shared<Variable>(variable)}, 1};
}

bool Dim::isUnbounded() const {
  return llvm::any_of(llvm::make_first_range(terms), [](const Product &product) {
    return llvm::any_of(product, [](const auto &variable) {
      return variable->isUnbounded || variable->dividend.isUnbounded();
    });
  });
}

std::optional<unsigned> Dim::lastDataSize() const {
  std::optional<unsigned> last;
  for (const Product &product : llvm::make_first_range(terms))
    for (const auto &variable : product)
      last = std::max(last, variable->most ? std::optional(variable->position)
                                           : variable->dividend.lastDataSize());
  return last;
}

Dim Dim::withExtreme(unsigned position, bool greatest) const {
  Dim sum;
  for (auto &[product, coefficient] : terms) {
    bool rises = greatest == (coefficient > 0);
    Dim term = coefficient;
    for (const auto &variable : product) {
      if (variable->most && variable->position == position)
        term = term * (rises ? *variable->most : Dim(0));
      else if (variable->dividend.lastDataSize())
        term = term * variable->dividend.withExtreme(position, rises).floorDiv(variable->divisor);
      else
        term = term * Dim({variable}, 1);
    }
    sum = sum + term;
  }
  return sum;
}

Dim Dim::capacity(unsigned first) const {
  std::optional<unsigned> last = lastDataSize();
  return last && *last >= first ? withExtreme(*last, /*greatest=*/true).capacity(first) : *this;
}

void Dim::add(const Product &product, int64_t coefficient) {
  if (coefficient == 0)
    return;
  int64_t &sum = terms[product];
  sum = plus(sum, coefficient);
  if (sum == 0)
    terms.erase(product);
  requireSimple(terms.size() <= kMaxTerms && product.size() <= kMaxDegree);
}

std::optional<int64_t> Dim::constant() const {
  if (terms.empty())
    return 0;
  auto &[product, coefficient] = *terms.begin();
  return product.empty() ? std::optional(coefficient) : std::nullopt;
}

Dim operator+(const Dim &a, const Dim &b) {
  Dim sum = a;
  for (auto &[product, coefficient] : b.terms)
    sum.add(product, coefficient);
  return sum;
}

Dim operator-(const Dim &a, const Dim &b) { return a + b * -1; }

Dim operator*(const Dim &a, const Dim &b) {
  Dim result;
  for (auto &[left, x] : a.terms) {
    for (auto &[right, y] : b.terms) {
      Dim::Product both;
      std::ranges::merge(left, right, std::back_inserter(both), {}, &Dim::Variable::key,
                         &Dim::Variable::key);
      result.add(both, times(x, y));
    }
  }
  return result;
}

bool operator==(const Dim &a, const Dim &b) {
  if (a.constant() && b.constant())
    return a.constant() == b.constant();
  Interval x = a.bounds();
  Interval y = b.bounds();
  if (x.max < y.min || y.max < x.min)
    return false;
  Interval difference = (a - b).bounds();
  return difference.min == 0 && difference.max == 0;
}

Dim Dim::floorDiv(int64_t divisor) const {
  if (std::optional<int64_t> value = constant())
    return llvm::divideFloorSigned(*value, divisor);
  Dim whole, rest;
  int64_t common = divisor;
  // The terms left under the division have positive coefficients, so every variable rises with
  // the symbols, as `bounds` assumes.
  for (auto &[product, coefficient] : terms) {
    int64_t remainder = llvm::mod(coefficient, divisor);
    whole.add(product, llvm::divideFloorSigned(coefficient, divisor));
    rest.add(product, remainder);
    if (!product.empty())
      common = std::gcd(common, remainder);
  }
  Interval range =
      checked(combineBounds(AffineExprKind::FloorDiv, rest.bounds(), Interval{divisor, divisor}));
  if (range.min == range.max)
    return whole + range.min;
  if (common > 1)
    return whole + rest.floorDiv(common).floorDiv(divisor / common);

  // floor((floor(x / a) + y) / b) is floor((x + a y) / (a b)).
  auto &[lead, coefficient] = *rest.terms.begin();
  if (coefficient == 1 && lead.size() == 1 && lead[0]->divisor != 0) {
    Dim others = rest - Dim(lead, 1);
    if (others.constant())
      return whole + (lead[0]->dividend + others * lead[0]->divisor)
                         .floorDiv(times(divisor, lead[0]->divisor));
  }
  std::string key = "(" + rest.spell(false) + ")/" + std::to_string(divisor);
  requireSimple(key.size() <= kMaxKeyLength);
  return whole + Dim({std::make_shared<Variable>(Variable{key, range, 0, "", rest, divisor})}, 1);
}

Dim Dim::ceilDiv(int64_t divisor) const { return (*this - 1).floorDiv(divisor) + 1; }

std::optional<Dim> Dim::longDivide(const Dim &divisor) const {
  if (divisor.terms.empty())
    return std::nullopt;
  auto &[by, byCoefficient] = *divisor.terms.begin();
  Dim quotient;
  for (Dim rest = *this; !rest.terms.empty();) {
    auto &[lead, coefficient] = *rest.terms.begin();
    Product left;
    std::ranges::set_difference(lead, by, std::back_inserter(left), {}, &Variable::key,
                                &Variable::key);
    if (left.size() + by.size() != lead.size() || coefficient == INT64_MIN ||
        coefficient % byCoefficient != 0)
      return std::nullopt;
    Dim step(left, coefficient / byCoefficient);
    quotient = quotient + step;
    rest = rest - step * divisor;
  }
  return quotient;
}

std::optional<Dim> Dim::divideExactly(const Dim &divisor) const {
  if (std::optional<Dim> quotient = longDivide(divisor))
    return quotient;
  // Such as n (n + 1) / 2, which only its values show to be whole.
  int64_t by = divisor.constant().value_or(0);
  if (by > 0 && floorDiv(by) * by == *this)
    return floorDiv(by);
  return std::nullopt;
}

int64_t Dim::valueAt(const std::map<unsigned, int64_t> &symbols) const {
  int64_t sum = 0;
  for (auto &[product, coefficient] : terms) {
    int64_t term = coefficient;
    for (const auto &variable : product)
      term = times(term, variable->divisor == 0
                             ? symbols.at(variable->position)
                             : llvm::divideFloorSigned(variable->dividend.valueAt(symbols),
                                                       variable->divisor));
    sum = plus(sum, term);
  }
  return sum;
}

void Dim::collectSymbols(std::map<unsigned, Interval> &symbols) const {
  for (const Product &product : llvm::make_first_range(terms)) {
    for (const auto &variable : product) {
      if (variable->divisor == 0)
        symbols[variable->position] = variable->bounds;
      variable->dividend.collectSymbols(symbols);
    }
  }
}

std::optional<Interval> Dim::enumeratedBounds() const {
  std::map<unsigned, Interval> symbols;
  collectSymbols(symbols);
  int64_t count = 1;
  for (Interval range : llvm::make_second_range(symbols)) {
    count *= range.max - range.min + 1;
    if (count > kMaxEnumerated)
      return std::nullopt;
  }
  Interval result{INT64_MAX, INT64_MIN};
  std::map<unsigned, int64_t> point;
  for (int64_t i = 0; i < count; ++i) {
    int64_t digits = i;
    for (auto [position, range] : symbols) {
      point[position] = range.min + digits % (range.max - range.min + 1);
      digits /= range.max - range.min + 1;
    }
    int64_t value = valueAt(point);
    result = {std::min(result.min, value), std::max(result.max, value)};
  }
  return result;
}

Interval Dim::bounds() const {
  Interval sum{0, 0};
  bool rises = false;
  bool falls = false;
  for (auto &[product, coefficient] : terms) {
    Interval term{coefficient, coefficient};
    for (const auto &variable : product)
      term = checked(combineBounds(AffineExprKind::Mul, term, variable->bounds));
    sum = checked(combineBounds(AffineExprKind::Add, sum, term));
    if (!product.empty())
      (coefficient > 0 ? rises : falls) = true;
  }
  // Interval arithmetic is loose where terms cancel.
  return rises && falls ? enumeratedBounds().value_or(sum) : sum;
}

AffineExpr Dim::toExpr(MLIRContext *context) const {
  auto variableExpr = [&](const Variable &variable) {
    return variable.divisor == 0 ? getAffineSymbolExpr(variable.position, context)
                                 : variable.dividend.toExpr(context).floorDiv(variable.divisor);
  };
  // Later stages bound a size by interval arithmetic, which is exact for (h - 2) (w - 2) and not
  // for its expansion. So look for a factor: the cofactor of one variable.
  if (!terms.empty() && terms.begin()->first.size() > 1) {
    const Variable &first = *terms.begin()->first.front();
    Dim cofactor;
    int64_t common = 0;
    for (auto &[product, coefficient] : terms) {
      Product others = product;
      auto found = std::ranges::find(others, first.key, &Variable::key);
      if (found == others.end())
        continue;
      others.erase(found);
      cofactor.add(others, coefficient);
      common = std::gcd(common, times(coefficient, -1));
    }
    cofactor = cofactor.floorDiv(common);
    if (std::optional<Dim> factor = longDivide(cofactor))
      return factor->toExpr(context) * cofactor.toExpr(context);
  }
  AffineExpr sum = getAffineConstantExpr(0, context);
  for (auto &[product, coefficient] : terms) {
    AffineExpr term = getAffineConstantExpr(1, context);
    for (const auto &variable : product)
      term = term * variableExpr(*variable);
    sum = sum + term * coefficient;
  }
  return sum;
}

std::string Dim::spell(bool withNames) const {
  std::string text;
  for (auto &[product, coefficient] : terms) {
    SmallVector<std::string> factors;
    if (product.empty() || llvm::AbsoluteValue(coefficient) != 1)
      factors.push_back(std::to_string(llvm::AbsoluteValue(coefficient)));
    for (const auto &variable : product) {
      if (!withNames)
        factors.push_back(variable->key);
      else if (variable->divisor == 0)
        factors.push_back(variable->name);
      else
        factors.push_back(
            llvm::formatv("floor(({0}) / {1})", variable->dividend, variable->divisor));
    }
    if (coefficient < 0)
      text += text.empty() ? "-" : " - ";
    else if (!text.empty())
      text += " + ";
    text += llvm::join(factors, " * ");
  }
  return text.empty() ? "0" : text;
}

std::string Dim::str() const { return spell(true); }

bool alwaysAtMost(const Dim &a, const Dim &b) {
  Interval x = a.bounds();
  Interval y = b.bounds();
  if (x.max <= y.min || x.min > y.max)
    return x.max <= y.min;
  Dim gap = b - a;
  std::optional<unsigned> last = gap.lastDataSize();
  return gap.bounds().min >= 0 || (last && alwaysAtMost(0, gap.withExtreme(*last, false)));
}

Dim smaller(const Dim &a, const Dim &b) {
  if (alwaysAtMost(a, b))
    return a;
  if (alwaysAtMost(b, a))
    return b;
  // Dividing a difference that leads with a minus sign would make its coefficients huge.
  Dim excess = a - b;
  if (excess.str().starts_with('-'))
    return smaller(b, a);
  // Sizes have no minimum, but a quotient can say whether the excess is negative. Only enumeration
  // bounds the result well, and a size from the data is better clamped when the model runs.
  Interval range = excess.bounds();
  require(range.min > -kMaxEnumerated && range.max < range.min + kMaxEnumerated &&
              !excess.lastDataSize(),
          "which of {0} and {1} is smaller depends on the input's size; narrow the --shape range",
          a, b);
  Dim isNotNegative = excess.floorDiv(std::max(times(range.min, -1), plus(range.max, 1))) + 1;
  return a - excess * isNotNegative;
}

Dim larger(const Dim &a, const Dim &b) {
  if (alwaysAtMost(a, b))
    return b;
  return alwaysAtMost(b, a) ? a : a + b - smaller(a, b);
}

bool allFixed(ArrayRef<Dim> sizes) {
  return llvm::all_of(sizes, [](const Dim &size) { return size.constant().has_value(); });
}

Dim product(ArrayRef<Dim> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Dim(1), std::multiplies());
}

} // namespace ferrule::importer
