// Arithmetic on sizes. DimBounds.cpp finds the values that one takes.
#include "import/build/DimVariable.h"

#include <numeric>

using namespace mlir;

namespace ferrule::importer {
namespace {

constexpr size_t kMaxTerms = 64;
constexpr size_t kMaxDegree = 16;
constexpr size_t kMaxKeyLength = 1024;

void requireSimple(bool isSimple) {
  if (!isSimple)
    refuseOutright("a size is too intricate a function of the symbolic dimensions");
}

} // namespace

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

Dim Dim::symbol(unsigned position, StringRef name, Interval bounds, bool isUnbounded,
                SizeConditions *conditions) {
  Variable variable{"s" + std::to_string(position), bounds, position, name.str()};
  variable.isUnbounded = isUnbounded;
  variable.conditions = conditions;
  return {{std::make_shared<Variable>(variable)}, 1};
}

Dim Dim::dataSize(unsigned position, StringRef name, const Dim &most, SizeConditions *conditions) {
  Variable variable{"s" + std::to_string(position), {0, most.bounds().max}, position, name.str()};
  variable.isUnbounded = most.isUnbounded();
  variable.most = most;
  variable.conditions = conditions;
  return {{std::make_shared<Variable>(variable)}, 1};
}

void Dim::forEachSymbol(function_ref<void(const Variable &)> visit) const {
  for (const Product &product : llvm::make_first_range(terms)) {
    for (const auto &variable : product) {
      if (variable->isSymbol())
        visit(*variable);
      variable->operand.forEachSymbol(visit);
      if (variable->rival)
        variable->rival->forEachSymbol(visit);
    }
  }
}

bool Dim::isUnbounded() const {
  bool found = false;
  forEachSymbol([&](const Variable &symbol) { found |= symbol.isUnbounded; });
  return found;
}

SizeConditions *Dim::conditions() const {
  SizeConditions *found = nullptr;
  forEachSymbol([&](const Variable &symbol) { found = found ? found : symbol.conditions; });
  return found;
}

std::map<unsigned, Interval> Dim::symbols() const {
  std::map<unsigned, Interval> found;
  forEachSymbol([&](const Variable &symbol) { found[symbol.position] = symbol.bounds; });
  return found;
}

std::optional<unsigned> Dim::lastDataSize() const {
  std::optional<unsigned> last;
  for (const Product &product : llvm::make_first_range(terms))
    for (const auto &variable : product)
      last = std::max(last, variable->most ? std::optional(variable->position)
                                           : variable->operand.lastDataSize());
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
      else if (variable->operand.lastDataSize())
        term = term * variable->operand.withExtreme(position, rises).floorDiv(variable->divisor);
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
  if ((a - b).terms.empty())
    return true;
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
      return whole + (lead[0]->operand + others * lead[0]->divisor)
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

Dim Dim::substitute(function_ref<Dim(unsigned, const Dim &)> replace) const {
  auto rebuild = [&](const std::shared_ptr<const Variable> &variable) {
    if (variable->most)
      return dataSize(variable->position, variable->name, variable->most->substitute(replace),
                      variable->conditions);
    if (variable->isSymbol())
      return replace(variable->position, Dim({variable}, 1));
    Dim operand = variable->operand.substitute(replace);
    return variable->rival
               ? extreme(operand, variable->rival->substitute(replace), variable->isLeast)
               : operand.floorDiv(variable->divisor);
  };
  Dim sum;
  for (auto &[product, coefficient] : terms) {
    Dim term = coefficient;
    for (const auto &variable : product)
      term = term * rebuild(variable);
    sum = sum + term;
  }
  return sum;
}

int64_t Dim::content() const {
  int64_t common = 0;
  for (int64_t coefficient : llvm::make_second_range(terms))
    common = std::gcd(common, times(coefficient, -1));
  return common;
}

Dim Dim::withoutCommonFactors() const {
  if (terms.empty())
    return *this;
  Dim rest = floorDiv(content());
  for (const auto &variable : terms.begin()->first)
    if (variable->bounds.min > 0)
      rest = rest.longDivide(Dim({variable}, 1)).value_or(rest);
  return rest;
}

Dim Dim::positiveTerms() const {
  Dim added;
  for (auto &[product, coefficient] : terms)
    added.add(product, std::max<int64_t>(coefficient, 0));
  return added;
}

AffineExpr Dim::Variable::toExpr(MLIRContext *context) const {
  if (isSymbol())
    return getAffineSymbolExpr(position, context);
  if (!rival)
    return operand.toExpr(context).floorDiv(divisor);
  // An affine expression has no minimum, but a quotient can say whether the excess is negative.
  Dim excess = operand - *rival;
  Interval range = excess.bounds();
  AffineExpr difference = excess.toExpr(context);
  AffineExpr surplus =
      difference * (difference.floorDiv(std::max(times(range.min, -1), plus(range.max, 1))) + 1);
  AffineExpr value = isLeast ? operand.toExpr(context) - surplus : rival->toExpr(context) + surplus;
  // The remainder changes no value. It shows the bounds to the interval arithmetic of later stages.
  return (value - bounds.min) % plus(plus(bounds.max, times(bounds.min, -1)), 1) + bounds.min;
}

std::string Dim::Variable::str() const {
  if (isSymbol())
    return name;
  if (rival)
    return llvm::formatv("{0}({1}, {2})", isLeast ? "min" : "max", operand, *rival);
  bool isSum = operand.terms.size() > 1;
  return llvm::formatv("floor({0}{1}{2} / {3})", isSum ? "(" : "", operand, isSum ? ")" : "",
                       divisor);
}

AffineExpr Dim::toExpr(MLIRContext *context) const {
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
      term = term * variable->toExpr(context);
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
    for (const auto &variable : product)
      factors.push_back(withNames ? variable->str() : variable->key);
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

Dim Dim::extreme(const Dim &a, const Dim &b, bool isLeast) {
  if (isLeast ? alwaysAtMost(a, b) : alwaysAtMost(b, a))
    return a;
  if (isLeast ? alwaysAtMost(b, a) : alwaysAtMost(a, b))
    return b;
  // A size from the data is better clamped when the model runs.
  if (a.lastDataSize() || b.lastDataSize())
    refuseOutright("which of {0} and {1} is smaller depends on the data", a, b);
  std::string first = a.spell(false);
  std::string second = b.spell(false);
  if (std::pair(b.constant().has_value(), second) < std::pair(a.constant().has_value(), first))
    return extreme(b, a, isLeast);
  Interval x = a.bounds();
  Interval y = b.bounds();
  Variable variable{(isLeast ? "min(" : "max(") + first + "," + second + ")",
                    isLeast ? Interval{std::min(x.min, y.min), std::min(x.max, y.max)}
                            : Interval{std::max(x.min, y.min), std::max(x.max, y.max)}};
  requireSimple(variable.key.size() <= kMaxKeyLength);
  variable.operand = a;
  variable.rival = b;
  variable.isLeast = isLeast;
  return {{std::make_shared<Variable>(variable)}, 1};
}

Dim smaller(const Dim &a, const Dim &b) { return Dim::extreme(a, b, /*isLeast=*/true); }

Dim larger(const Dim &a, const Dim &b) { return Dim::extreme(a, b, /*isLeast=*/false); }

bool allFixed(ArrayRef<Dim> sizes) {
  return llvm::all_of(sizes, [](const Dim &size) { return size.constant().has_value(); });
}

Dim product(ArrayRef<Dim> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Dim(1), std::multiplies());
}

} // namespace ferrule::importer
