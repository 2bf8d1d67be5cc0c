// Operators that copy elements to places that only their attributes and shapes decide.
#include "import/build/LateChecks.h"
#include "import/build/Limits.h"
#include "import/build/Rooms.h"
#include "import/build/SizeArithmetic.h"
#include "import/onnx/DataSizes.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

Tensor importTranspose(Node &node) {
  const Tensor &x = node.input(0);
  Integers reversed = llvm::to_vector<4>(llvm::reverse(axisRange(0, x.rank())));
  return node.transpose(x, node.integers("perm", reversed));
}

Tensor importConcat(Node &node) {
  return node.concat(node.allInputs(), normalizeAxis(node.integer("axis"), node.input(0).rank()));
}

/// A position that may count from the end, brought into `[low, high]`.
Dim clampedPosition(Dim position, const Dim &size, const Dim &low, const Dim &high) {
  if (std::optional<int64_t> value = position.constant())
    position = std::clamp(*value, -2 * kMaxElements, 2 * kMaxElements);
  if (position.bounds().min < 0)
    position = position + size * isAtMost(position, -1);
  return smaller(larger(position, low), high);
}

/// Where a slice starts along an axis of `size`, and how many elements it has.
Shape knownSpan(const Dim &first, const Dim &last, int64_t step, const Dim &size) {
  Dim top = step > 0 ? size : size - 1;
  Dim start = clampedPosition(first, size, 0, top);
  Dim end = clampedPosition(last, size, step > 0 ? 0 : -1, top);
  return {start, larger(step > 0 ? end - start : start - end, 0).ceilDiv(std::abs(step))};
}

/// The same for two positions, each of one element, that may be known only at run time.
Shape spanOf(Builder &b, const Tensor &first, const Tensor &last, int64_t step, const Dim &size) {
  std::optional<Shape> from = b.knownSizes(first);
  std::optional<Shape> to = b.knownSizes(last);
  try {
    if (from && to)
      return knownSpan(from->front(), to->front(), step, size);
  } catch (const Refusal &refusal) {
    // What no formula can express is left to run time.
    if (refusal.kind != Refusal::Kind::Outright)
      throw;
  }
  auto find = [&] {
    Dim top = step > 0 ? size : size - 1;
    auto position = [&](const Tensor &given, int64_t low) {
      Scalar at = b.load(given, {0}).to(DType::I64);
      return clamp(select(at < 0, at + size, at), low, top);
    };
    Scalar start = position(first, 0);
    Scalar end = position(last, step > 0 ? 0 : -1);
    Dim most = size;
    if (to && step > 0 && to->front().bounds().min >= 0 &&
        to->front().bounds().max < size.bounds().max)
      most = to->front();
    bool isFromZero = from && from->front().constant() == 0;
    Dim offset = isFromZero ? 0 : b.sizeFromData(start, size);
    Dim span = b.sizeFromData(step > 0 ? end - start : start - end, most);
    return Finding{{offset, span.ceilDiv(std::abs(step))}};
  };
  std::string key = llvm::formatv("slice {0} {1} {2} of {3}", identityOf(b, first),
                                  identityOf(b, last), step, size);
  return findOnce(b, key, find).sizes;
}

Tensor importSlice(Node &node) {
  const Tensor &x = node.input(0);
  // One tensor for each axis.
  auto positions = [&](StringRef name, int64_t i) {
    std::optional<Shape> known = node.opset() < 10 ? llvm::to_vector_of<Dim, 4>(node.integers(name))
                                                   : node.knownSizes(node.input(i));
    int64_t count = known ? std::ssize(*known) : fixedSize(node.input(i).size(), name);
    require(count <= x.rank(), "{0} has {1} values for rank {2}", name, count, x.rank());
    return llvm::map_to_vector<2>(axisRange(0, count), [&](int64_t k) {
      return known ? node.integerTensor({1}, (*known)[k])
                   : node.sliceAxis(node.reshape(node.input(i), {count}), 0, k, 1);
    });
  };
  SmallVector<Tensor, 2> firsts = positions("starts", 1);
  SmallVector<Tensor, 2> lasts = positions("ends", 2);
  int64_t count = std::ssize(firsts);
  Integers axes =
      normalizeAxes(node.movedIntegers("axes", 10, 3).value_or(axisRange(0, count)), x.rank());
  Integers given = node.hasInput(4) ? node.integersInput(4) : Integers(count, 1);
  require(llvm::all_equal({firsts.size(), lasts.size(), axes.size(), given.size()}),
          "starts, ends, axes and steps differ in length");

  Shape starts(x.rank());
  Shape sizes = x.shape;
  Integers steps(x.rank(), 1);
  for (auto [axis, first, last, wanted] : llvm::zip(axes, firsts, lasts, given)) {
    require(wanted != 0, "a step is 0");
    int64_t step = std::clamp(wanted, -kMaxElements, kMaxElements);
    Shape span = spanOf(node, first, last, step, x.shape[axis]);
    starts[axis] = span[0];
    sizes[axis] = span[1];
    steps[axis] = sizes[axis] == 1 ? 1 : step;
  }
  return node.slice(x, starts, sizes, steps);
}

