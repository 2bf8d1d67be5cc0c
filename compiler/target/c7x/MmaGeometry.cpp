#include "target/c7x/MmaGeometry.h"

#include "target/c7x/Wrappers.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace ferrule {
namespace {

constexpr int64_t kOperandAlignment = 64;
constexpr int64_t kMmaVectorBits = 256;
/// TI's tests use multiples of this many output channels.
constexpr int64_t kTestedChannels = 8;
/// The longest side of a kernel that TI's sweep of networks has run at stride 1.
constexpr int64_t kLongestTestedKernel = 7;

struct Window {
  int64_t size, stride;
};
constexpr Window kStridedWindows[] = {{1, 2}, {3, 2}, {5, 2}, {7, 2}, {3, 3}, {11, 4}};
constexpr Window kDepthwiseInt8Windows[] = {{3, 1}, {5, 1}, {7, 1}, {3, 2}, {5, 2}};
constexpr Window kDepthwiseInt16Windows[] = {{3, 1}, {3, 2}};

int64_t roundUp(int64_t size, int64_t multiple) {
  return divideCeilSigned(size, multiple) * multiple;
}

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

llvm::Error avoidance(OpenPoint point) {
  return llvm::createStringError("the target avoids " + nameOf(point));
}

llvm::Expected<LibraryCall> callOf(Wrapper::Form form, unsigned bits, const OpenPoints &avoided) {
  const Wrapper &wrapper = *Wrapper::of(form, bits);
  if (wrapper.point && avoided.contains(*wrapper.point))
    return avoidance(*wrapper.point);
  LibraryCall call{
      .function = wrapper.name.str(), .offloaded = true, .alignment = kOperandAlignment};
  // TI's own tests of the int8 convolution demand exact results.
  if (wrapper.point != OpenPoint::ConvI8)
    call.unconfirmed.emplace_back("this wrapper rounds as the int8 convolution does");
  return call;
}

/// Up to the documented multiple where that adds no more than a third.
int64_t padChannels(int64_t channels) {
  int64_t documented = roundUp(channels, kDocumentedChannels);
  return 3 * documented <= 4 * channels ? documented : roundUp(channels, kTestedChannels);
}

/// Chooses the call for one convolution.
class ConvFitter {
public:
  ConvFitter(const ConvGeometry &layer, const std::array<ImageAxis, 2> &image, unsigned bits,
             bool hasZeroPoint, const OpenPoints &avoided)
      : layer(layer), image(image), bits(bits), hasZeroPoint(hasZeroPoint), avoided(avoided) {}

  llvm::Expected<MmaGeometry> fit() {
    std::optional<ConvGeometry> depthwise = fitDepthwise();
    llvm::Expected<MmaGeometry> fitted = depthwise ? asDepthwise(*depthwise) : asDense();
    if (!fitted)
      return fitted;
    const ConvGeometry &shape = fitted->shape;
    if (layer.isDilated ||
        (shape.strides[0] == 1 && *llvm::max_element(shape.kernel) > kLongestTestedKernel)) {
      if (avoided.contains(OpenPoint::LargeKernels))
        return avoidance(OpenPoint::LargeKernels);
      fitted->call.unconfirmed.push_back(llvm::formatv(
          "a call may have a {0}x{1} kernel{2}; TI has run no such layer", shape.kernel[0],
          shape.kernel[1], layer.isDilated ? ", which is a dilated one made dense" : ""));
    }
    return fitted;
  }

private:
  [[nodiscard]] bool isWorthwhile(const ConvGeometry &shape) const {
    return workOf(shape) <= kMostMmaWaste * workOf(layer);
  }

  [[nodiscard]] std::optional<ConvGeometry> fitDepthwise() const {
    if (!layer.isDepthwise())
      return std::nullopt;
    ArrayRef<Window> windows =
        bits == 8 ? ArrayRef(kDepthwiseInt8Windows) : ArrayRef(kDepthwiseInt16Windows);
    for (const ConvGeometry &tried : {layer, unstrided(layer)})
      if (std::optional<ConvGeometry> shape = fitWindow(tried, windows);
          shape && isWorthwhile(*shape))
        return shape;
    return std::nullopt;
  }

