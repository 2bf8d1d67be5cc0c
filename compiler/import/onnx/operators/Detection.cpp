// NonMaxSuppression and RoiAlign.
#include "import/build/Sequential.h"
#include "import/onnx/DataSizes.h"
#include "import/onnx/operators/Heap.h"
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

  /// A cheap test that most pairs fail, and that `overlaps` needs.
  [[nodiscard]] Scalar meets(const Box &other) const {
    Scalar result = low[0] < other.high[0];
    result = result & (other.low[0] < high[0]);
    result = result & (low[1] < other.high[1]);
    return result & (other.low[1] < high[1]);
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

/// Takes the candidates of a class from a heap, best first, and keeps each that no kept box covers.
/// That stops once enough are kept, so most candidates cost one comparison.
struct Suppression {
  Steps &steps;
  Array boxes, scores, limit, overlap, leastScore;
  /// Rows of a batch, a class and a box, and the number of rows written.
  Array selected, numSelected;
  /// Room for the heap.
  Array heapScores, heapNumbers;
  bool isCentred, hasLeastScore;

  void run(Builder &b, const Shape &scoresShape) const {
    Scalar zero = b.scalar(DType::Index, 0);
    Array total = steps.variable(zero);
    // The root has the highest score. Numbers are negated, so that the lowest wins a tie.
    Heap heap(steps, heapScores, heapNumbers, scoresShape[2], /*prefersLargest=*/false);
    steps.forEach({scoresShape[0], scoresShape[1]}, [&](Scalars at) {
      X batch = at[0], label = at[1];
      Scalar count = gather(b, heap, scores.line({batch, label, 0}, 2), scoresShape[2]);
      Scalar first = total.load();
      Scalar end = first + clamp(limit.load(), 0, count.to(DType::I64)).to(DType::Index);
      steps.forRange(0, count, [&](X taken) {
        steps.when(total.load() < end, [&] {
          Scalar best = (-heap.at(zero).index).to(DType::Index);
          Scalar left = count - 1 - taken;
          heap.sink(heap.at(left), zero, left);
          steps.when(~isCovered(b, batch, best, first, total.load()), [&] {
            for (auto [column, value] : llvm::enumerate(std::array{batch, label, best}))
              selected.store({total.load(), column}, value.to(DType::I64));
            total.store(total.load() + 1);
          });
        });
      });
    });
    numSelected.store(total.load().to(DType::I64));
  }

  /// Fills `heap` with the boxes whose score is high enough, and gives their number.
  [[nodiscard]] Scalar gather(Builder &b, const Heap &heap, const Array &line,
                              const Dim &size) const {
    Array found = steps.variable(b.scalar(DType::Index, 0));
    Scalar least = leastScore.load();
    steps.forRange(0, size, [&](X box) {
      // Without a branch, which the data would make unpredictable.
      Scalar score = line.load(box);
      Scalar place = found.load();
      heap.put(place, {score, -box.to(DType::I64)});
      found.store(hasLeastScore ? place + (score > least).to(DType::Index) : place + 1);
    });
    Scalar count = found.load();
    steps.forRange(0, count / 2, [&](X step) {
      Scalar parent = count / 2 - 1 - step;
      heap.sink(heap.at(parent), parent, count);
    });
    return count;
  }

  /// Whether a box of the selected rows from `first` up to `end` overlaps box `number` too much.
  [[nodiscard]] Scalar isCovered(Builder &b, X batch, X number, X first, X end) const {
    Box candidate(boxes, batch, number, isCentred);
    Array covered = steps.variable(b.scalar(DType::Bool, 0));
    steps.forRange(first, end, [&](X row) {
      steps.when(~covered.load(), [&] {
        Box kept(boxes, batch, selected.load({row, 2}).to(DType::Index), isCentred);
        steps.when(kept.meets(candidate),
                   [&] { covered.store(kept.overlaps(candidate, overlap.load())); });
      });
    });
    return covered.load();
  }
};

Tensor importNonMaxSuppression(Node &node) {
  node.floatInput(0);
  const Tensor &boxes = node.inputOfRank(0, 3, 3);
  const Tensor &scores = node.inputOfRank(1, 3, 3);
  const Dim &count = boxes.shape[1];
  require(mustEqual(boxes.shape, {scores.shape[0], scores.shape[2], 4}),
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

  Steps steps(node);
  Suppression suppression{.steps = steps,
                          .boxes = steps.input(boxes),
                          .scores = steps.input(scores),
                          .limit = steps.input(limit),
                          .overlap = steps.input(overlap),
                          .leastScore = steps.input(leastScore),
                          .selected = steps.output(DType::I64, {most, 3}),
                          .numSelected = steps.output(DType::I64, {}),
                          .heapScores = steps.output(scores.type, {count}),
                          .heapNumbers = steps.output(DType::I64, {count}),
                          .isCentred = isCentred,
                          .hasLeastScore = node.hasInput(4)};
  steps.run("non_max_suppression", [&] { suppression.run(node, scores.shape); });
  return node.sliceAxis(steps.result(suppression.selected), 0, 0,
                        sizeOf(node, steps.result(suppression.numSelected), most));
}

/// One axis of a region of interest, divided into bins.
struct Bins {
  using Neighbours = std::array<std::pair<Scalar, Scalar>, 2>;

  Scalar start, size, samples;

  /// The two pixels on either side of a sample, with their weights, which are 0 outside the image.
  [[nodiscard]] Neighbours neighbours(X bin, X sample, const Dim &extent) const {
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

/// The attributes of RoiAlign.
struct RoiSampling {
  explicit RoiSampling(Node &node)
      : isCentred(node.opset() >= 16 &&
                  node.choice("coordinate_transformation_mode",
                              {"half_pixel", "output_half_pixel"}) == "half_pixel"),
        takesMax(node.choice("mode", {"avg", "max"}) == "max"),
        bins{node.integer("output_height", 1), node.integer("output_width", 1)},
        ratio(node.integer("sampling_ratio", 0)), scale(node.real("spatial_scale", 1)) {
    require(bins[0] > 0 && bins[1] > 0 && ratio >= 0 && ratio <= kMostSamples,
            "it cannot have {0}x{1} bins of {2} samples a side", bins[0], bins[1], ratio);
  }

  /// Axis 0 is the height. A row of `regions` is x1, y1, x2, y2.
  [[nodiscard]] Bins divide(Builder &b, const Array &regions, X region, int axis) const {
    auto edge = [&](int column) {
      return regions.load({region, column}) * scale - (isCentred ? 0.5 : 0);
    };
    Scalar start = edge(1 - axis);
    Scalar length = edge(3 - axis) - start;
    Scalar size = (isCentred ? length : maximum(length, 1)) / bins[axis];
    Scalar samples = ratio > 0
                         ? b.scalar(DType::Index, ratio)
                         : select(size > 0, minimum(ceil(size), kMostSamples), 0).to(DType::Index);
    return {start, size, samples};
  }

  bool isCentred, takesMax;
  std::array<int64_t, 2> bins;
  int64_t ratio;
  float scale;
};

/// Pools with the channels last, so that a sample's weights serve a run of adjacent elements.
struct RoiPooling {
  Steps &steps;
  const RoiSampling &how;
  /// Of the images as the model has them, with the channels second.
  const Shape &shape;
  Array pixels, regions, imageNumbers, pooled;
  /// For each channel of the current bin.
  Array totals;

  void poolBin(Builder &b, X region, X binRow, X binColumn) const {
    const Dim &channels = shape[1];
    Scalar image = clamp(imageNumbers.load(region), 0, shape[0] - 1).to(DType::Index);
    Bins rows = how.divide(b, regions, region, 0);
    Bins columns = how.divide(b, regions, region, 1);
    steps.forRange(0, channels, [&](X c) { totals.store(c, 0); });
    Scalar samples = rows.samples * columns.samples;
    steps.forRange(0, samples, [&](X sample) {
      Bins::Neighbours vertical = rows.neighbours(binRow, sample / columns.samples, shape[2]);
      Bins::Neighbours horizontal =
          columns.neighbours(binColumn, sample % columns.samples, shape[3]);
      steps.forRange(0, channels, [&](X c) {
        addSample(sample, c, interpolate(image, vertical, horizontal, c));
      });
    });
    steps.forRange(0, channels, [&](X c) {
      Scalar total = totals.load(c).to(pooled.type());
      pooled.store({region, binRow, binColumn, c},
                   how.takesMax ? total : total / maximum(samples, 1).to(pooled.type()));
    });
  }

  [[nodiscard]] Scalar interpolate(X image, const Bins::Neighbours &vertical,
                                   const Bins::Neighbours &horizontal, X channel) const {
    std::optional<Scalar> value;
    for (auto &[row, rowShare] : vertical) {
      for (auto &[column, columnShare] : horizontal) {
        Scalar share = rowShare * columnShare;
        Scalar term = share * pixels.load({image, row, column, channel});
        value = !value ? term : (how.takesMax ? maximum(*value, term) : *value + term);
      }
    }
    return *value;
  }

  void addSample(X sample, X channel, X value) const {
    Scalar total = totals.load(channel), next = value.to(totals.type());
    totals.store(channel,
                 how.takesMax ? select(sample > 0, maximum(total, next), next) : total + next);
  }
};

Tensor importRoiAlign(Node &node) {
  node.floatInput(0);
  const Tensor &x = node.inputOfRank(0, 4, 4);
  Tensor rois = node.cast(node.inputOfRank(1, 2, 2), x.type);
  Tensor images = node.cast(node.inputOfRank(2, 1, 1), DType::I64);
  require(mustEqual(rois.shape, {images.shape[0], 4}),
          "rois of shape {0} do not fit batch indices of shape {1}", rois.shape, images.shape);
  require(mustBeAtMost(1, x.size()), "cannot sample shape {0}, which may be empty", x.shape);
  RoiSampling how(node);
  auto [height, width] = how.bins;
  // With no ratio a bin takes a sample a pixel, and those outside the image add nothing.
  DType wide = accumulatorFor(
      x.type, how.ratio > 0 ? Dim(how.ratio * how.ratio)
                            : (x.shape[2] * x.shape[3]).floorDiv(height).floorDiv(width));

  Steps steps(node);
  RoiPooling pooling{.steps = steps,
                     .how = how,
                     .shape = x.shape,
                     .pixels = steps.input(node.transpose(x, {0, 2, 3, 1})),
                     .regions = steps.input(rois),
                     .imageNumbers = steps.input(images),
                     .pooled = steps.output(x.type, {rois.shape[0], height, width, x.shape[1]}),
                     .totals = steps.output(wide, {x.shape[1]})};
  steps.run("roi_align", [&] {
    steps.forEach({rois.shape[0], height, width},
                  [&](Scalars at) { pooling.poolBin(node, at[0], at[1], at[2]); });
  });
  return node.transpose(steps.result(pooling.pooled), {0, 3, 1, 2});
}

} // namespace

void addDetectionOperators(OperatorTable &table) {
  table["NonMaxSuppression"] = importNonMaxSuppression;
  table["RoiAlign"] = importRoiAlign;
}

} // namespace ferrule::importer
