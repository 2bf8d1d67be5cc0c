#include "import/build/Encoding.h"

#include "import/build/Builder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/Endian.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

constexpr int kF32Mantissa = 23;
constexpr int kF32Bias = 127;
constexpr int32_t kF32Infinity = 0x7f800000;

FloatType floatTypeOf(DType type, MLIRContext *context) {
  switch (type) {
  case DType::F16:
    return Float16Type::get(context);
  case DType::BF16:
    return BFloat16Type::get(context);
  case DType::F8E4M3FN:
    return Float8E4M3FNType::get(context);
  case DType::F8E4M3FNUZ:
    return Float8E4M3FNUZType::get(context);
  case DType::F8E5M2:
    return Float8E5M2Type::get(context);
  case DType::F8E5M2FNUZ:
    return Float8E5M2FNUZType::get(context);
  case DType::F8E8M0:
    return Float8E8M0FNUType::get(context);
  case DType::F6E2M3:
    return Float6E2M3FNType::get(context);
  case DType::F6E3M2:
    return Float6E3M2FNType::get(context);
  default:
    return Float4E2M1FNType::get(context);
  }
}

/// A float of fewer than eight bits. It has no infinity and no NaN.
struct SmallFormat {
  explicit SmallFormat(FloatType type)
      : signBit(1 << (type.getWidth() - 1)), toSign(32 - type.getWidth()),
        mantissa(type.getFPMantissaWidth() - 1),
        bias(1 - APFloat::semanticsMinExponent(type.getFloatSemantics())) {}

  /// The step between subnormal numbers.
  [[nodiscard]] double leastStep() const { return std::ldexp(1, 1 - bias - mantissa); }

  int signBit, toSign, mantissa, bias;
};

Scalar reinterpreted(X x, DType type) { return {x.builder(), x.stored(), type}; }

Scalar decodeSmall(X code, const SmallFormat &f) {
  Scalar magnitude = code & (f.signBit - 1);
  Scalar subnormal = bitcast(magnitude.to(DType::F32) * f.leastStep(), DType::I32);
  Scalar normal =
      (magnitude << (kF32Mantissa - f.mantissa)) + ((kF32Bias - f.bias) << kF32Mantissa);
  Scalar bits = select(magnitude < (1 << f.mantissa), subnormal, normal);
  return bitcast(bits | ((code & f.signBit) << f.toSign), DType::F32);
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

/// NaN gives -0, as in `ml_dtypes`.
Scalar encodeSmall(X bits, const SmallFormat &f) {
  Scalar magnitude = bits & INT32_MAX;
  int dropped = kF32Mantissa - f.mantissa;
  int32_t rebias = (kF32Bias - f.bias) << kF32Mantissa;
  Scalar tieBreaker = (magnitude >> dropped) & 1;
  Scalar normal = (magnitude + ((1 << (dropped - 1)) - 1 - rebias) + tieBreaker) >> dropped;
  // Adding a float whose last place is the subnormal step rounds, and leaves the code in the sum.
  auto magic = static_cast<float>(std::ldexp(f.leastStep(), kF32Mantissa));
  Scalar sum = bitcast(bitcast(magnitude, DType::F32) + magic, DType::I32);
  Scalar code = select(magnitude < rebias + (1 << kF32Mantissa),
                       sum - std::bit_cast<int32_t>(magic), minimum(normal, f.signBit - 1));
  return select(magnitude > kF32Infinity, f.signBit, code | ((bits >> f.toSign) & f.signBit));
}

Scalar encodeFloat(X value, DType type, Rounding rounding) {
  Builder &b = value.builder();
  FloatType narrow = floatTypeOf(type, b.context());
  if (type == DType::F8E8M0)
    return encodePowerOfTwo(bitsForRounding(value) & INT32_MAX, rounding).to(DType::U8);
  if (codeBits(type) < 8)
    return encodeSmall(bitsForRounding(value), SmallFormat(narrow)).to(DType::U8);
  Scalar x =
      value.to(value.type() == DType::F32 || bitsOf(value.type()) <= 16 ? DType::F32 : DType::F64);
  if (rounding.saturates && bitsOf(type) == 8) {
    double largest = APFloat::getLargest(narrow.getFloatSemantics()).convertToDouble();
    x = clamp(x, -largest, largest);
  }
  Value rounded = b.ir().createOrFold<arith::TruncFOp>(b.loc(), narrow, x.stored());
  return {b,
          b.ir().createOrFold<arith::BitcastOp>(b.loc(), storageType(type, b.context()), rounded),
          type};
}

} // namespace

Scalar decode(X code) {
  DType type = arithmeticType(code.type());
  if (isFloat(type)) {
    Builder &b = code.builder();
    FloatType narrow = floatTypeOf(code.type(), b.context());
    if (codeBits(code.type()) < 8)
      return decodeSmall(reinterpreted(code, DType::U8).to(DType::I32), SmallFormat(narrow));
    Value value = b.ir().createOrFold<arith::BitcastOp>(b.loc(), narrow, code.stored());
    return {b, b.ir().createOrFold<arith::ExtFOp>(b.loc(), b.ir().getF32Type(), value), type};
  }
  int64_t spare = 8 - codeBits(code.type());
  return (reinterpreted(code, type) << spare) >> spare;
}

Scalar encode(X x, DType type, Rounding rounding) {
  Scalar value = x.to(arithmeticType(x.type()));
  if (isFloat(arithmeticType(type)))
    return reinterpreted(encodeFloat(value, type, rounding), type);
  if (isFloat(value.type())) {
    int64_t count = int64_t{1} << codeBits(type);
    int64_t least = isUnsigned(arithmeticType(type)) ? 0 : -count / 2;
    value = select((value > least - 1) & (value < least + count), value, 0);
  }
  return reinterpreted(value.to(DType::U8) & ((1 << codeBits(type)) - 1), type);
}

void decodeAll(MLIRContext *context, DType type, ArrayRef<char> codes,
               MutableArrayRef<char> values) {
  auto bits = static_cast<unsigned>(codeBits(type));
  unsigned mask = (1U << bits) - 1;
  if (!isFloat(arithmeticType(type))) {
    for (auto [code, value] : llvm::zip(codes, values))
      value = static_cast<char>(arithmeticType(type) == DType::I8 ? llvm::SignExtend32(code, bits)
                                                                  : code & mask);
    return;
  }
  const llvm::fltSemantics &semantics = floatTypeOf(type, context).getFloatSemantics();
  size_t width = bitsOf(type) / 8;
  size_t count = codes.size() / width;
  auto valueOf = [&](unsigned code) {
    // A NaN with no mantissa would convert to infinity.
    APFloat value(semantics, APInt(bits, code));
    return value.isNaN() ? NAN : value.convertToFloat();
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
