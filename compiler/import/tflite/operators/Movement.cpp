// Operators that rearrange, cut, join or pad tensors by amounts that are known at compile time.
#include "import/build/Limits.h"
#include "import/tflite/operators/IntegerMath.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

Shape sizesIn(Node &node, int64_t i) {
  return llvm::map_to_vector<4>(node.integers(i), [&](int64_t size) {
    require(size >= 0, "input {0} holds the size {1}", i, size);
    return Dim(size);
  });
}

/// For an operator that only changes the shape. The file's own holds, if it can.
Tensor reshapeTo(Node &node, function_ref<Shape(const Tensor &)> computed) {
  Tensor x = node.input(0);
  Tensor y = node.output();
  return node.reshape(x,
                      !node.graph.model.isResized && y.size() == x.size() ? y.shape : computed(x));
}

Tensor importReshape(Node &node) {
  return reshapeTo(node, [&](const Tensor &x) {
    auto stated = listOf(node.options(&file::Operator::options_as_Reshape).shape());
    Integers sizes = node.hasInput(1) ? node.integers(1) : Integers(stated.begin(), stated.end());
    require(sizes.size() <= kMaxRank, "the rank {0} is above {1}", sizes.size(), kMaxRank);
    Shape shape = llvm::map_to_vector<4>(sizes, [](int64_t size) { return Dim(std::abs(size)); });
    if (auto *open = llvm::find(sizes, -1); open != sizes.end() && !llvm::is_contained(sizes, 0))
      shape[open - sizes.begin()] = x.size().floorDiv(fixedSize(product(shape), "a size"));
    return shape;
  });
}

Tensor importExpandDims(Node &node) {
  return reshapeTo(node, [&](const Tensor &x) {
    Shape shape = x.shape;
    shape.insert(shape.begin() + normalizeAxis(node.integer(1), x.rank() + 1), 1);
    return shape;
  });
}

Tensor importSqueeze(Node &node) {
  return reshapeTo(node, [&](const Tensor &x) {
    auto stated = listOf(node.options(&file::Operator::options_as_Squeeze).axes());
    Integers axes = normalizeAxes(Integers(stated.begin(), stated.end()), x.rank());
    Shape shape;
    for (auto [axis, size] : llvm::enumerate(x.shape))
      if (axes.empty() ? size != Dim(1) : !llvm::is_contained(axes, axis))
        shape.push_back(size);
    return shape;
  });
}

/// `part` on the scale of `y`. LiteRT rescales uint8 in float.
Tensor rescaledPart(Node &node, const ModelTensor &part, const ModelTensor &y) {
  if (!part.isQuantized() || !y.isQuantized() ||
      (part.scales == y.scales && part.zeroPoints == y.zeroPoints))
    return part;
  if (part.isLowered) {
    float ratio = part.scale() * (1 / y.scale());
    float offset = -static_cast<float>(part.zeroPoint() - INT8_MIN) * ratio;
    return tabulate(node, part, [&](int32_t stored) {
      float steps = static_cast<float>(stored - INT8_MIN) * ratio + offset;
      return std::llround(std::clamp(steps, -512.0F, 512.0F)) + y.zeroPoint();
    });
  }
  if (node.keepsRounding())
    node.noteInexact();
  return node.quantize(node.dequantize(part), y);
}

Tensor importConcat(Node &node) {
  const file::Concat &options = node.options(&file::Operator::options_as_Concat);
  ModelTensor y = node.output();
  SmallVector<Tensor, 4> parts;
  for (int64_t i = 0; i < std::max<int64_t>(node.inputCount(), 1); ++i)
    parts.push_back(rescaledPart(node, node.input(i), y));
  require(!y.isQuantized() || options.activation() == file::Activation::NONE,
          "a fused activation is not supported on quantised parts");
  return activate(node, node.concat(parts, normalizeAxis(options.axis(), parts.front().rank())),
                  options.activation());
}

Tensor importPack(Node &node) {
  Shape shape = node.input(0).shape;
  int64_t axis =
      normalizeAxis(node.options(&file::Operator::options_as_Pack).axis(), std::ssize(shape) + 1);
  shape.insert(shape.begin() + axis, 1);
  SmallVector<Tensor, 4> parts;
  for (int64_t i = 0; i < node.inputCount(); ++i)
    parts.push_back(node.reshape(node.input(i), shape));
  return node.concat(parts, axis);
}

/// Gives each output its part of `x`.
Tensor splitAlong(Node &node, const Tensor &x, int64_t axis, ArrayRef<int64_t> sizes) {
  require(std::ssize(sizes) == node.outputCount() && Dim(llvm::sum_of(sizes)) == x.shape[axis] &&
              llvm::all_of(sizes, [](int64_t size) { return size >= 0; }),
          "cannot split a size of {0} among its {1} outputs", x.shape[axis], node.outputCount());
  int64_t start = 0;
  for (auto [i, size] : llvm::enumerate(sizes))
    node.setOutput(static_cast<int64_t>(i),
                   node.sliceAxis(x, axis, std::exchange(start, start + size), size));
  return {};
}

