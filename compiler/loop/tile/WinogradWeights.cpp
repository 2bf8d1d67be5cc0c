#include "loop/tile/WinogradWeights.h"

#include "ir/Constants.h"
#include "loop/support/WinogradMatrices.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SmallSet.h"

#include <numeric>

using namespace mlir;

namespace ferrule::winograd {
namespace {

constexpr size_t kTaps = kKernelSize * kKernelSize;
/// A tile of finite energy has inputs below 2^64. With weights below this, no product overflows.
constexpr float kLargestWeight = 0x1p40F;
/// A filter of so few magnitudes was written or binarised, and its terms often cancel exactly.
constexpr size_t kFewMagnitudes = 16;

/// Whether ordinary inputs can make a sum of this filter exactly zero, or keep its sums to one
/// sign. Rounding noise would show in either. A filter of zeros alone gives exact zeros either way.
bool hasExactSums(ArrayRef<float> filter) {
  bool hasSign[3] = {};
  llvm::SmallSet<float, kFewMagnitudes + 1> magnitudes;
  for (float weight : filter) {
    hasSign[1 + (weight > 0) - (weight < 0)] = true;
    if (magnitudes.size() <= kFewMagnitudes)
      magnitudes.insert(std::abs(weight));
  }
  auto [hasNegative, hasZero, hasPositive] = hasSign;
  bool isFew = magnitudes.size() <= std::min(kFewMagnitudes, filter.size() / 2);
  return (hasNegative || hasPositive) && (hasZero || hasNegative != hasPositive || isFew);
}

bool hasExactSums(nn::ConvOp conv) {
  ArrayRef<float> weights = ConstantData::of(conv.getWeights())->as<float>();
  int64_t filters = conv.getWeights().getType().getDimSize(0);
  size_t length = weights.size() / filters;
  return llvm::any_of(llvm::seq(filters), [&](int64_t filter) {
    return hasExactSums(weights.slice(filter * length, length));
  });
}

/// Whether some filter reads nothing at one of its taps, or of a channel that other filters read.
/// `loop.is_balanced` may then find a pixel large enough that the filter does not see at all.
bool hasBlindFilter(nn::ConvOp conv) {
  ArrayRef<float> weights = ConstantData::of(conv.getWeights())->as<float>();
  llvm::BitVector readByAny(conv.getWeights().getType().getDimSize(1));
  size_t fewestChannels = readByAny.size(), length = readByAny.size() * kTaps;
  for (; !weights.empty(); weights = weights.drop_front(length)) {
    llvm::BitVector channels(readByAny.size()), taps(kTaps);
    for (auto [i, weight] : llvm::enumerate(weights.take_front(length))) {
      if (weight == 0)
        continue;
      channels.set(i / kTaps);
      taps.set(i % kTaps);
    }
    if (taps.none())
      continue;
    if (!taps.all())
      return true;
    readByAny |= channels;
    fewestChannels = std::min<size_t>(fewestChannels, channels.count());
  }
  return fewestChannels < readByAny.count();
}

using Window = std::array<double, kTaps>;

/// Runs `visit(number, window)` on the weights of each pair of an output and an input channel.
void forEachWindow(nn::ConvOp conv, function_ref<void(int64_t, const Window &)> visit) {
  ConstantData data = ConstantData::of(conv.getWeights()).value_or(ConstantData());
  ShapedType type = conv.getWeights().getType();
  Type element = type.getElementType();
  bool isFloat = element.isF32();
  Window window{};
  for (int64_t number = 0, at = 0; number < type.getDimSize(0) * type.getDimSize(1); ++number) {
    for (double &weight : window)
      weight =
          isFloat ? data.as<float>()[at++] : static_cast<double>(data.integerAt(at++, element));
    visit(number, window);
  }
}

/// Row `i` and column `j` of `G w G'` go to `take(i * points + j, value)`.
template <typename Take> void transform(const Window &w, ArrayRef<double> g, const Take &take) {
  int64_t points = std::ssize(g) / kKernelSize;
  for (int64_t i = 0; i < points; ++i) {
    std::array<double, kKernelSize> row{};
    for (int64_t x = 0; x < kKernelSize; ++x)
      for (int64_t y = 0; y < kKernelSize; ++y)
        row[x] += g[i * kKernelSize + y] * w[y * kKernelSize + x];
    for (int64_t j = 0; j < points; ++j)
      take(i * points + j, std::inner_product(row.begin(), row.end(), &g[j * kKernelSize], 0.0));
  }
}

/// Whether the transformed weights fit 16 bits, and the scaled sum of any unsigned bytes 32.
bool staysExact(nn::ConvOp conv, int64_t points) {
  ArrayRef<int64_t> shape = conv.getWeights().getType().getShape();
  std::vector<double> positive(shape[0]), negative(shape[0]);
  double largest = 0;
  forEachWindow(conv, [&](int64_t number, const Window &window) {
    for (double weight : window)
      (weight > 0 ? positive : negative)[number / shape[1]] += std::abs(weight);
    transform(window, weightMatrix(points, /*isInteger=*/true),
              [&](int64_t, double value) { largest = std::max(largest, std::abs(value)); });
  });
  double sum = UINT8_MAX * std::max(*llvm::max_element(positive), *llvm::max_element(negative));
  return largest <= INT16_MAX && sum <= INT32_MAX >> integerScale(points).shift;
}

} // namespace

int64_t largestSafeTile(nn::ConvOp conv) {
  if (conv.getAccumulatorType().isInteger())
    return staysExact(conv, 6) ? 4 : (staysExact(conv, 4) ? 2 : 0);
  auto isModerate = [](float weight) { return std::abs(weight) < kLargestWeight; };
  return llvm::all_of(ConstantData::of(conv.getWeights())->as<float>(), isModerate) ? 4 : 0;
}

StringRef whyInaccurate(nn::ConvOp conv, const SensitiveBuffers &sensitive) {
  if (hasBlindFilter(conv))
    return "its filters skip whole channels or taps, so an outlier could go unnoticed";
  if (sensitive.includesSumsOf(conv) && hasExactSums(conv))
    return "its sums can be exactly zero or keep one sign, and a later comparison, root, logarithm "
           "or division could tell";
  return {};
}

std::vector<float> channelGains(nn::ConvOp conv) {
  int64_t channels = conv.getWeights().getType().getDimSize(1);
  std::vector<double> squares(channels);
  for (auto [i, weight] : llvm::enumerate(ConstantData::of(conv.getWeights())->as<float>()))
    squares[i / kTaps % channels] += double{weight} * weight;
  double most = std::max(*llvm::max_element(squares), std::numeric_limits<double>::min());
  std::vector<float> gains;
  gains.reserve(squares.size());
  for (double square : squares)
    gains.push_back(static_cast<float>(square / most));
  return gains;
}

TypedAttr transformWeights(nn::ConvOp conv, int64_t points) {
  ArrayRef<int64_t> shape = conv.getWeights().getType().getShape();
  bool isInteger = conv.getAccumulatorType().isInteger();
  auto create = [&]<typename T>(Type element, T) {
    auto type = RankedTensorType::get({points * points, shape[0], shape[1]}, element);
    return createElements(type, [&](MutableArrayRef<char> bytes) {
      auto *planes = reinterpret_cast<T *>(bytes.data());
      forEachWindow(conv, [&](int64_t number, const Window &window) {
        transform(window, weightMatrix(points, isInteger), [&](int64_t plane, double value) {
          planes[plane * shape[0] * shape[1] + number] = static_cast<T>(value);
        });
      });
    });
  };
  Builder types(conv.getContext());
  return isInteger ? create(types.getI16Type(), int16_t{}) : create(types.getF32Type(), float{});
}

} // namespace ferrule::winograd
