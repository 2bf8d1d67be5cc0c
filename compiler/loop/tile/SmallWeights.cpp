#include "loop/tile/SmallWeights.h"

#include "ir/Constants.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr int64_t kWeightsInTwoSteps = 8;
constexpr int64_t kLargestSumOfWeights = INT16_MAX / UINT8_MAX;

/// The offset from `start` of each element along `axes`, in row-major order.
std::vector<int64_t> offsetsAlong(const View &view, ArrayRef<size_t> axes, int64_t start) {
  std::vector<int64_t> offsets{start};
  for (size_t axis : axes) {
    int64_t size = constantOf(view.sizes[axis]).value_or(0);
    int64_t stride = constantOf(view.strides[axis]).value_or(0);
    for (int64_t offset : std::exchange(offsets, {}))
      for (int64_t i = 0; i < size; ++i)
        offsets.push_back(offset + i * stride);
  }
  return offsets;
}

bool isSmallSum(ArrayRef<int64_t> weights) {
  int64_t positive = 0;
  int64_t negative = 0;
  for (int64_t weight : weights)
    (weight > 0 ? positive : negative) += std::abs(weight);
  return std::max(positive, negative) <= kLargestSumOfWeights &&
         llvm::all_of(weights, llvm::isInt<8>);
}

} // namespace

std::optional<int64_t> shortSumOf(const View &weights, size_t outerRank) {
  Type type = weights.elementType();
  std::optional<ConstantData> data = ConstantData::of(weights.root);
  size_t depthAxis = weights.rank() - 2;
  std::vector<int64_t> depth = offsetsAlong(weights, {depthAxis, depthAxis + 1}, 0);
  if (!data || !type.isSignlessInteger() || std::ssize(depth) % kWeightsInTwoSteps != 0)
    return std::nullopt;
  auto rowAxes = llvm::filter_to_vector(llvm::seq(depthAxis), [&](size_t axis) {
    return axis >= outerRank || !equals(weights.strides[axis], 0);
  });
  bool inFours = true, inPairs = true;
  for (int64_t row : offsetsAlong(weights, rowAxes, constantOf(weights.offset).value_or(0))) {
    for (int64_t k = 0; k < std::ssize(depth); k += kWeightsInTwoSteps) {
      std::array<int64_t, kWeightsInTwoSteps> w{};
      for (auto [i, weight] : llvm::enumerate(w))
        weight = data->integerAt(row + depth[k + i], type);
      for (size_t i = 0; i < w.size(); i += 2)
        inPairs &= isSmallSum({w[i], w[i + 1]});
      inFours &= isSmallSum({w[0], w[1], w[4], w[5]}) && isSmallSum({w[2], w[3], w[6], w[7]});
    }
    if (!inPairs)
      return std::nullopt;
  }
  return inFours ? 4 : 2;
}

} // namespace ferrule