Tensor importUnpack(Node &node) {
  Tensor x = node.input(0);
  int64_t axis = normalizeAxis(node.options(&file::Operator::options_as_Unpack).axis(), x.rank());
  require(x.shape[axis] == Dim(node.outputCount()), "a size of {0} does not give {1} outputs",
          x.shape[axis], node.outputCount());
  Shape shape = x.shape;
  shape.erase(shape.begin() + axis);
  for (int64_t i = 0; i < node.outputCount(); ++i)
    node.setOutput(i, node.reshape(node.sliceAxis(x, axis, i, 1), shape));
  return {};
}

Tensor importSplit(Node &node) {
  Tensor x = node.input(1);
  int64_t axis = normalizeAxis(node.integer(0), x.rank());
  int64_t size = fixedSize(x.shape[axis], "a size") / std::max<int64_t>(node.outputCount(), 1);
  return splitAlong(node, x, axis, Integers(node.outputCount(), size));
}

Tensor importSplitV(Node &node) {
  Tensor x = node.input(0);
  int64_t axis = normalizeAxis(node.integer(2), x.rank());
  Integers sizes = node.integers(1);
  if (auto *open = llvm::find(sizes, -1); open != sizes.end())
    *open = fixedSize(x.shape[axis], "a size") - llvm::sum_of(sizes) - 1;
  return splitAlong(node, x, axis, sizes);
}

Tensor importSlice(Node &node) {
  Tensor x = node.input(0);
  Shape starts = sizesIn(node, 1);
  Integers counts = node.integers(2);
  require(std::ssize(starts) == x.rank() && counts.size() == starts.size(),
          "it needs a start and a size for each axis of {0}", x.shape);
  Shape sizes;
  for (auto [start, count, size] : llvm::zip(starts, counts, x.shape)) {
    sizes.push_back(count == -1 ? size - start : count);
    require(alwaysAtMost(0, sizes.back()) && alwaysAtMost(start + sizes.back(), size),
            "{0} elements from {1} on do not lie in a size of {2}", count, start, size);
  }
  return node.slice(x, starts, sizes, Integers(x.rank(), 1));
}

/// As in Python.
Tensor importStridedSlice(Node &node) {
  const file::StridedSlice &options = node.options(&file::Operator::options_as_StridedSlice);
  Tensor x = node.input(0);
  Integers begins = node.integers(1);
  Integers ends = node.integers(2);
  Integers strides = node.integers(3);
  int64_t count = std::ssize(begins);
  require(ends.size() == begins.size() && strides.size() == begins.size() && count < 32,
          "its begins, ends and strides differ in number, or are too many");
  Shape starts(x.rank());
  Shape sizes = x.shape;
  Integers steps(x.rank(), 1);
  // The result's shape, with the axes of size 1 that are added and without those that are dropped.
  Shape shape;
  int64_t axis = 0;
  for (int64_t i = 0; i < count; ++i) {
    auto has = [](int32_t mask, int64_t entry) { return ((mask >> entry) & 1) != 0; };
    if (has(options.ellipsis_mask(), i)) {
      int64_t later = llvm::count_if(llvm::seq(i + 1, count), [&](int64_t entry) {
        return !has(options.new_axis_mask(), entry);
      });
      while (axis < x.rank() - later)
        shape.push_back(x.shape[axis++]);
      continue;
    }
    if (has(options.new_axis_mask(), i)) {
      shape.push_back(1);
      continue;
    }
    require(axis < x.rank(), "it slices more axes than {0} has", x.shape);
    require(strides[i] != 0, "a stride is 0");
    int64_t size = fixedSize(x.shape[axis], "a size");
    int64_t step = has(options.shrink_mask(), i) ? 1 : strides[i];
    int64_t low = step > 0 ? 0 : -1;
    int64_t high = size + low;
    auto place = [&](int64_t at) { return std::clamp(at < 0 ? at + size : at, low, high); };
    int64_t begin = has(options.begin_mask(), i) ? (step > 0 ? low : high) : place(begins[i]);
    int64_t end = has(options.end_mask(), i)
                      ? (step > 0 ? high : low)
                      : place(ends[i] + (options.end_is_offset() ? begin : 0));
    if (has(options.shrink_mask(), i))
      end = std::min(begin + 1, size);
    starts[axis] = begin;
    sizes[axis] = std::max<int64_t>(llvm::divideCeilSigned(end - begin, step), 0);
    if (!has(options.shrink_mask(), i))
      shape.push_back(sizes[axis]);
    steps[axis++] = step;
  }
  llvm::append_range(shape, ArrayRef(x.shape).drop_front(axis));
  return node.reshape(node.slice(x, starts, sizes, steps), shape);
}