  /// The wrapper pads with 0, and is known to take only a border that is the same on both sides.
  [[nodiscard]] Border borderOf(const ConvGeometry &shape, size_t i, bool isCentred) const {
    const ImageAxis &axis = image[i];
    int64_t kernel = shape.kernel[i], stride = shape.strides[i];
    int64_t after = axis.after + kernel - layer.kernel[i];
    int64_t needed = (axis.before + axis.size + after - kernel) / stride + 1;
    if (!isCentred) {
      if (!hasZeroPoint && axis.before == after && 2 * after < kernel)
        return {.wrapper = after, .outputs = needed};
      return {.before = axis.before, .after = after, .outputs = needed};
    }
    // Where the wrapper's zeros are not the layer's padding, the outputs that see them are dropped.
    Border border{.wrapper = (kernel - 1) / 2};
    int64_t usable = hasZeroPoint ? 0 : axis.before;
    border.skipped = divideCeilSigned(std::max<int64_t>(0, border.wrapper - usable), stride);
    border.before = border.skipped * stride + axis.before - border.wrapper;
    int64_t reach = (border.skipped + needed - 1) * stride + kernel - border.wrapper;
    border.after = std::max<int64_t>(0, reach - (hasZeroPoint ? 0 : border.wrapper) -
                                            border.before - axis.size);
    return extended(border, shape, i, 1);
  }

  /// `border`, lengthened so that the padded image is a multiple of `multiple`.
  [[nodiscard]] Border extended(Border border, const ConvGeometry &shape, size_t i,
                                int64_t multiple) const {
    int64_t size = roundUp(border.before + image[i].size + border.after, multiple);
    border.after = size - border.before - image[i].size;
    border.outputs = (size + 2 * border.wrapper - shape.kernel[i]) / shape.strides[i] + 1;
    return border;
  }

  /// TI has run depthwise layers only with a pad that centres the kernel. At stride 2 MMALIB needs
  /// an even number of rows, and the wrapper copies its output byte by byte unless each row fills
  /// whole lines.
  [[nodiscard]] llvm::Expected<MmaGeometry> asDepthwise(const ConvGeometry &shape) const {
    llvm::Expected<LibraryCall> call = callOf(Wrapper::Form::Depthwise, bits, avoided);
    if (!call)
      return call.takeError();
    int64_t line = kOperandAlignment * 8 / bits;
    Border columns = borderOf(shape, 1, /*isCentred=*/true);
    if (columns.outputs % line != 0)
      columns = extended(columns, shape, 1, line * shape.strides[1]);
    return MmaGeometry{
        shape,
        *call,
        {extended(borderOf(shape, 0, /*isCentred=*/true), shape, 0, shape.strides[0]), columns}};
  }

  /// Whether the grouped wrapper's pointers are aligned for the groups after the first.
  [[nodiscard]] bool areGroupsAligned(const MmaGeometry &fitted) const {
    const ConvGeometry &shape = fitted.shape;
    int64_t inputs = shape.inputChannels / shape.groups;
    int64_t outputs = shape.outputChannels / shape.groups;
    int64_t weights = inputs * outputs;
    for (size_t i : {0, 1}) {
      inputs *= fitted.borders[i].before + image[i].size + fitted.borders[i].after;
      outputs *= fitted.borders[i].outputs;
      weights *= shape.kernel[i];
    }
    return (inputs | outputs | weights) % kOperandAlignment == 0;
  }