Shape splitSizes(Node &node, const Dim &total) {
  int64_t count = node.numOutputs();
  if (node.opset() < 13 && node.has("split"))
    return llvm::to_vector_of<Dim, 4>(node.integers("split"));
  if (node.hasInput(1) && !node.input(1).isEmpty())
    return llvm::map_to_vector<4>(listSizes(node, node.input(1), 1), [&](const ListedSize &entry) {
      if (entry.known)
        return *entry.known;
      Scalar value = entry.value(node);
      checkOnData(node, (value >= 0) & (value <= total),
                  llvm::formatv("a part must have from 0 to {0} elements", total));
      return node.sizeFromData(value, total);
    });
  require(node.integer("num_outputs", count) == count, "num_outputs does not match its {0} outputs",
          count);
  Shape sizes(count, total.ceilDiv(count));
  if (node.opset() >= 18)
    sizes.back() = total - sizes.front() * (count - 1);
  return sizes;
}

Tensor importSplit(Node &node) {
  const Tensor &x = node.input(0);
  int64_t axis = normalizeAxis(node.integer("axis", 0), x.rank());
  require(node.numOutputs() > 0, "it has no outputs");
  Shape sizes = splitSizes(node, x.shape[axis]);
  Dim total;
  for (const Dim &size : sizes)
    total = total + size;
  require(std::ssize(sizes) == node.numOutputs() && mustHaveValue(total, x.shape[axis]) &&
              llvm::all_of(sizes, [](const Dim &size) { return mustBeAtMost(0, size); }),
          "cannot split {0} elements into {1} parts of sizes {2}", x.shape[axis], node.numOutputs(),
          sizes);
  Tensor first = node.sliceAxis(x, axis, 0, sizes[0]);
  Dim start = sizes[0];
  for (int64_t i = 1; i < node.numOutputs(); ++i) {
    node.setOutput(i, node.sliceAxis(x, axis, start, sizes[i]));
    start = start + sizes[i];
  }
  return first;
}

/// The position in an axis of `size` that position `i` of its padded form copies. Padding that
/// `isShort`, which is less than `size`, needs no division.
template <typename Size>
Scalar paddedSource(StringRef mode, const Scalar &i, const Size &size, bool isShort = false) {
  if (mode == "edge")
    return clamp(i, 0, size - 1);
  if (isShort && mode == "wrap")
    return select(i < 0, i + size, select(i < size, i, i - size));
  if (isShort) {
    Scalar distance = abs(i);
    return minimum(distance, (size * 2 - 2) - distance);
  }
  if (mode == "wrap")
    return (i % size + size) % size;
  Scalar period = maximum(i.builder().scalar(i.type(), size * 2 - 2), 1);
  Scalar phase = abs(i) % period;
  return minimum(phase, period - phase);
}

Tensor padByCopying(Builder &b, const Tensor &x, Shape before, Shape after, StringRef mode) {
  Shape cropBefore, cropAfter;
  for (auto [first, last] : llvm::zip(before, after)) {
    cropBefore.push_back(smaller(first, 0));
    cropAfter.push_back(smaller(last, 0));
    first = larger(first, 0);
    last = larger(last, 0);
  }
  Tensor kept = b.pad(x, cropBefore, cropAfter, 0);
  Shape shape;
  for (auto [size, first, last] : llvm::zip(kept.shape, before, after))
    shape.push_back(size + first + last);
  if (product(shape).constant() == 0)
    return b.nothing(x.type, shape);
  require(!kept.isEmpty(), "cannot pad an empty tensor in mode '{0}'", mode);
  return b.generate(shape, [&](Scalars i) {
    SmallVector<Scalar> source(i);
    for (int64_t axis = 0; axis < x.rank(); ++axis)
      if (const Dim &size = kept.shape[axis]; shape[axis] != size)
        source[axis] = paddedSource(size == 1 ? "edge" : mode, i[axis] - before[axis], size,
                                    alwaysAtMost(before[axis] + 1, size) &&
                                        alwaysAtMost(after[axis] + 1, size));
    return b.load(kept, source);
  });
}