Tensor importReverse(Node &node) {
  Tensor x = node.input(0);
  Shape starts(x.rank());
  Integers steps(x.rank(), 1);
  for (int64_t axis : normalizeAxes(node.integers(1), x.rank())) {
    starts[axis] = x.shape[axis] - 1;
    steps[axis] = -1;
  }
  return node.slice(x, starts, x.shape, steps);
}

/// Input `i` as the amounts before and after `count` axes of `x`, from `first` on.
std::pair<Shape, Shape> marginsIn(Node &node, int64_t i, const Tensor &x, int64_t first,
                                  int64_t count) {
  Shape amounts = sizesIn(node, i);
  require(std::ssize(amounts) == 2 * count, "input {0} needs {1} numbers, not {2}", i, 2 * count,
          amounts.size());
  Shape before(x.rank());
  Shape after(x.rank());
  for (int64_t axis = 0; axis < count; ++axis) {
    before[first + axis] = amounts[2 * axis];
    after[first + axis] = amounts[2 * axis + 1];
  }
  return {before, after};
}

Scalar storedZero(Node &node) {
  ModelTensor y = node.output();
  return node.scalar(y.type, y.isQuantized() ? y.zeroPoint() : 0);
}

Scalar onlyElement(Node &node, int64_t i) {
  Tensor x = node.folded(node.input(i));
  require(x.hasOneElement(), "input {0} must be one number, not of shape {1}", i, x.shape);
  return node.load(node.reshape(x, {}), {});
}

Tensor importPad(Node &node) {
  Tensor x = node.input(0);
  auto [before, after] = marginsIn(node, 1, x, 0, x.rank());
  return node.pad(x, before, after, node.hasInput(2) ? onlyElement(node, 2) : storedZero(node));
}

Tensor importMirrorPad(Node &node) {
  Tensor x = node.input(0);
  int64_t repeats = node.options(&file::Operator::options_as_MirrorPad).repeats_edge() ? 1 : 0;
  std::pair<Shape, Shape> margins = marginsIn(node, 1, x, 0, x.rank());
  Shape shape;
  for (auto [size, before, after] : llvm::zip(x.shape, margins.first, margins.second)) {
    require(alwaysAtMost(larger(before, after), size - 1 + repeats),
            "a size of {0} is too small to mirror {1} elements", size, larger(before, after));
    shape.push_back(before + size + after);
  }
  return node.generate(shape, [&](Scalars index) {
    SmallVector<Scalar> source;
    for (auto [i, size, before] : llvm::zip(index, x.shape, margins.first)) {
      Scalar at = maximum(i - before, before - repeats - i);
      source.push_back(minimum(at, size * 2 - 2 + repeats - at));
    }
    return node.load(x, source);
  });
}

Tensor regroup(Builder &b, const Tensor &x, const Shape &split, ArrayRef<int64_t> order,
               const Shape &joined) {
  return b.reshape(b.transpose(b.reshape(x, split), order), joined);
}

int64_t checkedBlock(int64_t size) {
  require(size >= 1, "the block size is {0}", size);
  return size;
}

Tensor importSpaceToDepth(Node &node) {
  int64_t k = checkedBlock(node.options(&file::Operator::options_as_SpaceToDepth).size());
  Tensor x = node.input(0, 4);
  Dim height = x.shape[1].floorDiv(k);
  Dim width = x.shape[2].floorDiv(k);
  return regroup(node, x, {x.shape[0], height, k, width, k, x.shape[3]}, {0, 1, 3, 2, 4, 5},
                 {x.shape[0], height, width, x.shape[3] * k * k});
}

Tensor importDepthToSpace(Node &node) {
  int64_t k = checkedBlock(node.options(&file::Operator::options_as_DepthToSpace).size());
  Tensor x = node.input(0, 4);
  Dim depth = x.shape[3].floorDiv(k * k);
  return regroup(node, x, {x.shape[0], x.shape[1], x.shape[2], k, k, depth}, {0, 1, 3, 2, 4, 5},
                 {x.shape[0], x.shape[1] * k, x.shape[2] * k, depth});
}

/// An image, or a sequence as an image of width 1, and the blocks that its positions fall in.
struct Blocks {
  explicit Blocks(Node &node) : x(node.input(0)) {
    Integers sizes = node.integers(1);
    int64_t axes = std::ssize(sizes);
    require((axes == 1 || axes == 2) && x.rank() == axes + 2,
            "{0} block sizes do not suit shape {1}", axes, x.shape);
    height = checkedBlock(sizes[0]);
    width = axes == 2 ? checkedBlock(sizes[1]) : 1;
    x = node.reshape(x, {x.shape[0], x.shape[1], axes == 2 ? x.shape[2] : 1, x.shape.back()});
    std::tie(before, after) = marginsIn(node, 2, x, 1, axes);
  }

