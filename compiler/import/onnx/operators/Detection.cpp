// NonMaxSuppression and RoiAlign.
#include "import/build/Sequential.h"
#include "import/onnx/DataSizes.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

/// Samples along one side of a bin of RoiAlign, so that an absurd box takes a bounded time.
constexpr int64_t kMostSamples = 1024;

struct Box {
  /// Along each of the two axes.
  SmallVector<Scalar, 2> low, high;

  Box(const Array &boxes, X batch, X number, bool isCentred) {
    for (int axis : {0, 1}) {
      Scalar a = boxes.load({batch, number, axis});
      Scalar b = boxes.load({batch, number, axis + 2});
      low.push_back(isCentred ? a - b / 2 : select(a < b, a, b));
      high.push_back(isCentred ? a + b / 2 : select(a < b, b, a));
    }
  }

  [[nodiscard]] Scalar area() const {
    Scalar height = high[0] - low[0];
    return height * (high[1] - low[1]);
  }

  /// Whether their intersection over their union is above `threshold`.
  [[nodiscard]] Scalar overlaps(const Box &other, X threshold) const {
    auto shared = [&](int axis) {
      Scalar end = minimum(high[axis], other.high[axis]);
      return maximum(end - maximum(low[axis], other.low[axis]), 0);
    };
    Scalar height = shared(0);
    Scalar both = height * shared(1);
    Scalar mine = area();
    Scalar ratio = both / (mine + other.area() - both);
    return (both > 0) & (ratio > threshold);
  }
};

/// Picks the best candidate and drops those that it overlaps, over and over. That needs no sort,
/// and costs the number kept times the number of candidates that are left.
Tensor importNonMaxSuppression(Node &node) {
  node.floatInput(0);
  const Tensor &boxes = node.inputOfRank(0, 3, 3);
  const Tensor &scores = node.inputOfRank(1, 3, 3);
  const Dim &count = boxes.shape[1];
  require(boxes.shape[2] == 4 && scores.shape[0] == boxes.shape[0] && scores.shape[2] == count,
          "boxes of shape {0} do not fit scores of shape {1}", boxes.shape, scores.shape);
  bool isCentred = node.flag("center_point_box");
  auto parameter = [&](int64_t i, const Tensor &fallback) {
    return node.hasInput(i) ? node.cast(node.scalarInput(i), fallback.type) : fallback;
  };
  Tensor limit = parameter(2, node.integerTensor({}, {0}));
  Tensor overlap = parameter(3, node.realConstant(boxes.type, {}, 0.0));
  Tensor leastScore = parameter(4, node.realConstant(scores.type, {}, 0.0));

  Dim perClass = count;
  if (std::optional<Shape> known = node.knownSizes(limit);
      known && known->front().bounds().max < count.bounds().max)
    perClass = std::max<int64_t>(known->front().bounds().max, 0);
  Dim most = scores.shape[0] * scores.shape[1] * perClass;
  if (most.constant() == 0)
    return node.nothing(DType::I64, {0, 3});

  auto algorithm = [&](Steps &steps, Arrays a) {
    const Array &selected = a[5], &candidates = a[6];
    Array total = steps.variable(node.scalar(DType::Index, 0));
    Array left = steps.variable(node.scalar(DType::Index, 0));
    auto keep = [&](X box) {
      candidates.store(left.load(), box.to(DType::I64));
      left.store(left.load() + 1);
    };
    auto candidate = [&](X i) { return candidates.load(i).to(DType::Index); };
    steps.forEach({scores.shape[0], scores.shape[1]}, [&](Scalars at) {
      Array score = a[1].line({at[0], at[1], 0}, 2);
      left.store(0);
      steps.forRange(0, count, [&](X box) {
        if (node.hasInput(4))
          steps.when(score.load(box) > a[4].load(), [&] { keep(box); });
        else
          keep(box);
      });
      Scalar rounds = clamp(a[2].load(), 0, left.load().to(DType::I64)).to(DType::Index);
      steps.forRange(0, rounds, [&](X) {
        Scalar remaining = left.load();
        steps.when(remaining > 0, [&] {
          Array best = steps.variable(candidate(node.scalar(DType::Index, 0)));
          steps.forRange(1, remaining, [&](X i) {
            Scalar box = candidate(i);
            Scalar toBeat = score.load(best.load());
            steps.when(score.load(box) > toBeat, [&] { best.store(box); });
          });
          Scalar winner = best.load();
          for (auto [column, value] : llvm::enumerate(std::array{at[0], at[1], winner}))
            selected.store({total.load(), column}, value.to(DType::I64));
          total.store(total.load() + 1);
          Box chosen(a[0], at[0], winner, isCentred);
          left.store(0);
          steps.forRange(0, remaining, [&](X i) {
            Scalar box = candidate(i);
            Scalar isCovered = chosen.overlaps(Box(a[0], at[0], box, isCentred), a[3].load());
            steps.when(differ(box, winner) & ~isCovered, [&] { keep(box); });
          });
        });
      });
    });
    a[7].store(total.load().to(DType::I64));
  };
  auto results =
      sequential(node, "non_max_suppression", {boxes, scores, limit, overlap, leastScore},
                 {unwritten(node, DType::I64, {most, 3}), unwritten(node, DType::I64, {count}),
                  unwritten(node, DType::I64, {})},
                 algorithm);
  return node.sliceAxis(results[0], 0, 0, sizeOf(node, results[2], most));
}

