// Functions of one tensor, element by element, and conversions between types.
#include "import/tflite/operators/IntegerMath.h"

#include <gemmlowp/fixedpoint/fixedpoint.h>

#include <numbers>

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

std::function<Tensor(Node &)> eachElement(Scalar (*formula)(X)) {
  return [=](Node &node) { return node.map(node.input(0), formula); };
}

/// `formula` takes an element without its zero point, and gives one within the output's range.
Tensor mapCentred(Node &node, function_ref<Scalar(X)> formula) {
  ModelTensor x = node.input(0);
  DType type = node.output().type;
  return node.map(x, [&](X e) { return formula(centred(e, x)).to(type); });
}

Importer rectifier(file::Activation activation) {
  return {[=](Node &node) { return activate(node, node.input(0), activation); },
          [=](Node &node) -> Exact {
            ModelTensor x = node.input(0);
            ModelTensor y = node.output();
            // Micro's RELU6 keeps the input's scale, whatever the output declares.
            if (activation == file::Activation::RELU6 ||
                (x.scale() == y.scale() && x.zeroPoint() == y.zeroPoint()))
              return node.map(x, [&](X e) { return saturate(e, rangeOf(x, activation)); });
            return mapCentred(node, [&](X e) {
              return rescale(e, double{x.scale()} / y.scale(), rangeOf(y, activation));
            });
          }};
}

Tensor importLeakyRelu(Node &node) {
  float alpha = node.options(&file::Operator::options_as_LeakyRelu).alpha();
  return node.map(node.input(0), [&](X x) { return select(x > 0, x, x * alpha); });
}

Exact exactLeakyRelu(Node &node) {
  float alpha = node.options(&file::Operator::options_as_LeakyRelu).alpha();
  require(std::isfinite(alpha), "alpha is {0}", alpha);
  double from = node.input(0).scale();
  ModelTensor y = node.output();
  return mapCentred(node, [&](X x) {
    Scalar positive = rescale(x, from / y.scale(), rangeOf(y));
    return select(x >= 0, positive, rescale(x, from * alpha / y.scale(), rangeOf(y)));
  });
}

Exact exactAbs(Node &node) {
  double from = node.input(0).scale();
  ModelTensor y = node.output();
  return mapCentred(node, [&](X x) { return rescale(abs(x), from / y.scale(), rangeOf(y)); });
}

Exact exactRsqrt(Node &node) {
  constexpr int kFractionBits = 20;
  ModelTensor y = node.output();
  Multiplier by = Multiplier::of(1 / (std::sqrt(double{node.input(0).scale()}) * y.scale()));
  by.exponent -= kFractionBits;
  if (y.type != DType::I8 || by.exponent < -31)
    return std::nullopt;
  return mapCentred(node, [&](X x) {
    auto [fraction, exponent] = inverseSquareRoot(x);
    Scalar root = rescale(node.scalar(DType::I32, 1), fraction, exponent + kFractionBits);
    return select(x <= 0, INT8_MAX, rescale(root, by, rangeOf(y)));
  });
}

Exact exactElu(Node &node) {
  ModelTensor x = node.input(0);
  ModelTensor y = node.output();
  if (x.type != DType::I8)
    return std::nullopt;
  return tabulate(node, x, [&](int32_t stored) {
    float real = x.scale() * static_cast<float>(stored - x.zeroPoint());
    float steps = std::round((real < 0 ? std::exp(real) - 1 : real) * (1 / y.scale()));
    return std::llround(std::clamp(steps, -512.0F, 512.0F)) + y.zeroPoint();
  });
}

/// In 16 bits: the input on the output's scale, times a gate from 0 to 1.
Exact exactHardSwish(Node &node) {
  constexpr int kSpareBits = 7;
  ModelTensor x = node.input(0);
  ModelTensor y = node.output();
  float fine = x.scale() / (1 << kSpareBits);
  Multiplier toOutput = Multiplier::of(fine / y.scale());
  Multiplier toGate = Multiplier::of(fine / (3.0F / 32768));
  if (x.type != DType::I8 || toOutput.exponent > 0)
    return std::nullopt;
  auto times = [](int64_t a, const Multiplier &m) {
    return (a * m.shortFraction() + 0x4000) >> 15;
  };
  auto doubled = [](int64_t a, int places) {
    return std::clamp(a * (int64_t{1} << std::min(places, 16)), kAnyInt16.min, kAnyInt16.max);
  };
  return tabulate(node, x, [&](int32_t stored) {
    int64_t value = (stored - x.zeroPoint()) * (1 << kSpareBits);
    int64_t gate = toGate.exponent > 0
                       ? doubled(times(doubled(value, toGate.exponent - 1), toGate), 1)
                       : shiftRounding(times(value, toGate), -toGate.exponent);
    int64_t product = ((gate + 0x8000) >> 1) * times(value, toOutput) / 0x8000;
    return shiftRounding(product, -toOutput.exponent) + y.zeroPoint();
  });
}

Tensor sigmoidOfBytes(Node &node, const ModelTensor &x, bool isTanh) {
  constexpr int kIntegerBits = 4;
  using Fixed = gemmlowp::FixedPoint<int32_t, kIntegerBits>;
  Multiplier by = Multiplier::of(std::ldexp(double{x.scale()}, 31 - kIntegerBits));
  double radius = std::floor(std::ldexp((1 << kIntegerBits) - 1, 31 - kIntegerBits - by.exponent));
  return tabulate(node, x, [&](int32_t stored) -> int64_t {
    int64_t value = stored - x.zeroPoint();
    if (std::abs(static_cast<double>(value)) >= radius)
      return value <= 0 ? INT8_MIN : INT8_MAX;
    Fixed fixed = Fixed::FromRaw(static_cast<int32_t>(
        rescaleNarrow(value * (int64_t{1} << by.leftShift()), by.fraction, by.rightShift())));
    return isTanh ? shiftRounding(gemmlowp::tanh(fixed).raw(), 24)
                  : shiftRounding(gemmlowp::logistic(fixed).raw(), 23) + INT8_MIN;
  });
}