  /// `image` with the rank of the operator's input.
  static Tensor shaped(Node &node, const Tensor &image) {
    const Shape &s = image.shape;
    return node.input(0).rank() == 4 ? image : node.reshape(image, {s[0], s[1], s[3]});
  }

  Tensor x;
  int64_t height, width;
  Shape before, after;
};

Tensor importSpaceToBatch(Node &node) {
  Blocks k(node);
  Tensor x = node.pad(k.x, k.before, k.after, storedZero(node));
  // Micro pads with whatever its arena held.
  if (ModelTensor y = node.output(); node.keepsRounding() && x.shape != k.x.shape &&
                                     y.isQuantized() && !y.isLowered && y.zeroPoint() != 0)
    node.noteInexact("pads with the zero point");
  Dim rows = x.shape[1].floorDiv(k.height);
  Dim columns = x.shape[2].floorDiv(k.width);
  return Blocks::shaped(node,
                        regroup(node, x, {x.shape[0], rows, k.height, columns, k.width, x.shape[3]},
                                {2, 4, 0, 1, 3, 5},
                                {x.shape[0] * k.height * k.width, rows, columns, x.shape[3]}));
}

Tensor importBatchToSpace(Node &node) {
  Blocks k(node);
  const Shape &from = k.x.shape;
  Dim batch = from[0].floorDiv(k.height * k.width);
  Tensor whole =
      regroup(node, k.x, {k.height, k.width, batch, from[1], from[2], from[3]}, {2, 3, 0, 4, 1, 5},
              {batch, from[1] * k.height, from[2] * k.width, from[3]});
  Shape sizes;
  for (auto [size, before, after] : llvm::zip(whole.shape, k.before, k.after))
    sizes.push_back(size - before - after);
  return Blocks::shaped(node, node.slice(whole, k.before, sizes, Integers(4, 1)));
}

Tensor importTile(Node &node) {
  Tensor x = node.input(0);
  Shape shape = sizesIn(node, 1);
  require(std::ssize(shape) == x.rank(), "it needs a count for each axis of {0}", x.shape);
  for (auto [count, size] : llvm::zip(shape, x.shape))
    count = count * size;
  return node.generate(shape, [&](Scalars index) {
    SmallVector<Scalar> source;
    for (auto [i, size] : llvm::zip(index, x.shape))
      source.push_back(i % size);
    return node.load(x, source);
  });
}

Tensor shapeAsTensor(Node &node, const Shape &shape) {
  return node.cast(node.integerTensor({std::ssize(shape)}, shape), node.output().type);
}

} // namespace

void addMovement(OperatorTable &table) {
  using enum file::Code;
  const std::pair<file::Code, Tensor (*)(Node &)> kOperators[] = {
      {BATCH_TO_SPACE_ND, importBatchToSpace},
      {BROADCAST_ARGS,
       [](Node &n) { return shapeAsTensor(n, broadcastShapes(sizesIn(n, 0), sizesIn(n, 1))); }},
      {BROADCAST_TO, [](Node &n) { return n.broadcast(n.input(0), sizesIn(n, 1)); }},
      {CONCATENATION, importConcat},
      {DENSIFY, [](Node &n) -> Tensor { return n.input(0); }},
      {DEPTH_TO_SPACE, importDepthToSpace},
      {EXPAND_DIMS, importExpandDims},
      {FILL, [](Node &n) { return n.broadcast(n.reshape(n.input(1), {}), sizesIn(n, 0)); }},
      {MIRROR_PAD, importMirrorPad},
      {PACK, importPack},
      {PAD, importPad},
      {PADV2, importPad},
      {RESHAPE, importReshape},
      {REVERSE_V2, importReverse},
      {SHAPE, [](Node &n) { return shapeAsTensor(n, n.input(0).shape); }},
      {SLICE, importSlice},
      {SPACE_TO_BATCH_ND, importSpaceToBatch},
      {SPACE_TO_DEPTH, importSpaceToDepth},
      {SPLIT, importSplit},
      {SPLIT_V, importSplitV},
      {SQUEEZE, importSqueeze},
      {STRIDED_SLICE, importStridedSlice},
      {TILE, importTile},
      {TRANSPOSE, [](Node &n) { return n.transpose(n.input(0), n.integers(1)); }},
      {UNPACK, importUnpack},
      {ZEROS_LIKE,
       [](Node &n) { return n.fill(n.input(0).shape, n.scalar(n.output().typeInFile(), 0)); }},
  };
  for (auto [code, import] : kOperators)
    table[code] = onStored(import);
}

} // namespace ferrule::importer::tflite
