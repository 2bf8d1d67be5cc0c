// Operators whose data says which elements to read or write.
//
// An index that is out of range is refused if it is a constant. At run time it is clamped, so that
// no input can make the model read or write outside a tensor.
#include "import/Limits.h"
#include "import/operators/Layers.h"
#include "import/operators/Operators.h"
#include "import/operators/RowUpdates.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

const Tensor &indexInput(Node &node, int64_t i) {
  const Tensor &indices = node.input(i);
  require(isInteger(indices.type), "input {0} must hold integers, not {1}", i, indices.type);
  return indices;
}

/// Checks indices that run through the dimensions `sizes` in turn, and gives their values if known.
std::optional<Shape> checkIndices(Builder &b, const Tensor &indices, ArrayRef<Dim> sizes) {
  std::optional<Shape> values = b.knownSizes(indices);
  if (indices.isEmpty() || sizes.empty())
    return values;
  for (const Dim &size : sizes)
    require(size != 0, "cannot index an empty dimension");
  for (size_t i = 0; values && i < values->size(); ++i) {
    const Dim &index = (*values)[i];
    const Dim &size = sizes[i % sizes.size()];
    require(alwaysAtMost(index, size - 1) && alwaysAtMost(0 - size, index),
            "index {0} is outside a dimension of size {1}", index, size);
  }
  return values;
}

/// An index that may count from the end, as a subscript in bounds.
Scalar subscript(X index, const Dim &size) {
  // In 64 bits, since a subscript may have only 32.
  Scalar wide = clamp(index.to(DType::I64), 0 - size, size - 1);
  wide = select(wide < 0, wide + size, wide);
  return (size.bounds().min > 0 ? wide : maximum(wide, 0)).to(DType::Index);
}

Tensor importGather(Node &node) {
  const Tensor &x = node.input(0);
  const Tensor &indices = indexInput(node, 1);
  int64_t axis = normalizeAxis(node.integer("axis", 0), x.rank());
  const Dim &size = x.shape[axis];
  Shape shape(ArrayRef(x.shape).take_front(axis));
  shape.append(indices.shape);
  llvm::append_range(shape, llvm::drop_begin(x.shape, axis + 1));

  std::optional<Shape> known = checkIndices(node, indices, size);
  if (known && known->size() == 1 && known->front().constant()) {
    int64_t index = *known->front().constant();
    return node.reshape(node.sliceAxis(x, axis, index < 0 ? size + index : index, 1), shape);
  }
  int64_t end = axis + indices.rank();
  return node.compute(shape, {{indices, axisRange(axis, end)}}, [&](Scalars e) {
    SmallVector<Scalar> source = node.indices(0, axis);
    source.push_back(subscript(e[0], size));
    source.append(node.indices(end, std::ssize(shape)));
    return node.load(x, source);
  });
}

/// The axis of GatherElements or ScatterElements, whose indices stay within `x` along the others.
int64_t elementsAxis(Node &node, const Tensor &x, const Tensor &indices) {
  int64_t axis = normalizeAxis(node.integer("axis", 0), x.rank());
  bool fits = indices.rank() == x.rank();
  for (int64_t i = 0; fits && i < x.rank(); ++i)
    fits = i == axis || alwaysAtMost(indices.shape[i], x.shape[i]);
  require(fits, "indices of shape {0} do not fit data of shape {1}", indices.shape, x.shape);
  checkIndices(node, indices, x.shape[axis]);
  return axis;
}

Tensor gatherElements(Builder &b, const Tensor &x, const Tensor &indices, int64_t axis) {
  return b.map(indices, [&](X index) {
    SmallVector<Scalar> source = b.indices(0, x.rank());
    source[axis] = subscript(index, x.shape[axis]);
    return b.load(x, source);
  });
}

Tensor importGatherElements(Node &node) {
  const Tensor &x = node.input(0);
  const Tensor &indices = indexInput(node, 1);
  return gatherElements(node, x, indices, elementsAxis(node, x, indices));
}

/// The subscripts in the row of `indices` at `position`, for the dimensions `sizes`.
SmallVector<Scalar> tupleAt(Builder &b, const Tensor &indices, SmallVector<Scalar> position,
                            ArrayRef<Dim> sizes) {
  SmallVector<Scalar> tuple;
  position.push_back(0);
  for (auto [i, size] : llvm::enumerate(sizes)) {
    position.back() = i;
    tuple.push_back(subscript(b.load(indices, position), size));
  }
  return tuple;
}

