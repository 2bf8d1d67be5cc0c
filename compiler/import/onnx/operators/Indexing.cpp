// Operators whose data says which elements to read or write.
//
// An index that is out of range is refused if it is a constant. At run time it is clamped, so that
// no input can make the model read or write outside a tensor.
#include "import/build/Limits.h"
#include "import/build/Sequential.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"
#include "import/onnx/operators/RowUpdates.h"
#include "import/onnx/operators/Window.h"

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
    require(mustBeAtMost(index, size - 1) && mustBeAtMost(0 - size, index),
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
    fits = i == axis || mustBeAtMost(indices.shape[i], x.shape[i]);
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
              mustEqual(sizes.take_front(batch), ArrayRef(indices.shape).take_front(batch)),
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

/// Is given an update's subscripts and the indices, and says where the update lands.
using ScatterTarget = function_ref<SmallVector<Scalar>(Scalars, const Array &)>;

Scalar reduceUpdate(StringRef reduction, X old, X update) {
  bool isBool = old.type() == DType::Bool;
  if (reduction == "max" || (isBool && reduction == "add"))
    return maximum(old, update);
  if (reduction == "min" || isBool)
    return minimum(old, update);
  return reduction == "add" ? old + update : old * update;
}

/// For each element of `x`, one more than the number of updates that land on it.
Tensor countTerms(Builder &b, const Tensor &x, const Tensor &indices, const Tensor &updates,
                  ScatterTarget target) {
  Steps steps(b);
  Array places = steps.input(indices);
  Array counts = steps.output(b.fill(x.shape, b.scalar(DType::I64, 1)));
  steps.run("scatter", [&] {
    steps.forEach(updates.shape, [&](Scalars from) {
      SmallVector<Scalar> to = target(from, places);
      counts.store(to, counts.load(to) + 1);
    });
  });
  return steps.result(counts);
}

/// Each term is divided first, so that no sum overflows. Integers keep the remainders apart.
Tensor scatterMean(Builder &b, const Tensor &x, const Tensor &indices, const Tensor &updates,
                   ScatterTarget target) {
  DType type = arithmeticType(x.type);
  require(type != DType::Bool, "cannot take the mean of bools");
  Tensor counts = countTerms(b, x, indices, updates, target);
  DType wide = isFloat(type) ? DType::F64 : isUnsigned(type) ? DType::U64 : DType::I64;
  auto share = [&](X term, X count) { return term.to(wide) / count.to(wide); };
  auto rest = [&](X term, X count) {
    return isFloat(type) ? b.scalar(DType::I64, 0)
                         : (term.to(wide) % count.to(wide)).to(DType::I64);
  };
  Steps steps(b);
  Array places = steps.input(indices);
  Array terms = steps.input(updates);
  Array divisors = steps.input(counts);
  Array shares = steps.output(b.map({x, counts}, [&](Scalars e) { return share(e[0], e[1]); }));
  Array rests = steps.output(b.map({x, counts}, [&](Scalars e) { return rest(e[0], e[1]); }));
  steps.run("scatter", [&] {
    steps.forEach(updates.shape, [&](Scalars from) {
      SmallVector<Scalar> to = target(from, places);
      Scalar term = terms.load(from);
      Scalar count = divisors.load(to);
      shares.store(to, shares.load(to) + share(term, count));
      rests.store(to, rests.load(to) + rest(term, count));
    });
  });
  return b.map({steps.result(shares), steps.result(rests), counts}, [&](Scalars e) {
    X whole = e[0], remainder = e[1], count = e[2];
    if (isFloat(type))
      return whole.to(x.type);
    Scalar carried = remainder / count - (remainder % count < 0).to(DType::I64);
    return (whole + carried.to(wide)).to(x.type);
  });
}

/// Copies `x`, and takes in each element of `updates` in turn. At most `collisions` updates land in
/// one place.
Tensor scatter(Node &node, const Tensor &x, const Tensor &indices, const Tensor &updates,
               const Dim &collisions, ScatterTarget target) {
  StringRef reduction = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  require(updates.type == x.type, "the data is {0}, but the updates are {1}", x.type, updates.type);
  if (updates.isEmpty() || x.isEmpty())
    return x;
  for (const Dim &size : x.shape)
    require(llvm::is_contained(updates.shape, size) || mustBeAtMost(1, size),
            "cannot index shape {0}, which may be empty", x.shape);
  if (reduction == "mean")
    return scatterMean(node, x, indices, updates, target);

  DType kept =
      reduction == "add" || reduction == "mul" ? accumulatorFor(x.type, collisions) : x.type;
  DType wide = arithmeticType(kept);
  Steps steps(node);
  Array places = steps.input(indices);
  Array values = steps.input(updates);
  Array data = steps.output(node.cast(x, kept));
  steps.run("scatter", [&] {
    steps.forEach(updates.shape, [&](Scalars from) {
      SmallVector<Scalar> to = target(from, places);
      Scalar value = values.load(from);
      if (reduction != "none")
        value = reduceUpdate(reduction, data.load(to).to(wide), value.to(wide)).to(kept);
      data.store(to, value);
    });
  });
  return node.cast(steps.result(data), x.type);
}

Tensor importScatterElements(Node &node) {
  const Tensor &x = node.input(0);
  const Tensor &indices = indexInput(node, 1);
  const Tensor &updates = node.input(2);
  int64_t axis = elementsAxis(node, x, indices);
  require(mustEqual(updates.shape, indices.shape), "updates have shape {0}, but indices have {1}",
          updates.shape, indices.shape);
  return scatter(node, x, indices, updates, updates.shape[axis],
                 [&](Scalars from, const Array &list) {
                   SmallVector<Scalar> to(from);
                   to[axis] = subscript(list.load(from), x.shape[axis]);
                   return to;
                 });
}

Tensor importMaxUnpool(Node &node) {
  const Tensor &x = node.floatInput(0);
  const Tensor &indices = indexInput(node, 1);
  require(mustEqual(indices.shape, x.shape), "the input has shape {0}, but indices have {1}",
          x.shape, indices.shape);
  Window window = Window::readAttributes(node, x, node.integers("kernel_shape"));
  for (int64_t axis = 0; axis < window.rank(); ++axis)
    window.output.push_back((window.input[axis] - 1) * window.strides[axis] + window.reach(axis) -
                            window.before[axis] - window.after[axis]);
  Shape shape = node.hasInput(2) ? node.sizesInput(2) : window.outputShape(x.shape[0], x.shape[1]);
  require(std::ssize(shape) == x.rank(), "output_shape has {0} values for rank {1}", shape.size(),
          x.rank());
  tensorType(x.type, shape, node.context());
  Dim size = product(shape);
  checkIndices(node, indices, size);
  Tensor flat = scatter(node, node.fill({size}, node.scalar(x.type, 0)), indices, x,
                        product(x.shape), [&](Scalars from, const Array &list) {
                          return SmallVector<Scalar>{subscript(list.load(from), size)};
                        });
  return node.reshape(flat, shape);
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
  require(mustEqual(updates.shape, expected), "updates have shape {0}, but need {1}", updates.shape,
          expected);
  std::optional<Shape> known = checkIndices(node, indices, indexed);
  bool replaces = !node.has("reduction") || node.text("reduction") == "none";
  if (replaces && !updates.isEmpty() && !node.knownReals(x))
    if (std::optional<Tensor> updated = insertSlices(node, x, indices, updates))
      return *updated;
  // A table keeps the scatter an elementwise operation, which passes can fold or fuse.
  if (replaces && !updates.isEmpty() && depth > 0 && known && allFixed(*known) &&
      allFixed(indexed) && *product(indexed).constant() <= kMaxTableElements)
    return scatterByTable(node, x, updates, *known, indexed);

  return scatter(node, x, indices, updates, product(count), [&](Scalars from, const Array &list) {
    SmallVector<Scalar> entry(from.take_front(count.size()));
    entry.push_back(0);
    SmallVector<Scalar> to;
    for (auto [i, size] : llvm::enumerate(indexed)) {
      entry.back() = i;
      to.push_back(subscript(list.load(entry), size));
    }
    llvm::append_range(to, from.drop_front(count.size()));
    return to;
  });
}

/// Each row of input 0 times the matrices that its indices choose.
Tensor importGroupedMatMul(Node &node) {
  node.floatInput(0);
  const Tensor &x = node.inputOfRank(0, 2, 2);
  const Tensor &weights = node.inputOfRank(1, 3, 3);
  indexInput(node, 2);
  const Tensor &groups = node.inputOfRank(2, 2, 2);
  bool isTransposed = node.flag("transB");
  const Dim &columns = weights.shape[isTransposed ? 1 : 2];
  require(x.shape[1] == weights.shape[isTransposed ? 2 : 1] && x.shape[0] == groups.shape[0],
          "shapes {0}, {1} and {2} do not fit together", x.shape, weights.shape, groups.shape);
  checkIndices(node, groups, weights.shape[0]);
  Tensor products = node.accumulate(
      {x.shape[0], groups.shape[1], columns, x.shape[1]}, 3, {{x, {0, 3}}, {groups, {0, 1}}},
      node.scalar(x.type, 0), [&](X sum, Scalars e) {
        Scalar group = subscript(e[1], weights.shape[0]);
        return sum + e[0] * node.load(weights, {group, node.index(isTransposed ? 2 : 3),
                                                node.index(isTransposed ? 3 : 2)});
      });
  if (!node.hasInput(3))
    return products;
  const Tensor &bias = node.input(3);
  require(bias.shape == Shape{weights.shape[0], columns}, "the bias has shape {0}, not [{1}, {2}]",
          bias.shape, weights.shape[0], columns);
  return node.compute(products.shape, {products, {groups, {0, 1}}}, [&](Scalars e) {
    return e[0] + node.load(bias, {subscript(e[1], weights.shape[0]), node.index(2)});
  });
}

Tensor importOneHot(Node &node) {
  const Tensor &indices = node.input(0);
  Tensor depthInput = node.cast(node.scalarInput(1), DType::I64);
  std::optional<Shape> known = node.knownSizes(depthInput);
  if (!known)
    node.refuseUnknown(1);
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
  require(axis > 0 && mustBeAtMost(length, room) &&
              mustEqual(withUnitAxes(update.shape, axis), withUnitAxes(cache.shape, axis)),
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
  table["GroupedMatMul"] = importGroupedMatMul;
  table["MaxUnpool"] = importMaxUnpool;
  table["OneHot"] = importOneHot;
  table["ReverseSequence"] = importReverseSequence;
  table["Scatter"] = table["ScatterElements"] = importScatterElements;
  table["ScatterND"] = importScatterNd;
  table["TensorScatter"] = importTensorScatter;
}

} // namespace ferrule::importer