Exact exactSigmoid(Node &node, bool isTanh) {
  ModelTensor x = node.input(0);
  if (x.type == DType::I8)
    return sigmoidOfBytes(node, x, isTanh);
  // A scale that is within a thousandth of a bit of these powers of two is taken to be one.
  float power = std::log2(x.scale()) + 12;
  bool isPower = std::abs(power) < 1e-3F || (isTanh && std::abs(power - 1) < 1e-3F);
  double factor = 3 * (isPower ? std::exp2(std::round(power)) : 4096.0 * x.scale());
  if (factor > INT16_MAX)
    return std::nullopt;
  int shift = 0;
  for (; !isPower && factor <= INT16_MAX / 2.0 && shift <= 30; ++shift)
    factor *= 2;
  Sigmoids sigmoids(node);
  return node.map(x, [&](X e) {
    Scalar steps = (e.to(DType::I32) * std::trunc(factor) + (int64_t{1} << shift) / 2) >> shift;
    return (isTanh ? sigmoids.tanh(steps) : sigmoids.logistic(steps)).to(DType::I16);
  });
}

Tensor importGelu(Node &node) {
  bool isApproximate = node.options(&file::Operator::options_as_Gelu).approximate();
  return node.map(node.input(0), [&](X x) {
    Scalar gate = isApproximate ? tanh((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi))
                                : apply<math::ErfOp>(x / std::numbers::sqrt2);
    return x * 0.5 * (gate + 1);
  });
}

Tensor importQuantize(Node &node) {
  ModelTensor x = node.input(0);
  ModelTensor y = node.output();
  nn::Saturation range = rangeOf(y);
  bool isDropped = node.graph.model.dropsBoundaries && !x.isQuantized() &&
                   isa_and_present<BlockArgument>(x.value);
  if ((!node.keepsRounding() || isDropped) && bitsOf(y.type) <= 16)
    return node.quantize(node.dequantize(x), y);
  if (x.isQuantized())
    return mapCentred(node, [&](X e) { return rescale(e, double{x.scale()} / y.scale(), range); });
  require(bitsOf(y.type) <= 16, "cannot quantise to {0}", y.type);
  return node.map(x, [&](X e) {
    Scalar steps = apply<math::RoundOp>(e / y.scale());
    return Scalar(node,
                  nn::RoundSaturateOp::create(node.ir(), node.loc(),
                                              storageType(y.type, node.context()),
                                              steps.as(node, DType::F32).stored(), range),
                  y.type);
  });
}

Tensor importDequantize(Node &node) {
  ModelTensor x = node.input(0);
  return x.isQuantized() ? node.dequantize(x) : node.cast(x, DType::F32);
}

} // namespace

void addActivations(OperatorTable &table) {
  using enum file::Code;
  table.insert({
      {ABS, {eachElement([](X x) { return abs(x); }), exactAbs}},
      {CAST, onStored([](Node &node) {
         return node.cast(node.input(0).raised(node), node.output().typeInFile());
       })},
      {CEIL, {eachElement([](X x) { return ceil(x); })}},
      {COS, {eachElement(apply<math::CosOp>)}},
      {DEQUANTIZE, onStored(importDequantize)},
      {ELU, {eachElement([](X x) { return select(x < 0, apply<math::ExpM1Op>(x), x); }), exactElu}},
      {EXP, {eachElement([](X x) { return exp(x); })}},
      {FLOOR, {eachElement([](X x) { return floor(x); })}},
      {GELU, {importGelu}},
      {HARD_SWISH, {eachElement([](X x) { return x * clamp(x + 3, 0, 6) / 6; }), exactHardSwish}},
      {LEAKY_RELU, {importLeakyRelu, exactLeakyRelu}},
      {LOG, {eachElement([](X x) { return log(x); })}},
      {LOGICAL_NOT, {eachElement([](X x) { return ~x; })}},
      {LOGISTIC,
       signedOnly({eachElement(sigmoid), [](Node &node) { return exactSigmoid(node, false); }})},
      {NEG, {eachElement([](X x) { return -x; })}},
      {QUANTIZE, onStored(importQuantize)},
      {RELU, rectifier(file::Activation::RELU)},
      {RELU6, rectifier(file::Activation::RELU6)},
      {RELU_0_TO_1, {eachElement([](X x) { return clamp(x, 0, 1); })}},
      {RELU_N1_TO_1, rectifier(file::Activation::RELU_N1_TO_1)},
      {ROUND, {eachElement(roundEven)}},
      {RSQRT, {eachElement([](X x) { return 1 / sqrt(x); }), exactRsqrt}},
      {SIN, {eachElement(apply<math::SinOp>)}},
      {SQRT, {eachElement([](X x) { return sqrt(x); })}},
      {SQUARE, {eachElement([](X x) { return x * x; })}},
      {TANH, signedOnly({eachElement([](X x) { return tanh(x); }),
                         [](Node &node) { return exactSigmoid(node, true); }})},
  });
}

} // namespace ferrule::importer::tflite
