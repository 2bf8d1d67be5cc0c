#include "import/integer/FixedPointMath.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

constexpr int kLargestExponent = 30, kLargestWideExponent = 7;
/// The fraction of a 64-bit rescale has this many bits.
constexpr int kShortBits = 15;
constexpr int64_t kHalfRootOfTwo = 1518500250;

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

Scalar saturatingShift(X x, int places) {
  int64_t most = INT32_MAX >> places;
  return select(x > most, INT32_MAX, select(x < -most, INT32_MIN, x << places));
}

} // namespace

Scalar highProduct(X a, X b) { return rescaleOp(a, b, 0, kAnyInt32); }

Scalar dropBits(X x, int places) { return (x + (x >> 31) + (1 << (places - 1))) >> places; }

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
  constexpr int64_t kOne = 1 << 28;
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

/// `x = 2^power * r`, where `r` is within a factor of 2^(1/4) of 2^(-1/4). A ratio of polynomials
/// gives the logarithm of that factor. The sum has six integer bits.
Scalar logarithm(X x) {
  constexpr int64_t kLogOfTwo = 1488522236, kCentre = 1805811301, kQuarter = 1 << 23;
  constexpr int64_t kCubic = 117049297, kConstant = 1057819769, kSquare = 127690142,
                    kLinear = 638450708;
  auto powerFor = [](X zeros) { return (kSumBits - zeros) * (1 << 25); };
  Scalar zeros = leadingZeros(x);
  Scalar room = leadingZeros(highProduct(x, kHalfRootOfTwo)) - 1;
  Scalar above = saturatingShift(highProduct(x << (zeros - 1), kHalfRootOfTwo), 1);
  Scalar r = minimum(above, select(room < zeros, x << room, INT32_MAX));
  Scalar power = maximum(powerFor(zeros) + kQuarter, powerFor(room) - kQuarter);

  Scalar mean = ((r.to(DType::U32) + (kCentre + 1)) >> 1).to(DType::I32);
  Scalar gap = (r - kCentre) * 2;
  Scalar square = highProduct(gap, gap);
  Scalar numerator = highProduct(gap, r) + highProduct(highProduct(gap, square), kCubic);
  Scalar excess =
      highProduct(mean, gap + kConstant + highProduct(square, kSquare)) + highProduct(gap, kLinear);
  Scalar ratio = highProduct(dropBits(numerator, 6), reciprocal(excess ^ INT32_MIN));
  return saturatingShift(highProduct(power, kLogOfTwo) + ratio, 1);
}

Tensor integerConstant(Builder &b, DType type, ArrayRef<int64_t> values) {
  int64_t width = bitsOf(type) / 8;
  return b.constant(type, {std::ssize(values)}, [&](MutableArrayRef<char> bytes) {
    for (auto [i, value] : llvm::enumerate(values))
      std::memcpy(&bytes[i * width], &value, width);
  });
}

} // namespace ferrule::importer
