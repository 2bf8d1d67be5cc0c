#include "import/Encoding.h"

#include "import/Builder.h"

#include "llvm/Support/Endian.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

constexpr int kF32Mantissa = 23;
constexpr int kF32Bias = 127;
constexpr int32_t kF32Infinity = 0x7f800000;
constexpr int32_t kF32NaN = 0x7fc00000;

/// Which codes are not numbers.
enum class Specials {
  /// The highest exponent is infinity or NaN.
  Ieee,
  /// The code of all ones, with either sign, is NaN.
  HighestIsNaN,
  /// What would be -0 is NaN.
  NegativeZeroIsNaN,
  None
};

struct Format {
  APFloat::Semantics semantics;
  int exponent, mantissa, bias;
  Specials specials;

  [[nodiscard]] int32_t signBit() const { return 1 << (exponent + mantissa); }
  [[nodiscard]] int32_t highestExponent() const { return signBit() - (1 << mantissa); }
  [[nodiscard]] int32_t largestNumber() const {
    if (specials == Specials::Ieee)
      return highestExponent() - 1;
    return signBit() - (specials == Specials::HighestIsNaN ? 2 : 1);
  }
  /// The step between subnormal numbers.
  [[nodiscard]] double leastStep() const { return std::ldexp(1, 1 - bias - mantissa); }
};

/// In the order of `DType`, from `F16`.
constexpr Format kFormats[] = {{APFloat::S_IEEEhalf, 5, 10, 15, Specials::Ieee},
                               {APFloat::S_BFloat, 8, 7, 127, Specials::Ieee},
                               {APFloat::S_Float8E4M3FN, 4, 3, 7, Specials::HighestIsNaN},
                               {APFloat::S_Float8E4M3FNUZ, 4, 3, 8, Specials::NegativeZeroIsNaN},
                               {APFloat::S_Float8E5M2, 5, 2, 15, Specials::Ieee},
                               {APFloat::S_Float8E5M2FNUZ, 5, 2, 16, Specials::NegativeZeroIsNaN},
                               {APFloat::S_Float8E8M0FNU, 8, 0, 127, Specials::HighestIsNaN},
                               {APFloat::S_Float6E2M3FN, 2, 3, 1, Specials::None},
                               {APFloat::S_Float6E3M2FN, 3, 2, 3, Specials::None},
                               {APFloat::S_Float4E2M1FN, 2, 1, 1, Specials::None}};

const Format &formatOf(DType type) {
  return kFormats[llvm::to_underlying(type) - llvm::to_underlying(DType::F16)];
}

Scalar reinterpreted(X x, DType type) { return {x.builder(), x.stored(), type}; }
DType codeType(DType type) { return bitsOf(type) == 16 ? DType::U16 : DType::U8; }

/// The bits of the f32 that `code` stands for.
Scalar decodeFloat(X code, DType type) {
  if (type == DType::BF16)
    return code << 16;
  if (type == DType::F8E8M0)
    return select(equal(code, 0xff), kF32NaN,
                  maximum(code << kF32Mantissa, 1 << (kF32Mantissa - 1)));
  const Format &f = formatOf(type);
  Scalar magnitude = code & (f.signBit() - 1);
  Scalar aligned = magnitude << (kF32Mantissa - f.mantissa);
  Scalar subnormal = bitcast(magnitude.to(DType::F32) * f.leastStep(), DType::I32);
  Scalar normal = aligned + ((kF32Bias - f.bias) << kF32Mantissa);
  Scalar bits = select(magnitude < (1 << f.mantissa), subnormal, normal);
  if (f.specials == Specials::Ieee)
    bits = select(magnitude > f.largestNumber(), aligned | kF32Infinity, bits);
  else if (f.specials == Specials::HighestIsNaN)
    bits = select(magnitude > f.largestNumber(), kF32NaN, bits);
  else if (f.specials == Specials::NegativeZeroIsNaN)
    bits = select(equal(code, f.signBit()), kF32NaN, bits);
  return bits | ((code & f.signBit()) << (31 - f.exponent - f.mantissa));
}

/// The bits of `x` as an f32. An inexact one is made odd, so that rounding it again gives what
/// rounding once would.
Scalar bitsForRounding(X x) {
  if (x.type() == DType::F32 || bitsOf(x.type()) <= 16)
    return bitcast(x.to(DType::F32), DType::I32);
  Scalar exact = x.to(DType::F64);
  Scalar nearest = exact.to(DType::F32);
  Scalar bits = bitcast(nearest, DType::I32);
  Scalar back = nearest.to(DType::F64);
  Scalar truncated = select(abs(back) > abs(exact), bits - 1, bits);
  return select(differ(back, exact), truncated | 1, bits);
}