/// For amounts that come from the data, and so may pad or crop.
Tensor padByValues(Builder &b, const Tensor &x, ArrayRef<ListedSize> before,
                   ArrayRef<ListedSize> after, StringRef mode, const Scalar &border) {
  Shape shape;
  for (auto [size, first, last] : llvm::zip(x.shape, before, after)) {
    if (first.known && last.known) {
      shape.push_back(size + *first.known + *last.known);
      continue;
    }
    Scalar start = first.value(b);
    shape.push_back(sizeOfValue(b, start + last.value(b) + size, {first.list, last.list}));
  }
  return b.generate(shape, [&](Scalars i) {
    SmallVector<Scalar> source(i);
    Scalar isInside = b.scalar(DType::Bool, true);
    for (auto [index, size, first, last] : llvm::zip(source, x.shape, before, after)) {
      if (first.known == Dim(0) && last.known == Dim(0))
        continue;
      Scalar start = first.value(b);
      Scalar at = index.to(DType::I64) - start;
      if (mode == "constant") {
        isInside = isInside & (at >= 0);
        isInside = isInside & (at < size);
      } else {
        Scalar cropped = maximum(-start, 0);
        Scalar kept = minimum(last.value(b), 0) + size - cropped;
        at = paddedSource(mode, at - cropped, kept) + cropped;
      }
      index = maximum(minimum(at, size - 1), 0).to(DType::Index);
    }
    return select(isInside, b.load(x, source), border);
  });
}

Tensor importPad(Node &node) {
  const Tensor &x = node.input(0);
  StringRef mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  bool hasAttributes = node.opset() < 11;
  SmallVector<ListedSize, 0> pads =
      hasAttributes ? llvm::map_to_vector<0>(node.integers("pads"),
                                             [](int64_t amount) { return ListedSize{amount}; })
                    : listSizes(node, node.input(1), 1);
  Integers axes =
      node.hasInput(3) ? normalizeAxes(node.integersInput(3), x.rank()) : axisRange(0, x.rank());
  require(pads.size() == 2 * axes.size(), "pads has {0} values, but the input needs {1}",
          pads.size(), 2 * axes.size());
  SmallVector<ListedSize, 0> before(x.rank(), {0});
  SmallVector<ListedSize, 0> after = before;
  for (auto [i, axis] : llvm::enumerate(axes)) {
    before[axis] = pads[i];
    after[axis] = pads[i + axes.size()];
  }
  Scalar value = hasAttributes ? Scalar(node.real("value", 0)) : Scalar(0);
  if (node.hasInput(2) && !node.input(2).isEmpty())
    value = node.load(node.scalarInput(2), {});
  auto hasKnownSign = [](const ListedSize &amount) {
    return amount.known && (!amount.known->lastDataSize() || alwaysAtMost(0, *amount.known));
  };
  if (!llvm::all_of(pads, hasKnownSign))
    return padByValues(node, x, before, after, mode, value);
  auto known = [](ArrayRef<ListedSize> amounts) {
    return llvm::map_to_vector<4>(amounts, [](const ListedSize &amount) { return *amount.known; });
  };
  return mode == "constant" ? node.pad(x, known(before), known(after), value)
                            : padByCopying(node, x, known(before), known(after), mode);
}

Tensor importCenterCropPad(Node &node) {
  const Tensor &x = node.input(0);
  Integers axes = normalizeAxes(node.integers("axes", axisRange(0, x.rank())), x.rank());
  Shape sizes = node.sizesInput(1);
  require(sizes.size() == axes.size(), "shape has {0} values for {1} axes", sizes.size(),
          axes.size());
  Shape before(x.rank());
  Shape after(x.rank());
  for (auto [axis, size] : llvm::zip(axes, sizes)) {
    Dim growth = size - x.shape[axis];
    before[axis] = larger(growth, 0).floorDiv(2) - larger(0 - growth, 0).floorDiv(2);
    after[axis] = growth - before[axis];
  }
  return node.pad(x, before, after, 0);
}

