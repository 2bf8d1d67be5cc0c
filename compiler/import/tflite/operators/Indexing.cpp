// Operators that compute where to read: gathers and resizing. An index that is out of range is
// taken to be the nearest one that is not.
#include "import/build/Limits.h"
#include "import/tflite/operators/IntegerMath.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

Scalar subscript(X index, const Dim &last) {
  require(isInteger(index.type()), "indices must be integers, not {0}", index.type());
  return clamp(index.to(DType::I64), 0, last).to(DType::Index);
}

Tensor gather(Builder &b, const Tensor &x, const Tensor &indices, int64_t axis, int64_t batchAxes) {
  require(batchAxes >= 0 && batchAxes <= std::min(axis, indices.rank()) &&
              ArrayRef(x.shape).take_front(batchAxes) ==
                  ArrayRef(indices.shape).take_front(batchAxes),
          "{0} and indices of shape {1} do not share {2} leading axes", x.shape, indices.shape,
          batchAxes);
  int64_t added = indices.rank() - batchAxes;
  Shape shape(ArrayRef(x.shape).take_front(axis));
  llvm::append_range(shape, ArrayRef(indices.shape).take_back(added));
  llvm::append_range(shape, ArrayRef(x.shape).drop_front(axis + 1));
  return b.generate(shape, [&](Scalars i) {
    SmallVector<Scalar> entry(i.take_front(batchAxes));
    llvm::append_range(entry, i.slice(axis, added));
    SmallVector<Scalar> source(i.take_front(axis));
    source.push_back(subscript(b.load(indices, entry), x.shape[axis] - 1));
    llvm::append_range(source, i.drop_front(axis + added));
    return b.load(x, source);
  });
}

Tensor importGather(Node &node) {
  const file::Gather &options = node.options(&file::Operator::options_as_Gather);
  Tensor x = node.input(0);
  Tensor indices = node.input(1);
  int64_t batchAxes = options.batch_axes();
  return gather(node, x, indices, normalizeAxis(options.axis(), x.rank()),
                batchAxes < 0 ? batchAxes + indices.rank() : batchAxes);
}

Tensor importEmbeddingLookup(Node &node) {
  ModelTensor rows = node.input(1);
  Tensor table = isFloat(node.output().type) ? node.dequantize(rows) : rows;
  return gather(node, table, node.input(0), normalizeAxis(0, table.rank()), 0);
}

Tensor importGatherNd(Node &node) {
  Tensor x = node.input(0);
  Tensor indices = node.input(1);
  int64_t outer = normalizeAxis(-1, indices.rank());
  int64_t depth = fixedSize(indices.shape[outer], "an index's length");
  require(depth <= x.rank(), "indices of {0} numbers do not suit shape {1}", depth, x.shape);
  Shape shape(ArrayRef(indices.shape).drop_back());
  llvm::append_range(shape, ArrayRef(x.shape).drop_front(depth));
  return node.generate(shape, [&](Scalars i) {
    SmallVector<Scalar> source;
    for (int64_t axis = 0; axis < depth; ++axis) {
      SmallVector<Scalar> entry(i.take_front(outer));
      entry.emplace_back(axis);
      source.push_back(subscript(node.load(indices, entry), x.shape[axis] - 1));
    }
    llvm::append_range(source, i.drop_front(outer));
    return node.load(x, source);
  });
}

Tensor importDynamicUpdateSlice(Node &node) {
  Tensor x = node.input(0);
  Tensor part = node.input(1);
  Tensor starts = node.input(2, 1);
  require(part.rank() == x.rank() && starts.shape[0] == Dim(x.rank()) &&
              llvm::equal(part.shape, x.shape, alwaysAtMost),
          "{0} does not fit in {1}, or lacks a start for each axis", part.shape, x.shape);
  return node.map(x, [&](X old) {
    Scalar isInside = node.scalar(DType::Bool, 1);
    SmallVector<Scalar> source;
    for (auto [axis, size, room] : llvm::enumerate(part.shape, x.shape)) {
      Scalar start = subscript(node.load(starts, {axis}), room - size);
      Scalar at = node.index(static_cast<int64_t>(axis)) - start;
      source.push_back(clamp(at, 0, size - 1));
      isInside = isInside & equal(source.back(), at);
    }
    return select(isInside, node.load(part, source), old);
  });
}

/// The height or the width of an image that is resized.
struct ResizedAxis {
  ResizedAxis(Node &node, const Tensor &x, int64_t axis, bool alignsCorners)
      : from(fixedSize(x.shape[axis], "a size")) {
    Integers sizes = node.integers(1);
    require(sizes.size() == 2, "the new size needs 2 numbers, not {0}", sizes.size());
    to = sizes[axis - 1];
    require(to >= 1 && to <= kMaxWindowValue, "the new size {0} is outside 1..{1}", to,
            kMaxWindowValue);
    int64_t ends = alignsCorners && to > 1 ? 1 : 0;
    step = static_cast<float>(from - ends) / static_cast<float>(to - ends);
    fixedStep = ((from - ends) * kOne + (to - ends) / 2) / (to - ends);
  }