/// One axis of a region of interest, divided into bins.
struct Bins {
  Scalar start, size, samples;

  /// The two pixels on either side of a sample, with their weights, which are 0 outside the image.
  [[nodiscard]] std::array<std::pair<Scalar, Scalar>, 2> neighbours(X bin, X sample,
                                                                    const Dim &extent) const {
    DType type = start.type();
    Scalar corner = start + bin.to(type) * size;
    Scalar at = corner + (sample.to(type) + 0.5) * size / samples.to(type);
    Scalar isInside = (at >= -1) & (at <= extent);
    at = select(isInside, clamp(at, 0, extent - 1), 0);
    Scalar low = minimum(at.to(DType::Index), extent - 1);
    Scalar share = at - low.to(type);
    return {{{low, select(isInside, 1 - share, 0)},
             {minimum(low + 1, extent - 1), select(isInside, share, 0)}}};
  }
};

Tensor importRoiAlign(Node &node) {
  node.floatInput(0);
  const Tensor &x = node.inputOfRank(0, 4, 4);
  Tensor rois = node.cast(node.inputOfRank(1, 2, 2), x.type);
  Tensor images = node.cast(node.inputOfRank(2, 1, 1), DType::I64);
  require(rois.shape[1] == 4 && images.shape[0] == rois.shape[0],
          "rois of shape {0} do not fit batch indices of shape {1}", rois.shape, images.shape);
  require(x.size().bounds().min > 0, "cannot sample shape {0}, which may be empty", x.shape);
  bool isCentred =
      node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  bool takesMax = node.choice("mode", {"avg", "max"}) == "max";
  std::array bins{node.integer("output_height", 1), node.integer("output_width", 1)};
  int64_t ratio = node.integer("sampling_ratio", 0);
  float scale = node.real("spatial_scale", 1);
  require(bins[0] > 0 && bins[1] > 0 && ratio >= 0 && ratio <= kMostSamples,
          "it cannot have {0}x{1} bins of {2} samples a side", bins[0], bins[1], ratio);
  const Dim &channels = x.shape[1];
  // With no ratio a bin takes a sample a pixel, and those outside the image add nothing.
  DType wide = accumulatorFor(
      x.type, ratio > 0 ? Dim(ratio * ratio)
                        : (x.shape[2] * x.shape[3]).floorDiv(bins[0]).floorDiv(bins[1]));

  auto divide = [&](const Array &boxes, X roi, int axis) {
    auto edge = [&](int column) {
      return boxes.load({roi, column}) * scale - (isCentred ? 0.5 : 0);
    };
    Scalar start = edge(1 - axis);
    Scalar length = edge(3 - axis) - start;
    Scalar size = (isCentred ? length : maximum(length, 1)) / bins[axis];
    Scalar samples = ratio > 0
                         ? node.scalar(DType::Index, ratio)
                         : select(size > 0, minimum(ceil(size), kMostSamples), 0).to(DType::Index);
    return Bins{start, size, samples};
  };
  // Channels last, so that a sample's weights serve a run of adjacent elements.
  auto algorithm = [&](Steps &steps, Arrays a) {
    steps.forEach({rois.shape[0], bins[0], bins[1]}, [&](Scalars at) {
      Scalar image = clamp(a[2].load(at[0]), 0, x.shape[0] - 1).to(DType::Index);
      Bins rows = divide(a[1], at[0], 0);
      Bins columns = divide(a[1], at[0], 1);
      Array out = a[3].line({at[0], at[1], at[2], 0}, 3);
      const Array &totals = a[4];
      steps.forRange(0, channels, [&](X c) { totals.store(c, 0); });
      Scalar samples = rows.samples * columns.samples;
      steps.forRange(0, samples, [&](X sample) {
        auto vertical = rows.neighbours(at[1], sample / columns.samples, x.shape[2]);
        auto horizontal = columns.neighbours(at[2], sample % columns.samples, x.shape[3]);
        steps.forRange(0, channels, [&](X c) {
          std::optional<Scalar> value;
          for (auto &[row, rowShare] : vertical) {
            for (auto &[column, columnShare] : horizontal) {
              Scalar share = rowShare * columnShare;
              Scalar term = share * a[0].load({image, row, column, c});
              value = !value ? term : (takesMax ? maximum(*value, term) : *value + term);
            }
          }
          Scalar so = totals.load(c), next = value->to(wide);
          totals.store(c, takesMax ? select(sample > 0, maximum(so, next), next) : so + next);
        });
      });
      steps.forRange(0, channels, [&](X c) {
        Scalar total = totals.load(c).to(x.type);
        out.store(c, takesMax ? total : total / maximum(samples, 1).to(x.type));
      });
    });
  };
  Tensor pooled = sequential(node, "roi_align", {node.transpose(x, {0, 2, 3, 1}), rois, images},
                             {unwritten(node, x.type, {rois.shape[0], bins[0], bins[1], channels}),
                              unwritten(node, wide, {channels})},
                             algorithm)[0];
  return node.transpose(pooled, {0, 3, 1, 2});
}

} // namespace

void addDetectionOperators(OperatorTable &table) {
  table["NonMaxSuppression"] = importNonMaxSuppression;
  table["RoiAlign"] = importRoiAlign;
}

} // namespace ferrule::importer