Tensor importGatherNd(Node &node) {
  const Tensor &x = node.input(0);
  indexInput(node, 1);
  const Tensor &indices = node.inputOfRank(1, 1);
  int64_t batch = node.integer("batch_dims", 0);
  int64_t depth = fixedSize(indices.shape.back(), "the length of an index");
  ArrayRef<Dim> sizes = x.shape;
  require(batch >= 0 && batch < indices.rank() && batch + depth <= x.rank() &&
              sizes.take_front(batch) == ArrayRef(indices.shape).take_front(batch),
          "indices of shape {0} do not fit data of shape {1} with {2} batch dimensions",
          indices.shape, x.shape, batch);
  checkIndices(node, indices, sizes.slice(batch, depth));
  int64_t outer = indices.rank() - 1;
  Shape shape(ArrayRef(indices.shape).drop_back());
  llvm::append_range(shape, sizes.drop_front(batch + depth));
  return node.generate(shape, [&](Scalars i) {
    SmallVector<Scalar> source(i.take_front(batch));
    source.append(tupleAt(node, indices, SmallVector<Scalar>(i.take_front(outer)),
                          sizes.slice(batch, depth)));
    llvm::append_range(source, i.drop_front(outer));
    return node.load(x, source);
  });
}

/// Every element of `x` looks through `count` candidate updates, so a scatter costs their product.
/// `candidate` is given the element's index and the candidate's number, and gives whether it lands
/// there and its value.
Tensor scatter(Node &node, const Tensor &x, const Shape &count,
               function_ref<std::pair<Scalar, Scalar>(Scalars, Scalars)> candidate) {
  StringRef reduction = node.choice("reduction", {"none", "add", "mul", "max", "min"});
  auto combine = [&](X so, X update) {
    if (reduction == "add" || reduction == "mul")
      return reduction == "add" ? so + update : so * update;
    if (reduction == "max" || reduction == "min")
      return reduction == "max" ? maximum(so, update) : minimum(so, update);
    return update;
  };
  Shape loops = x.shape;
  loops.append(count);
  int64_t total = std::ssize(loops);
  return node.accumulate(loops, axisRange(x.rank(), total), {{x, axisRange(0, x.rank())}},
                         node.scalar(x.type, 0), [&](X so, Scalars e) {
                           SmallVector<Scalar> number = node.indices(x.rank(), total);
                           Scalar isFirst = node.scalar(DType::Bool, 1);
                           for (X i : number)
                             isFirst = isFirst & equal(i, 0);
                           Scalar current = select(isFirst, e[0], so);
                           auto [lands, update] = candidate(node.indices(0, x.rank()), number);
                           return select(lands, combine(current, update), current);
                         });
}

Tensor importScatterElements(Node &node) {
  const Tensor &x = node.input(0);
  const Tensor &indices = indexInput(node, 1);
  const Tensor &updates = node.input(2);
  int64_t axis = elementsAxis(node, x, indices);
  require(updates.shape == indices.shape, "updates have shape {0}, but indices have {1}",
          updates.shape, indices.shape);
  node.ignore({"reduction"});
  if (updates.isEmpty())
    return x;
  return scatter(node, x, {indices.shape[axis]}, [&](Scalars target, Scalars number) {
    SmallVector<Scalar> source(target);
    Scalar lands = node.scalar(DType::Bool, 1);
    for (int64_t i = 0; i < x.rank(); ++i) {
      source[i] = i == axis ? number[0] : minimum(target[i], indices.shape[i] - 1);
      if (i != axis)
        lands = lands & equal(source[i], target[i]);
    }
    lands = lands & equal(subscript(node.load(indices, source), x.shape[axis]), target[axis]);
    return std::pair(lands, node.load(updates, source));
  });
}