  [[nodiscard]] Tensor table(Builder &b, function_ref<int64_t(int64_t)> entry) const {
    return integerConstant(b, DType::I32, llvm::map_to_vector(llvm::seq(to), entry));
  }

  /// A position in integers has ten bits of fraction.
  static constexpr int64_t kOne = 1 << 10;
  int64_t from, to, fixedStep;
  float step;
};

Tensor importResizeNearest(Node &node) {
  const file::Nearest &options = node.options(&file::Operator::options_as_Nearest);
  Tensor x = node.input(0, 4);
  Shape shape = x.shape;
  SmallVector<Operand, 2> sources;
  for (int64_t axis : {1, 2}) {
    ResizedAxis resized(node, x, axis, options.aligns_corners());
    shape[axis] = resized.to;
    auto nearest = [&](int64_t i) {
      float at = (static_cast<float>(i) + (options.half_pixel() ? 0.5F : 0)) * resized.step;
      return std::min<int64_t>(std::llround(options.aligns_corners() ? at : std::floor(at)),
                               resized.from - 1);
    };
    sources.push_back({resized.table(node, nearest), {axis}});
  }
  return node.compute(shape, sources, [&](Scalars e) {
    return node.load(x,
                     {node.index(0), e[0].to(DType::Index), e[1].to(DType::Index), node.index(3)});
  });
}

/// For each position along an axis: the neighbour below, the one above, and the latter's weight.
void addNeighbours(Builder &b, const ResizedAxis &resized, int64_t axis, bool isHalfPixel,
                   bool isExact, SmallVectorImpl<Operand> &operands) {
  constexpr int64_t kOne = ResizedAxis::kOne;
  SmallVector<int64_t> below, above, steps;
  SmallVector<double> weights;
  for (int64_t i = 0; i < resized.to; ++i) {
    float half = isHalfPixel ? 0.5F : 0;
    float real = (static_cast<float>(i) + half) * resized.step - half;
    int64_t fixed = i * resized.fixedStep + (isHalfPixel ? resized.fixedStep / 2 - kOne / 2 : 0);
    int64_t low = isExact ? fixed / kOne : std::llround(std::floor(real));
    int64_t high = isExact ? (fixed + kOne - 1) / kOne : std::llround(std::ceil(real));
    below.push_back(std::clamp<int64_t>(low, 0, resized.from - 1));
    above.push_back(std::clamp<int64_t>(high, 0, resized.from - 1));
    steps.push_back(fixed - below.back() * kOne);
    weights.push_back(real - static_cast<float>(below.back()));
  }
  for (const Tensor &table :
       {integerConstant(b, DType::I32, below), integerConstant(b, DType::I32, above),
        isExact ? integerConstant(b, DType::I32, steps)
                : b.realConstant(DType::F32, {resized.to}, weights)})
    operands.push_back({table, {axis}});
}

Tensor importResizeBilinear(Node &node) {
  const file::Bilinear &options = node.options(&file::Operator::options_as_Bilinear);
  ModelTensor x = node.input(0, 4);
  bool isExact = x.isQuantized();
  Shape shape = x.shape;
  SmallVector<Operand, 6> operands;
  for (int64_t axis : {1, 2}) {
    ResizedAxis resized(node, x, axis, options.aligns_corners());
    shape[axis] = resized.to;
    addNeighbours(node, resized, axis, options.half_pixel(), isExact, operands);
  }
  int64_t one = isExact ? ResizedAxis::kOne : 1;
  DType type = !isExact ? DType::F32 : (x.type == DType::I8 ? DType::I32 : DType::I64);
  return node.compute(shape, operands, [&](Scalars e) {
    auto blend = [&](X weight, function_ref<Scalar(X)> at, X low, X high) {
      Scalar first = at(low) * (one - weight.to(type));
      return first + at(high) * weight.to(type);
    };
    auto alongRow = [&](X y) {
      auto pixel = [&](X column) {
        return node
            .load(x, {node.index(0), y.to(DType::Index), column.to(DType::Index), node.index(3)})
            .to(type);
      };
      return blend(e[5], pixel, e[3], e[4]);
    };
    Scalar sum = blend(e[2], alongRow, e[0], e[1]);
    if (!isExact)
      return sum;
    int64_t half = one * one / 2;
    return (select(sum < 0, sum + (half - 1), sum + half) >> llvm::Log2_64(one * one)).to(x.type);
  });
}

} // namespace

void addIndexing(OperatorTable &table) {
  using enum file::Code;
  table.insert({
      {DYNAMIC_UPDATE_SLICE, onStored(importDynamicUpdateSlice)},
      {EMBEDDING_LOOKUP, onStored(importEmbeddingLookup)},
      {GATHER, onStored(importGather)},
      {GATHER_ND, onStored(importGatherNd)},
      {RESIZE_BILINEAR, signedOnly({importResizeBilinear, importResizeBilinear})},
      {RESIZE_NEAREST_NEIGHBOR, onStored(importResizeNearest)},
  });
}

} // namespace ferrule::importer::tflite
