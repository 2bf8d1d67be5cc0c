// The values that a size takes.
#include "import/build/DimVariable.h"

#include <numeric>

using namespace mlir;

namespace ferrule::importer {
namespace {

/// Up to this many combinations of the symbols' values are tried to get exact bounds.
constexpr int64_t kMaxEnumerated = 1 << 14;
/// The work doubles with each of these.
constexpr size_t kMaxCornerVariables = 6;
constexpr size_t kMaxSplitExtremes = 3;

constexpr Interval kNoValues{INT64_MAX, INT64_MIN};

void widenTo(Interval &range, int64_t value) {
  range = {std::min(range.min, value), std::max(range.max, value)};
}

/// A minimum or a maximum of one dimension mostly matters only while that is small, as in
/// `max(n, 256)`. So the small values are tried, and for the others the formula is simplified.
std::optional<Interval> boundsBySmallAndLarge(const Dim &size) {
  constexpr int64_t kLarge = 1025;
  std::map<unsigned, Interval> ranges = size.symbols();
  if (ranges.size() != 1 || size.lastDataSize())
    return std::nullopt;
  auto [position, range] = *ranges.begin();
  if (range.min >= kLarge || range.max <= kLarge)
    return std::nullopt;
  Dim large = size.substitute(
      [&](unsigned, const Dim &) { return Dim::symbol(position, "", {kLarge, range.max}); });
  if (!large.period())
    return std::nullopt;
  Interval result = large.bounds();
  std::map<unsigned, int64_t> point;
  for (int64_t &value = point[position] = range.min; value < kLarge; ++value)
    widenTo(result, size.valueAt(point));
  return result;
}

} // namespace

int64_t Dim::Variable::valueAt(const std::map<unsigned, int64_t> &symbols) const {
  if (isSymbol())
    return symbols.at(position);
  int64_t value = operand.valueAt(symbols);
  if (!rival)
    return llvm::divideFloorSigned(value, divisor);
  int64_t other = rival->valueAt(symbols);
  return isLeast ? std::min(value, other) : std::max(value, other);
}

int64_t Dim::valueAt(const std::map<unsigned, int64_t> &symbols) const {
  int64_t sum = 0;
  for (auto &[product, coefficient] : terms) {
    int64_t term = coefficient;
    for (const auto &variable : product)
      term = times(term, variable->valueAt(symbols));
    sum = plus(sum, term);
  }
  return sum;
}

std::optional<int64_t> Dim::period() const {
  int64_t step = 1;
  for (const Product &product : llvm::make_first_range(terms)) {
    if (product.empty() || (product.size() == 1 && product[0]->isSymbol()))
      continue;
    const Variable &variable = *product[0];
    std::optional<int64_t> inner = variable.operand.period();
    if (product.size() > 1 || variable.rival || !inner || variable.divisor > kMaxEnumerated)
      return std::nullopt;
    step = std::lcm(step, *inner * variable.divisor);
    if (step > kMaxEnumerated)
      return std::nullopt;
  }
  return step;
}

std::optional<Interval> Dim::enumeratedBounds() const {
  // What repeats with a steady drift has its extremes in the first period or the last.
  std::optional<int64_t> step = period();
  std::map<unsigned, Interval> ranges = symbols();
  auto tried = [&](Interval range) {
    return std::min(range.max - range.min + 1, step ? 2 * *step : kMaxEnumerated + 1);
  };
  int64_t count = 1;
  for (Interval range : llvm::make_second_range(ranges)) {
    count *= tried(range);
    if (count > kMaxEnumerated)
      return std::nullopt;
  }
  Interval result = kNoValues;
  std::map<unsigned, int64_t> point;
  for (int64_t i = 0; i < count; ++i) {
    int64_t digits = i;
    for (auto [position, range] : ranges) {
      int64_t digit = digits % tried(range);
      point[position] = digit % 2 == 0 ? range.min + digit / 2 : range.max - digit / 2;
      digits /= tried(range);
    }
    widenTo(result, valueAt(point));
  }
  return result;
}

/// With no variable squared, as in (h - 2) (w - 2), the extremes lie where each variable has one.
std::optional<Interval> Dim::boundsAtCorners() const {
  std::map<StringRef, size_t> numbers;
  for (const Product &product : llvm::make_first_range(terms)) {
    if (std::ranges::adjacent_find(product, {}, &Variable::key) != product.end())
      return std::nullopt;
    for (const auto &variable : product)
      numbers.try_emplace(variable->key, numbers.size());
  }
  if (numbers.size() > kMaxCornerVariables)
    return std::nullopt;
  Interval result = kNoValues;
  for (unsigned corner = 0; corner < 1U << numbers.size(); ++corner) {
    int64_t sum = 0;
    for (auto &[product, coefficient] : terms) {
      int64_t term = coefficient;
      for (const auto &variable : product)
        term = times(term, (corner >> numbers[variable->key]) & 1 ? variable->bounds.max
                                                                  : variable->bounds.min);
      sum = plus(sum, term);
    }
    widenTo(result, sum);
  }
  return result;
}

/// `x + min(a, b)` is `min(x + a, x + b)`, in which terms can cancel.
std::optional<Interval> Dim::boundsByCases() const {
  auto isExtreme = [](const auto &term) { return term.first.size() == 1 && term.first[0]->rival; };
  auto found = llvm::find_if(terms, isExtreme);
  if (found == terms.end() || llvm::count_if(terms, isExtreme) > int64_t{kMaxSplitExtremes})
    return std::nullopt;
  auto &[product, coefficient] = *found;
  const Variable &variable = *product[0];
  Dim rest = *this - Dim(product, coefficient);
  Interval x = (rest + variable.operand * coefficient).bounds();
  Interval y = (rest + *variable.rival * coefficient).bounds();
  if (variable.isLeast == (coefficient > 0))
    return Interval{std::min(x.min, y.min), std::min(x.max, y.max)};
  return Interval{std::max(x.min, y.min), std::max(x.max, y.max)};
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
  if (!rises || !falls)
    return sum;
  if (std::optional<Interval> exact = enumeratedBounds())
    return *exact;
  if (std::optional<Interval> exact = boundsBySmallAndLarge(*this))
    return *exact;
  for (std::optional<Interval> other : {boundsAtCorners(), boundsByCases()})
    if (other)
      sum = {std::max(sum.min, other->min), std::min(sum.max, other->max)};
  return sum;
}

} // namespace ferrule::importer