Tensor importTile(Node &node) {
  const Tensor &x = node.input(0);
  Shape repeats = sizesFromValues(node, node.input(1), 1);
  require(std::ssize(repeats) == x.rank(), "repeats has {0} values for rank {1}", repeats.size(),
          x.rank());
  Shape shape;
  for (auto [size, count] : llvm::zip(x.shape, repeats))
    shape.push_back(size * count);
  if (product(shape).constant() == 0)
    return node.nothing(x.type, shape);
  // A broadcast along a new axis before each that repeats.
  Shape copies;
  Integers loops;
  for (auto [size, count] : llvm::zip(x.shape, repeats)) {
    if (count != 1)
      copies.push_back(count);
    loops.push_back(std::ssize(copies));
    copies.push_back(size);
  }
  if (allFixed(copies) && std::ssize(copies) <= kMaxRank)
    return node.reshape(node.compute(copies, {{x, loops}}, [](Scalars e) { return e[0]; }), shape);
  return node.generate(shape, [&](Scalars i) {
    SmallVector<Scalar> source(i);
    for (int64_t axis = 0; axis < x.rank(); ++axis)
      if (repeats[axis] != 1)
        source[axis] = x.shape[axis] == 1 ? Scalar(0) : i[axis] % x.shape[axis];
    return node.load(x, source);
  });
}

Dim dividedIntoBlocks(const Dim &size, const Dim &block) {
  std::optional<Dim> count = mustDivide(size, block);
  require(count.has_value(), "size {0} is not a multiple of {1}", size, block);
  return *count;
}

int64_t blockSize(Node &node) {
  int64_t size = node.integer("blocksize");
  require(size >= 1, "blocksize {0} is not positive", size);
  return size;
}

Tensor importDepthToSpace(Node &node) {
  const Tensor &x = node.inputOfRank(0, 4, 4);
  Dim block = blockSize(node);
  const Shape &s = x.shape;
  Dim channels = dividedIntoBlocks(s[1], block * block);
  Tensor moved = node.choice("mode", {"DCR", "CRD"}) == "DCR"
                     ? node.transpose(node.reshape(x, {s[0], block, block, channels, s[2], s[3]}),
                                      {0, 3, 4, 1, 5, 2})
                     : node.transpose(node.reshape(x, {s[0], channels, block, block, s[2], s[3]}),
                                      {0, 1, 4, 2, 5, 3});
  return node.reshape(moved, {s[0], channels, s[2] * block, s[3] * block});
}

Tensor importSpaceToDepth(Node &node) {
  const Tensor &x = node.inputOfRank(0, 4, 4);
  Dim block = blockSize(node);
  const Shape &s = x.shape;
  Dim height = dividedIntoBlocks(s[2], block);
  Dim width = dividedIntoBlocks(s[3], block);
  Tensor blocks = node.reshape(x, {s[0], s[1], height, block, width, block});
  Tensor moved = node.choice("mode", {"DCR", "CRD"}) == "DCR"
                     ? node.transpose(blocks, {0, 3, 5, 1, 2, 4})
                     : node.transpose(blocks, {0, 1, 3, 5, 2, 4});
  return node.reshape(moved, {s[0], s[1] * block * block, height, width});
}

Tensor importTrilu(Node &node) {
  const Tensor &x = node.inputOfRank(0, 2);
  bool isUpper = node.flag("upper", true);
  Tensor diagonal = node.hasInput(1) ? node.scalarInput(1) : node.integerTensor({}, {0});
  return node.map({x, diagonal}, [&](Scalars e) {
    Scalar offset = (node.index(x.rank() - 1) - node.index(x.rank() - 2)).to(DType::I64);
    return select(isUpper ? offset >= e[1] : offset <= e[1], e[0], 0);
  });
}

} // namespace

void addMovementOperators(OperatorTable &table) {
  table["CenterCropPad"] = importCenterCropPad;
  table["Concat"] = importConcat;
  table["DepthToSpace"] = importDepthToSpace;
  table["Pad"] = importPad;
  table["Slice"] = importSlice;
  table["SpaceToDepth"] = importSpaceToDepth;
  table["Split"] = importSplit;
  table["Tile"] = importTile;
  table["Transpose"] = importTranspose;
  table["Trilu"] = importTrilu;
}

} // namespace ferrule::importer
