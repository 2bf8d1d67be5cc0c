#include "import/integer/Softmax.h"

#include <gemmlowp/fixedpoint/fixedpoint.h>

using namespace mlir;

namespace ferrule::importer {
namespace {

constexpr int kIntegerBits = 5, kFractionBits = 31 - kIntegerBits;

} // namespace

ByteSoftmax::ByteSoftmax(Builder &b, const Tensor &x, ArrayRef<int64_t> axes, double step)
    : b(b), x(x), kept(axisRange(0, x.rank())) {
  llvm::erase_if(kept, [&](int64_t axis) { return llvm::is_contained(axes, axis); });
  Multiplier by = Multiplier::of(std::min<double>(std::ldexp(step, kFractionBits), INT32_MAX));
  double radius = std::ldexp((1 << kIntegerBits) - 1, kFractionBits - by.exponent);
  SmallVector<int64_t> entries;
  for (int64_t i = 0; i <= UINT8_MAX && static_cast<double>(i) <= radius; ++i) {
    exponents.push_back(
        rescaleNarrow(-i * (int64_t{1} << by.leftShift()), by.fraction, by.rightShift()));
    auto exponent = gemmlowp::FixedPoint<int32_t, kIntegerBits>::FromRaw(
        static_cast<int32_t>(exponents.back()));
    entries.push_back(gemmlowp::exp_on_negative_values(exponent).raw());
  }
  entries.push_back(0);
  powers = integerConstant(b, DType::I32, entries);
  maxima = b.accumulate(x.shape, axes, {x}, lowest(b, x.type),
                        [](X most, Scalars e) { return maximum(most, e[0]); });
  sums = b.accumulate(x.shape, axes, {x, {maxima, kept}}, b.scalar(DType::I32, 0),
                      [&](X sum, Scalars e) {
                        return sum + (((lookUp(powers, e[0], e[1]) >> (kSumBits - 1)) + 1) >> 1);
                      });
}

Scalar ByteSoftmax::lookUp(const Tensor &table, X element, X most) {
  Scalar top = most.to(DType::I32);
  return b.load(table, clamp(top - element.to(DType::I32), 0, table.size() - 1).to(DType::Index));
}

Tensor ByteSoftmax::shares(DType type, double scale, const nn::Saturation &range) {
  Multiplier gain = Multiplier::of(1 / scale);
  bool isPowerOfTwo = gain.fraction == 1 << 30;
  int offset = kSumBits + 31 - gain.exponent + (isPowerOfTwo ? 1 : 0);
  Tensor places = b.map(sums, [&](X sum) { return leadingZeros(sum) - offset; });
  // Past a shift of 31, where Micro stops the program, every result is below half a step.
  Tensor fractions = b.map({sums, places}, [&](Scalars e) {
    Scalar inverse = reciprocal(e[0] << (e[1] + offset));
    return select(e[1] < -31, 0, isPowerOfTwo ? inverse : highProduct(inverse, gain.fraction));
  });
  return b.compute(x.shape, {x, {maxima, kept}, {fractions, kept}, {places, kept}}, [&](Scalars e) {
    Scalar power = lookUp(powers, e[0], e[1]);
    return rescale(power, e[2], maximum(e[3], -31), range).to(type);
  });
}

Tensor ByteSoftmax::logarithms() {
  // This saturates the result, and leaves room to subtract the logarithm of any sum.
  constexpr int64_t kFloor = -17 * (int64_t{1} << kFractionBits);
  auto entries = llvm::map_to_vector(exponents, [&](int64_t e) { return std::max(e, kFloor); });
  entries.push_back(kFloor);
  Tensor table = integerConstant(b, DType::I32, entries);
  return b.compute(x.shape, {x, {maxima, kept}, {b.map(sums, logarithm), kept}}, [&](Scalars e) {
    Scalar steps = dropBits(lookUp(table, e[0], e[1]) - e[2], kFractionBits - 4);
    return clamp(steps + INT8_MAX, INT8_MIN, INT8_MAX).to(DType::I8);
  });
}

} // namespace ferrule::importer