/// With the indices known, a table says which row of the updates replaces each slice, if any.
Tensor scatterByTable(Builder &b, const Tensor &x, const Tensor &updates, const Shape &indices,
                      const Shape &indexed) {
  int64_t depth = std::ssize(indexed);
  int64_t rows = std::ssize(indices) / depth;
  Tensor table = b.constant(DType::I32, indexed, [&](MutableArrayRef<char> bytes) {
    std::ranges::fill(bytes, -1);
    for (int64_t row = 0; row < rows; ++row) {
      int64_t offset = 0;
      for (auto [index, size] : llvm::zip(ArrayRef(indices).slice(row * depth, depth), indexed))
        offset = offset * *size.constant() + llvm::mod(*index.constant(), *size.constant());
      reinterpret_cast<int32_t *>(bytes.data())[offset] = static_cast<int32_t>(row);
    }
  });
  Shape flat{rows};
  llvm::append_range(flat, llvm::drop_begin(x.shape, depth));
  Tensor list = b.reshape(updates, flat);
  return b.compute(x.shape, {x, {table, axisRange(0, depth)}}, [&](Scalars e) {
    SmallVector<Scalar> source{maximum(e[1], 0).to(DType::Index)};
    source.append(b.indices(depth, x.rank()));
    return select(e[1] < 0, e[0], b.load(list, source));
  });
}

Tensor importScatterNd(Node &node) {
  const Tensor &x = node.input(0);
  indexInput(node, 1);
  const Tensor &indices = node.inputOfRank(1, 1);
  const Tensor &updates = node.input(2);
  int64_t depth = fixedSize(indices.shape.back(), "the length of an index");
  require(depth <= x.rank(), "indices of shape {0} do not fit data of shape {1}", indices.shape,
          x.shape);
  Shape indexed(ArrayRef(x.shape).take_front(depth));
  Shape count(ArrayRef(indices.shape).drop_back());
  Shape expected = count;
  llvm::append_range(expected, llvm::drop_begin(x.shape, depth));
  require(updates.shape == expected, "updates have shape {0}, but need {1}", updates.shape,
          expected);
  std::optional<Shape> known = checkIndices(node, indices, indexed);
  bool replaces = !node.has("reduction") || node.text("reduction") == "none";
  if (updates.isEmpty())
    return x;
  if (replaces && !node.knownReals(x))
    if (std::optional<Tensor> updated = insertSlices(node, x, indices, updates))
      return *updated;
  if (replaces && depth > 0 && known && allFixed(*known) && allFixed(indexed) &&
      *product(indexed).constant() <= kMaxTableElements)
    return scatterByTable(node, x, updates, *known, indexed);

  return scatter(node, x, count, [&](Scalars target, Scalars number) {
    SmallVector<Scalar> source(number);
    Scalar lands = node.scalar(DType::Bool, 1);
    for (auto [index, i] : llvm::zip(tupleAt(node, indices, source, indexed), target))
      lands = lands & equal(index, i);
    llvm::append_range(source, target.drop_front(depth));
    return std::pair(lands, node.load(updates, source));
  });
}

Tensor importOneHot(Node &node) {
  const Tensor &indices = node.input(0);
  Tensor depthInput = node.cast(node.scalarInput(1), DType::I64);
  std::optional<Shape> known = node.knownSizes(depthInput);
  require(known.has_value(), "the depth must be known at compile time");
  const Dim &depth = known->front();
  require(node.input(2).size() == 2, "values must be two numbers, not of shape {0}",
          node.input(2).shape);
  Tensor values = node.reshape(node.input(2), {2});
  int64_t axis = normalizeAxis(node.integer("axis", -1), indices.rank() + 1);
  Shape shape = indices.shape;
  shape.insert(shape.begin() + axis, depth);
  return node.compute(shape, {alongKeptAxes(indices, axis)}, [&](Scalars e) {
    Scalar index = e[0].to(DType::I64);
    Scalar isHot = equal(select(index < 0, index + depth, index), node.index(axis).to(DType::I64));
    return node.load(values, {isHot.to(DType::Index)});
  });
}

