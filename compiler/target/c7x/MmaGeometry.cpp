#include "target/c7x/MmaGeometry.h"

#include "target/c7x/Wrappers.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr int64_t kOperandAlignment = 64;
/// TI's tests use multiples of this many output channels.
constexpr int64_t kTestedChannels = 8;
/// Padding may multiply the work by this much. In TI's figures the MMA is 27 to 95 times as fast as
/// plain loops.
constexpr int64_t kMostWaste = 16;

struct Window {
  int64_t size, stride;
};
constexpr Window kStridedWindows[] = {{1, 2}, {3, 2}, {5, 2}, {7, 2}, {3, 3}, {11, 4}};
constexpr Window kDepthwiseInt8Windows[] = {{3, 1}, {5, 1}, {7, 1}, {3, 2}, {5, 2}};
constexpr Window kDepthwiseInt16Windows[] = {{3, 1}, {3, 2}};

/// `shape` with the smallest listed window that holds its own.
std::optional<ConvGeometry> fitWindow(ConvGeometry shape, ArrayRef<Window> windows) {
  for (auto [size, stride] : windows) {
    if (shape.strides == std::array{stride, stride} && *llvm::max_element(shape.kernel) <= size) {
      shape.kernel = {size, size};
      return shape;
    }
  }
  return std::nullopt;
}

ConvGeometry unstrided(ConvGeometry shape) {
  shape.strides = {1, 1};
  return shape;
}

double workOf(const ConvGeometry &shape) {
  return static_cast<double>(shape.kernel[0] * shape.kernel[1]) /
         static_cast<double>(shape.strides[0] * shape.strides[1] * shape.groups);
}

LibraryCall callOf(Wrapper::Form form, unsigned bits) {
  return {.function = Wrapper::of(form, bits)->name.str(),
          .offloaded = true,
          .alignment = kOperandAlignment};
}

/// Up to the documented multiple where that adds no more than a third.
int64_t padChannels(int64_t channels) {
  auto documented = static_cast<int64_t>(llvm::alignTo(channels, kDocumentedChannels));
  return 3 * documented <= 4 * channels
             ? documented
             : static_cast<int64_t>(llvm::alignTo(channels, kTestedChannels));
}

} // namespace

std::optional<MmaGeometry> MmaGeometry::ofConv(const ConvGeometry &layer, unsigned bits) {
  if (layer.groups > 1 && layer.groups == layer.inputChannels &&
      layer.groups == layer.outputChannels) {
    ArrayRef<Window> windows =
        bits == 8 ? ArrayRef(kDepthwiseInt8Windows) : ArrayRef(kDepthwiseInt16Windows);
    for (const ConvGeometry &tried : {layer, unstrided(layer)})
      if (std::optional<ConvGeometry> shape = fitWindow(tried, windows);
          shape && workOf(*shape) <= kMostWaste * workOf(layer))
        return MmaGeometry{*shape, callOf(Wrapper::Form::Depthwise, bits)};
  }

  ConvGeometry shape = fitWindow(layer, kStridedWindows).value_or(unstrided(layer));
  if (bits != 8 || layer.groups == layer.inputChannels)
    shape.groups = 1;
  if (workOf(shape) > kMostWaste * workOf(layer))
    return std::nullopt;
  if (shape.groups > 1)
    return MmaGeometry{shape, callOf(Wrapper::Form::GroupedConv, bits)};
  shape.outputChannels = padChannels(shape.outputChannels);
  LibraryCall call = callOf(Wrapper::Form::Conv, bits);
  call.channelStep = kTestedChannels;
  call.preferredChannelStep = kDocumentedChannels;
  return MmaGeometry{shape, call};
}

MmaGeometry MmaGeometry::ofMatmul(int64_t depth, int64_t columns, unsigned bits) {
  // The wrapper's header asks for twice the multiple that TI's compiler does; this meets both.
  int64_t step = kOperandAlignment * 8 / bits;
  LibraryCall call = callOf(Wrapper::Form::Matmul, bits);
  call.channelStep = call.preferredChannelStep = step;
  return {{static_cast<int64_t>(llvm::alignTo(depth, step)),
           static_cast<int64_t>(llvm::alignTo(columns, step))},
          call};
}

} // namespace ferrule
