#include "import/tflite/operators/IntegerMath.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

constexpr int kLargestExponent = 30, kLargestWideExponent = 7;
/// The fraction of a 64-bit rescale has this many bits.
constexpr int kShortBits = 15;
constexpr int64_t kSigmoidEntries = 256;

std::pair<float, float> boundsOf(file::Activation activation) {
  switch (activation) {
  case file::Activation::NONE:
    return {-INFINITY, INFINITY};
  case file::Activation::RELU:
    return {0, INFINITY};
  case file::Activation::RELU_N1_TO_1:
    return {-1, 1};
  case file::Activation::RELU6:
    return {0, 6};
  default:
    refuse("the fused activation {0} is not supported here", static_cast<int>(activation));
  }
}

Scalar rescaleOp(X x, X fraction, X shift, const nn::Saturation &range, bool isNormal = false) {
  Builder &b = x.builder();
  Value multiplier = fraction.as(b, DType::I32).stored();
  Value places = shift.as(b, DType::I32).stored();
  return {b,
          nn::RescaleOp::create(b.ir(), b.loc(), multiplier.getType(), x.stored(), multiplier,
                                places, range.zeroPoint, range.min, range.max, isNormal),
          DType::I32};
}

Multiplier checked(const Multiplier &by, DType type) {
  require(by.exponent <= (type == DType::I64 ? kLargestWideExponent : kLargestExponent),
          "its scales multiply a value by about 2^{0}, which is too much", by.exponent);
  // This one takes everything to zero too, and is normal.
  return by.fraction == 0 ? Multiplier{1 << 30, -31} : by;
}

/// `a * b / 2^31`.
Scalar highProduct(X a, X b) { return rescaleOp(a, b, 0, kAnyInt32); }

Scalar saturatingShift(X x, int places) {
  int64_t most = INT32_MAX >> places;
  return select(x > most, INT32_MAX, select(x < -most, INT32_MIN, x << places));
}

} // namespace

nn::Saturation rangeOf(const ModelTensor &tensor, file::Activation activation) {
  require(bitsOf(tensor.type) <= 32, "a quantised result cannot be {0}", tensor.type);
  auto range =
      nn::Saturation::toType(bitsOf(tensor.type), isUnsigned(tensor.type), tensor.zeroPoint());
  auto quantized = [&](float real) {
    double steps = std::round(real / tensor.scale()) + static_cast<double>(range.zeroPoint);
    return static_cast<int64_t>(
        std::clamp(steps, static_cast<double>(range.min),
                   static_cast<double>(std::min<int64_t>(range.max, INT32_MAX))));
  };
  auto [low, high] = boundsOf(activation);
  return {range.zeroPoint, quantized(low), quantized(high)};
}

Tensor activate(Builder &b, const Tensor &x, file::Activation activation) {
  if (activation == file::Activation::NONE)
    return x;
  if (activation == file::Activation::TANH)
    return b.map(x, [](X e) { return tanh(e); });
  std::pair<float, float> bounds = boundsOf(activation);
  return b.map(x, [&](X e) {
    return std::isinf(bounds.second) ? maximum(e, bounds.first)
                                     : clamp(e, bounds.first, bounds.second);
  });
}

Scalar centred(X element, const ModelTensor &tensor) {
  return element.to(DType::I32) - tensor.zeroPoint();
}

Scalar saturate(X x, const nn::Saturation &range) { return clamp(x, range.min, range.max); }

Scalar rescale(X x, const Multiplier &by, const nn::Saturation &range) {
  Multiplier m = checked(by, x.type());
  if (x.type() == DType::I64)
    return rescaleOp(x, m.shortFraction(), kShortBits - m.exponent, range);
  return rescaleOp(x * (int64_t{1} << m.leftShift()), m.fraction, m.rightShift(), range,
                   m.isNormal());
}

Scalar rescale(X x, X fraction, X exponent, const nn::Saturation &range) {
  return rescaleOp(x << maximum(exponent, 0), fraction, maximum(-exponent, 0), range);
}

Tensor requantize(Builder &b, const Tensor &sums, ArrayRef<double> multipliers,
                  const nn::Saturation &range, DType type) {
  if (llvm::all_equal(multipliers))
    return b.map(sums, [&](X sum) { return rescale(sum, multipliers.front(), range).to(type); });
  bool isWide = sums.type == DType::I64;
  bool isNormal = !isWide;
  SmallVector<int64_t> fractions, shifts, factors;
  for (double real : multipliers) {
    Multiplier m = checked(Multiplier::of(real), sums.type);
    fractions.push_back(isWide ? m.shortFraction() : m.fraction);
    shifts.push_back(isWide ? kShortBits - m.exponent : m.rightShift());
    factors.push_back(isWide ? 1 : int64_t{1} << m.leftShift());
    isNormal &= m.isNormal();
  }
  SmallVector<Operand, 4> operands{sums, integerConstant(b, DType::I32, fractions),
                                   integerConstant(b, DType::I8, shifts)};
  if (*llvm::max_element(factors) > 1)
    operands.push_back(integerConstant(b, DType::I32, factors));
  return b.compute(sums.shape, operands, [&](Scalars e) {
    return rescaleOp(e.size() > 3 ? e[0] * e[3] : e[0], e[1], e[2].to(DType::I32), range, isNormal)
        .to(type);
  });
}

