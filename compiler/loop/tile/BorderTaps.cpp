#include "loop/tile/BorderTaps.h"

#include "analysis/Decisions.h"
#include "ir/WorkMarks.h"
#include "loop/tile/PackWeights.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Each region has tile functions of its own, so there must be few, and they must pay.
constexpr size_t kMostBands = 3;
constexpr double kLeastSkippedShare = 0.1;
/// The bands at the edges are about as wide as the dilation, and narrow ones make poor tiles.
constexpr int64_t kLeastDilation = 4;

/// Neighbouring rows or columns of the output, and the taps with which they see the image.
struct TapBand {
  int64_t begin, count, firstTap, taps;
};

/// `i` is 0 for the rows, and 1 for the columns. `padding` is as `mark::kPadding` has it.
SmallVector<TapBand> bandsAlong(nn::ConvOp conv, size_t i, ArrayRef<int64_t> padding) {
  int64_t outputs = conv.getOutput().getType().getDimSize(1 + i);
  int64_t taps = conv.getWeights().getType().getDimSize(2 + i), dilation = conv.getDilations()[i];
  SmallVector<TapBand> whole{{0, outputs, 0, taps}}, bands;
  if (dilation < kLeastDilation)
    return whole;
  int64_t used = 0;
  for (int64_t at = 0; at < outputs && bands.size() <= kMostBands; ++at) {
    auto tapsBefore = [&](int64_t pixel) {
      return llvm::divideCeilSigned(pixel - at * conv.getStrides()[i], dilation);
    };
    // A window that misses the image keeps one tap, which adds zeros.
    int64_t first = std::clamp<int64_t>(tapsBefore(padding[i]), 0, taps - 1);
    int64_t count =
        std::clamp(tapsBefore(padding[4 + i] - padding[2 + i]), first + 1, taps) - first;
    if (bands.empty() || bands.back().firstTap != first || bands.back().taps != count)
      bands.push_back({at, 0, first, count});
    ++bands.back().count;
    used += count;
  }
  double skipped = 1 - static_cast<double>(used) / static_cast<double>(outputs * taps);
  return bands.size() <= kMostBands && skipped >= kLeastSkippedShare ? bands : whole;
}

} // namespace

SmallVector<Contraction, 1> splitAtBorders(LoopBuilder &b, nn::ConvOp conv,
                                           const Contraction &whole) {
  // The outer dimensions are batch, group, row and column.
  constexpr size_t kRowAxis = 2, kOuterRank = 4;
  DenseI64ArrayAttr mark = mark::kPadding.of(conv);
  ArrayRef<int64_t> padding = mark ? mark.asArrayRef() : ArrayRef<int64_t>();
  // A pass that has cut the layer into pieces has left the mark on each.
  if (!mark || conv.getInput().getType().getShape().slice(1, 2) != padding.take_back(2) ||
      ShapedType::isDynamicShape(conv.getOutput().getType().getShape().slice(1, 2)) ||
      whole.kind != loop::TileKind::Matmul || !canPack(whole.weights, kOuterRank))
    return {whole};

  SmallVector<Contraction, 1> parts{whole};
  for (size_t i : {0, 1}) {
    SmallVector<TapBand> bands = bandsAlong(conv, i, padding);
    if (bands.size() == 1)
      continue;
    for (const Contraction &earlier : std::exchange(parts, {})) {
      for (const TapBand &band : bands) {
        Contraction &part = parts.emplace_back(earlier);
        SmallVector<View *> views{&part.input, &part.weights, &part.bias, &part.output};
        llvm::append_range(views, llvm::make_pointer_range(part.extras));
        for (View *view : views)
          if (*view)
            *view = view->slice(kRowAxis + i, b.constant(band.begin), b.constant(band.count));
        part.input =
            part.input.slice(kOuterRank + i, b.constant(band.firstTap), b.constant(band.taps));
        part.firstTaps[i] = band.firstTap;
      }
    }
  }
  if (parts.size() > 1)
    noteDecision(conv.getLoc(), llvm::formatv("runs in {0} regions, which skip the taps that they "
                                              "have in padding",
                                              parts.size()));
  return parts;
}

} // namespace ferrule