  [[nodiscard]] llvm::Expected<MmaGeometry> asDense() const {
    MmaGeometry fitted{fitWindow(layer, kStridedWindows).value_or(unstrided(layer))};
    ConvGeometry &shape = fitted.shape;
    for (size_t i : {0, 1})
      fitted.borders[i] = borderOf(shape, i, avoided.contains(OpenPoint::Unpadded));
    bool needsWholeCounts = avoided.contains(OpenPoint::ChannelCounts);
    bool isAligned = areGroupsAligned(fitted);
    if (bits != 8 || layer.groups == layer.inputChannels ||
        (!isAligned && avoided.contains(OpenPoint::GroupAlignment)) ||
        (needsWholeCounts && layer.outputChannels / layer.groups % kDocumentedChannels != 0))
      shape.groups = 1;
    if (!isWorthwhile(shape))
      return llvm::createStringError(llvm::formatv(
          "no listed geometry is near a {0}x{1} kernel at stride {2}x{3} with {4} groups",
          layer.kernel[0], layer.kernel[1], layer.strides[0], layer.strides[1], layer.groups));

    llvm::Expected<LibraryCall> call =
        callOf(shape.groups > 1 ? Wrapper::Form::GroupedConv : Wrapper::Form::Conv, bits, avoided);
    if (!call)
      return call.takeError();
    fitted.call = *call;
    if (shape.groups == 1) {
      shape.outputChannels = needsWholeCounts ? roundUp(shape.outputChannels, kDocumentedChannels)
                                              : padChannels(shape.outputChannels);
      fitted.call.channelStep = needsWholeCounts ? kDocumentedChannels : kTestedChannels;
      fitted.call.preferredChannelStep = kDocumentedChannels;
    } else if (!isAligned) {
      fitted.call.unconfirmed.emplace_back(
          "the groups after the first may start at addresses that are not multiples of 64");
    }
    return fitted;
  }

  const ConvGeometry &layer;
  const std::array<ImageAxis, 2> &image;
  unsigned bits;
  bool hasZeroPoint;
  const OpenPoints &avoided;
};

llvm::Expected<MmaGeometry> fitMatrices(Wrapper::Form form, int64_t depth, int64_t columns,
                                        unsigned bits, const OpenPoints &avoided) {
  llvm::Expected<LibraryCall> call = callOf(form, bits, avoided);
  if (!call)
    return call.takeError();
  // The wrapper's header asks for twice the multiple that TI's compiler does; this meets both.
  int64_t step = call->channelStep = call->preferredChannelStep = kOperandAlignment * 8 / bits;
  return MmaGeometry{{roundUp(depth, step), roundUp(columns, step)}, *call};
}

} // namespace

llvm::Expected<MmaGeometry> MmaGeometry::ofConv(const ConvGeometry &layer,
                                                const std::array<ImageAxis, 2> &image,
                                                unsigned bits, bool hasZeroPoint,
                                                const OpenPoints &avoided) {
  return ConvFitter(layer, image, bits, hasZeroPoint, avoided).fit();
}

llvm::Expected<MmaGeometry> MmaGeometry::ofMatmul(int64_t depth, int64_t columns, unsigned bits,
                                                  const OpenPoints &avoided) {
  if (bits == 8 && avoided.contains(OpenPoint::MatmulBias))
    return avoidance(OpenPoint::MatmulBias);
  llvm::Expected<MmaGeometry> fitted =
      fitMatrices(Wrapper::Form::Matmul, depth, columns, bits, avoided);
  if (fitted && bits == 8)
    fitted->call.unconfirmed.emplace_back(
        "the bias is added exactly; TI's test of it tolerates 25 units");
  return fitted;
}

llvm::Expected<MmaGeometry> MmaGeometry::ofProduct(int64_t depth, int64_t columns,
                                                   const OpenPoints &avoided) {
  return fitMatrices(Wrapper::Form::Product, depth, columns, 16, avoided);
}

int64_t leastMmaCycles(int64_t outputs, int64_t depth, int64_t pixels, unsigned bits) {
  int64_t side = kMmaVectorBits / bits;
  return divideCeilSigned(outputs, side) * divideCeilSigned(depth, side) * roundUp(pixels, side);
}

int64_t leastDepthwiseCycles(int64_t outputs, unsigned bits) {
  return divideCeilSigned(outputs, kMmaVectorBits / bits);
}

} // namespace ferrule