Scalar leadingZeros(X x) {
  Scalar rest = x.to(DType::U32);
  Scalar count = x.builder().scalar(DType::I32, 0);
  for (int places : {16, 8, 4, 2, 1}) {
    Scalar isLow = equal(rest >> (32 - places), 0);
    count = select(isLow, count + places, count);
    rest = select(isLow, rest << places, rest);
  }
  return count;
}

/// Three of Newton's steps from 48/17 - 32/17 d, with two integer bits.
Scalar reciprocal(X x) {
  constexpr int64_t kOne = 1 << 29, kStart = 1515870810, kSlope = -1010580540;
  Scalar half = (x.to(DType::U32) >> 1).to(DType::I32);
  Scalar estimate = highProduct(half, kSlope) + kStart;
  for (int step = 0; step < 3; ++step)
    estimate =
        estimate + saturatingShift(highProduct(estimate, kOne - highProduct(half, estimate)), 2);
  return saturatingShift(estimate, 1);
}

/// Five of Newton's steps from 1, with three integer bits, on `x` scaled by a power of four.
std::pair<Scalar, Scalar> inverseSquareRoot(X x) {
  constexpr int64_t kOne = 1 << 28, kHalfRootOfTwo = 1518500250;
  Scalar pairs = ((leadingZeros(maximum(x, 1)) - 1) >> 1) - 1;
  Scalar scaled = select(pairs < 0, x >> 2, x << (maximum(pairs, 0) * 2));
  Scalar half = ((scaled >> 1) + 1) >> 1;
  Scalar root = x.builder().scalar(DType::I32, kOne);
  for (int step = 0; step < 5; ++step) {
    Scalar cube = saturatingShift(highProduct(highProduct(root, root), root), 6);
    Scalar gain = highProduct(root, kOne + kOne / 2);
    root = saturatingShift(gain - highProduct(half, cube), 3);
  }
  Scalar exponent = pairs - 11;
  Scalar fraction = highProduct(root, kHalfRootOfTwo) << maximum(exponent, 0);
  Scalar isTrivial = x <= 1;
  return {select(isTrivial, INT32_MAX, fraction), select(isTrivial, 0, minimum(exponent, 0))};
}

Tensor integerConstant(Builder &b, DType type, ArrayRef<int64_t> values) {
  int64_t width = bitsOf(type) / 8;
  return b.constant(type, {std::ssize(values)}, [&](MutableArrayRef<char> bytes) {
    for (auto [i, value] : llvm::enumerate(values))
      std::memcpy(&bytes[i * width], &value, width);
  });
}

Tensor tabulate(Builder &b, const Tensor &x, function_ref<int64_t(int32_t)> function) {
  SmallVector<int8_t> table;
  for (uint32_t bits = 0; bits <= UINT8_MAX; ++bits)
    table.push_back(static_cast<int8_t>(
        std::clamp<int64_t>(function(llvm::SignExtend32<8>(bits)), INT8_MIN, INT8_MAX)));
  return b.map(x, [&](X e) {
    Value index = e.as(b, DType::I8).stored();
    return Scalar(b, nn::LookupOp::create(b.ir(), b.loc(), index.getType(), index, table),
                  DType::I8);
  });
}

/// An entry is raised by half of what the chord to the next one misses at its middle.
Sigmoids::Sigmoids(Builder &b) {
  auto at = [](double entry) { return 65536 / (1 + std::exp(-entry / 24)); };
  SmallVector<int64_t> entries;
  for (int64_t entry = 0; entry + 1 < kSigmoidEntries; ++entry) {
    auto i = static_cast<double>(entry);
    entries.push_back(std::llround(at(i) + (at(i + 0.5) - (at(i) + at(i + 1)) / 2) / 2));
  }
  entries.push_back(UINT16_MAX);
  table = integerConstant(b, DType::U16, entries);
}

Scalar Sigmoids::interpolate(X x, int fractionBits, int64_t beyond) const {
  Builder &b = x.builder();
  Scalar magnitude = abs(x);
  Scalar entry = magnitude >> fractionBits;
  Scalar inside = clamp(entry, 0, kSigmoidEntries - 2).to(DType::Index);
  Scalar low = b.load(table, inside).to(DType::I32);
  Scalar high = b.load(table, inside + 1).to(DType::I32);
  Scalar between = (low << fractionBits) + (magnitude & ((1 << fractionBits) - 1)) * (high - low);
  return select(entry < kSigmoidEntries - 1, between, beyond);
}

Scalar Sigmoids::logistic(X x) const {
  constexpr int64_t kOne = 1 << 25, kHalfStep = 1 << 9;
  Scalar y = interpolate(x, 9, INT16_MAX << 10);
  return select(x >= 0, y + kHalfStep, kOne + kHalfStep - 1 - y) >> 10;
}

/// `tanh(x) = 2 logistic(2 x) - 1`.
Scalar Sigmoids::tanh(X x) const {
  constexpr int64_t kHalf = 1 << 23, kHalfStep = 1 << 7;
  Scalar y = interpolate(x, 8, UINT16_MAX << 8);
  return select(x >= 0, y - (kHalf - kHalfStep), kHalf + kHalfStep - 1 - y) >> 8;
}

} // namespace ferrule::importer::tflite
