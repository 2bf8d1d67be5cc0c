#include "import/tflite/operators/IntegerMath.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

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