Scalar encodePowerOfTwo(X magnitude, Rounding rounding) {
  constexpr int32_t kOne = 1 << kF32Mantissa;
  // The least code, 2^-127, is the subnormal f32 whose bits are kOne / 2.
  Scalar finite = minimum(magnitude, kF32Infinity);
  Scalar code = finite >> kF32Mantissa;
  if (rounding.mode == Rounding::Mode::Up)
    code = select(finite <= kOne / 2, 0, (finite + (kOne - 1)) >> kF32Mantissa);
  else if (rounding.mode == Rounding::Mode::Nearest)
    code = select(finite < kOne / 4 * 3, 0, (finite + kOne / 2) >> kF32Mantissa);
  if (rounding.saturates)
    return select(magnitude > kF32Infinity, 0xff, minimum(code, 0xfe));
  return select(finite < kOne / 2, 0xff, code);
}

Scalar encodeFloat(X bits, DType type, Rounding rounding) {
  Scalar magnitude = bits & INT32_MAX;
  if (type == DType::F8E8M0)
    return encodePowerOfTwo(magnitude, rounding);
  const Format &f = formatOf(type);
  int dropped = kF32Mantissa - f.mantissa;
  int32_t rebias = (kF32Bias - f.bias) << kF32Mantissa;
  Scalar tieBreaker = (magnitude >> dropped) & 1;
  Scalar code = (magnitude + ((1 << (dropped - 1)) - 1 - rebias) + tieBreaker) >> dropped;
  if (rebias > 0) {
    // Adding a float whose last place is the subnormal step rounds, and leaves the code in the sum.
    auto magic = static_cast<float>(std::ldexp(f.leastStep(), kF32Mantissa));
    Scalar sum = bitcast(bitcast(magnitude, DType::F32) + magic, DType::I32);
    code =
        select(magnitude < rebias + (1 << kF32Mantissa), sum - std::bit_cast<int32_t>(magic), code);
  }
  // The code after the largest number is infinity, or else NaN.
  bool saturates = f.specials == Specials::None || (rounding.saturates && bitsOf(type) == 8);
  code = minimum(code, f.largestNumber() + (saturates ? 0 : 1));

  Scalar isNaN = magnitude > kF32Infinity;
  Scalar sign = (bits >> (31 - f.exponent - f.mantissa)) & f.signBit();
  switch (f.specials) {
  case Specials::Ieee:
    return select(isNaN, f.highestExponent() | (1 << (f.mantissa - 1)), code) | sign;
  case Specials::HighestIsNaN:
    return select(isNaN, f.signBit() - 1, code) | sign;
  case Specials::NegativeZeroIsNaN:
    return select(isNaN, f.signBit(), select(equal(code, 0), 0, code | sign));
  default:
    return select(isNaN, f.signBit(), code | sign);
  }
}

} // namespace

Scalar decode(X code) {
  DType type = arithmeticType(code.type());
  if (isFloat(type)) {
    Scalar bits = reinterpreted(code, codeType(code.type())).to(DType::I32);
    return bitcast(decodeFloat(bits, code.type()), type);
  }
  int64_t spare = 8 - codeBits(code.type());
  return (reinterpreted(code, type) << spare) >> spare;
}

Scalar encode(X x, DType type, Rounding rounding) {
  Scalar value = x.to(arithmeticType(x.type()));
  if (isFloat(arithmeticType(type)))
    return reinterpreted(encodeFloat(bitsForRounding(value), type, rounding).to(codeType(type)),
                         type);
  if (isFloat(value.type())) {
    int64_t count = int64_t{1} << codeBits(type);
    int64_t least = isUnsigned(arithmeticType(type)) ? 0 : -count / 2;
    value = select((value > least - 1) & (value < least + count), value, 0);
  }
  return reinterpreted(value.to(DType::U8) & ((1 << codeBits(type)) - 1), type);
}

void decodeAll(DType type, ArrayRef<char> codes, MutableArrayRef<char> values) {
  auto bits = static_cast<unsigned>(codeBits(type));
  unsigned mask = (1U << bits) - 1;
  if (!isFloat(arithmeticType(type))) {
    for (auto [code, value] : llvm::zip(codes, values))
      value = static_cast<char>(arithmeticType(type) == DType::I8 ? llvm::SignExtend32(code, bits)
                                                                  : code & mask);
    return;
  }
  const llvm::fltSemantics &semantics = APFloat::EnumToSemantics(formatOf(type).semantics);
  size_t width = bitsOf(type) / 8;
  size_t count = codes.size() / width;
  auto valueOf = [&](unsigned code) {
    return APFloat(semantics, APInt(bits, code)).convertToFloat();
  };
  std::vector<float> table;
  for (unsigned code = 0; count > mask && code <= mask; ++code)
    table.push_back(valueOf(code));
  for (size_t i = 0; i < count; ++i) {
    unsigned code = width == 1 ? codes[i] & mask : llvm::support::endian::read16le(&codes[2 * i]);
    float value = table.empty() ? valueOf(code) : table[code];
    std::memcpy(&values[i * sizeof value], &value, sizeof value);
  }
}

} // namespace ferrule::importer