/// Finds each element's place in the sorted order by counting those before it, which is quadratic
/// in the length of the axis.
Tensor importTopK(Node &node) {
  const Tensor &x = node.input(0);
  int64_t axis = normalizeAxis(node.integer("axis", -1), x.rank());
  if (node.opset() >= 10)
    node.scalarInput(1);
  Dim k = node.opset() < 10 ? Dim(node.integer("k")) : node.sizesInput(1).front();
  require(alwaysAtMost(k, x.shape[axis]), "k is {0}, but axis {1} has {2} elements", k, axis,
          x.shape[axis]);
  bool takesLargest = node.flag("largest", true);
  node.ignore({"sorted"});

  int64_t other = x.rank();
  Integers here = axisRange(0, x.rank());
  Integers there = here;
  there[axis] = other;
  Shape loops = x.shape;
  loops.push_back(x.shape[axis]);
  Tensor places = node.accumulate(
      loops, other, {{x, there}, {x, here}}, node.scalar(DType::I64, 0), [&](X count, Scalars e) {
        // NaN is larger than any number, and ties go to the lower index.
        auto exceeds = [](X a, X b) { return (a > b) | (differ(a, a) & equal(b, b)); };
        Scalar wins = exceeds(e[takesLargest ? 0 : 1], e[takesLargest ? 1 : 0]);
        Scalar loses = exceeds(e[takesLargest ? 1 : 0], e[takesLargest ? 0 : 1]);
        return count + (wins | (~loses & (node.index(other) < node.index(axis)))).to(DType::I64);
      });
  loops[axis] = k;
  Tensor indices = node.accumulate(loops, other, {{places, there}}, node.scalar(DType::I64, 0),
                                   [&](X found, Scalars e) {
                                     return select(equal(e[0], node.index(axis).to(DType::I64)),
                                                   node.index(other).to(DType::I64), found);
                                   });
  node.setOutput(1, indices);
  return gatherElements(node, x, indices, axis);
}

Tensor importReverseSequence(Node &node) {
  const Tensor &x = node.inputOfRank(0, 2);
  int64_t batch = node.integer("batch_axis", 1);
  int64_t time = node.integer("time_axis", 0);
  require((batch == 0 && time == 1) || (batch == 1 && time == 0),
          "batch_axis and time_axis must be 0 and 1, in either order");
  return node.compute(x.shape, {{indexInput(node, 1), {batch}}}, [&](Scalars e) {
    SmallVector<Scalar> source = node.indices(0, x.rank());
    Scalar length = clamp(e[0].to(DType::I64), 0, x.shape[time]).to(DType::Index);
    source[time] = select(source[time] < length, length - 1 - source[time], source[time]);
    return node.load(x, source);
  });
}

Tensor importTensorScatter(Node &node) {
  const Tensor &cache = node.inputOfRank(0, 2);
  const Tensor &update = node.inputOfRank(1, cache.rank(), cache.rank());
  int64_t axis = normalizeAxis(node.integer("axis", -2), cache.rank());
  const Dim &room = cache.shape[axis];
  const Dim &length = update.shape[axis];
  require(axis > 0 && alwaysAtMost(length, room) &&
              withUnitAxes(update.shape, axis) == withUnitAxes(cache.shape, axis),
          "an update of shape {0} does not fit a cache of shape {1} along axis {2}", update.shape,
          cache.shape, axis);
  bool wraps = node.choice("mode", {"linear", "circular"}) == "circular";
  Tensor starts = node.hasInput(2) ? indexInput(node, 2) : node.integerTensor({1}, {0});
  if (std::optional<Tensor> updated = insertRows(node, cache, update, starts, axis, wraps))
    return *updated;
  return node.compute(cache.shape, {cache, {starts, {0}}}, [&](Scalars e) {
    SmallVector<Scalar> source = node.indices(0, cache.rank());
    Scalar offset = source[axis].to(DType::I64) - e[1].to(DType::I64);
    if (wraps)
      offset = (offset % room + room) % room;
    Scalar inside = clamp(offset, 0, length - 1);
    source[axis] = inside.to(DType::Index);
    return select(equal(inside, offset) & (offset >= 0), node.load(update, source), e[0]);
  });
}

} // namespace

void addIndexingOperators(OperatorTable &table) {
  table["Gather"] = importGather;
  table["GatherElements"] = importGatherElements;
  table["GatherND"] = importGatherNd;
  table["OneHot"] = importOneHot;
  table["ReverseSequence"] = importReverseSequence;
  table["Scatter"] = table["ScatterElements"] = importScatterElements;
  table["ScatterND"] = importScatterNd;
  table["TensorScatter"] = importTensorScatter;
  table["TopK"] = importTopK;
}

} // namespace ferrule::importer
