#include "graph/support/Coefficient.h"

#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "ir/Projection.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cmath>

using namespace mlir;

namespace ferrule {

Coefficient::Coefficient(std::optional<int64_t> axis, ArrayRef<double> all) {
  if (llvm::all_equal(all)) {
    values.push_back(all.empty() ? 1 : all.front());
    return;
  }
  dimension = axis;
  values.assign(all);
}

std::optional<Coefficient> Coefficient::ofTensor(Value tensor, AffineMap map) {
  if (!isConstantOrDequantized(tensor) || !isProjection(map))
    return std::nullopt;
  std::optional<int64_t> axis;
  for (auto [i, size] : llvm::enumerate(tensorType(tensor).getShape()))
    if (size != 1 && std::exchange(axis, i))
      return std::nullopt;
  return Coefficient(axis, numbersOf(tensor)).seenThrough(map);
}

Coefficient Coefficient::ofScales(std::optional<int64_t> axis, ArrayRef<float> scales) {
  return {axis, SmallVector<double>(scales)};
}

Coefficient Coefficient::ofZeroPoints(std::optional<int64_t> axis, ArrayRef<int64_t> zeroPoints) {
  return {axis, SmallVector<double>(zeroPoints)};
}

double Coefficient::largestMagnitude() const {
  double largest = 0;
  for (double value : values)
    largest = std::isnan(value) ? value : std::max(largest, std::fabs(value));
  return largest;
}

Coefficient Coefficient::seenThrough(AffineMap map) const {
  if (!dimension)
    return *this;
  auto dim = dyn_cast<AffineDimExpr>(map.getResult(*dimension));
  return dim ? Coefficient(dim.getPosition(), values) : Coefficient(values.front());
}

bool Coefficient::alignsWith(const Coefficient &other) const {
  return !dimension || !other.dimension || dimension == other.dimension;
}

Coefficient Coefficient::combine(const Coefficient &other,
                                 function_ref<double(double, double)> function) const {
  SmallVector<double> combined(std::max(values.size(), other.values.size()));
  for (auto [i, value] : llvm::enumerate(combined))
    value = function((*this)[i], other[i]);
  return {dimension ? dimension : other.dimension, combined};
}

Coefficient Coefficient::operator+(const Coefficient &other) const {
  return combine(other, std::plus<>());
}

Coefficient Coefficient::operator*(const Coefficient &other) const {
  return combine(other, std::multiplies<>());
}

Coefficient Coefficient::inverse() const { return Coefficient(1).combine(*this, std::divides<>()); }

Value Coefficient::read(BodyBuilder &body, OpBuilder &outer, Location loc, unsigned rank) const {
  if (!dimension)
    return arith::ConstantOp::create(body, loc,
                                     body.getF32FloatAttr(static_cast<float>(values.front())));
  auto type = RankedTensorType::get({std::ssize(values)}, body.getF32Type());
  return body.read(createConstantOfNumbers(outer, loc, type, values),
                   AffineMap::get(rank, 0, body.getAffineDimExpr(*dimension)));
}

} // namespace ferrule
