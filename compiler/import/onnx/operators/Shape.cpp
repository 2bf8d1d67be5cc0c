// Operators that read or change a shape, or make a tensor from one.
#include "import/build/LateChecks.h"
#include "import/build/Limits.h"
#include "import/build/Rooms.h"
#include "import/onnx/DataSizes.h"
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace ferrule::importer {
namespace {

/// Input `i` as the sizes of a shape.
SmallVector<ListedSize, 0> shapeInput(Node &node, int64_t i) {
  std::optional<int64_t> rank = node.input(i).size().constant();
  if (!rank)
    node.refuseUnknown(i);
  require(*rank <= kMaxRank, "rank {0} is above the limit of {1}", *rank, kMaxRank);
  return listSizes(node, node.input(i), i);
}

Tensor importConstant(Node &node) {
  if (node.has("value_float"))
    return node.realConstant(DType::F32, {}, {node.real("value_float")});
  if (node.has("value_int"))
    return node.integerTensor({}, {node.integer("value_int")});
  if (node.has("value_floats")) {
    SmallVector<double> values = node.reals("value_floats");
    return node.realConstant(DType::F32, {std::ssize(values)}, values);
  }
  if (node.has("value_ints")) {
    Shape values = llvm::to_vector_of<Dim, 4>(node.integers("value_ints"));
    return node.integerTensor({std::ssize(values)}, values);
  }
  require(!node.has("value_string") && !node.has("value_strings"), "strings are not supported");
  return node.has("sparse_value") ? node.sparseTensor("sparse_value") : node.tensor("value");
}

Tensor importConstantOfShape(Node &node) {
  Shape shape = llvm::map_to_vector<4>(shapeInput(node, 0),
                                       [&](const ListedSize &entry) { return entry.size(node); });
  if (!node.has("value"))
    return node.fill(shape, node.scalar(DType::F32, 0));
  Tensor value = node.tensor("value");
  require(value.hasOneElement(), "value must be one number, but has shape {0}", value.shape);
  return node.fill(shape, node.load(value, {}));
}

Tensor importShape(Node &node) {
  const Tensor &x = node.input(0);
  auto bound = [&](StringRef name, int64_t fallback) {
    int64_t axis = node.integer(name, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  int64_t start = bound("start", 0);
  int64_t count = std::max<int64_t>(bound("end", x.rank()) - start, 0);
  return node.integerTensor({count}, ArrayRef(x.shape).slice(start, count));
}

/// The shape for a Reshape of `x` whose whole target comes from the data, -1 and 0 included.
Shape targetFromData(Node &node, const Tensor &x, ArrayRef<ListedSize> entries, bool allowsZero) {
  SmallVector<Scalar> values;
  Scalar others = node.scalar(DType::I64, 1);
  for (auto [axis, entry] : llvm::enumerate(entries)) {
    Scalar value = entry.value(node);
    if (!allowsZero && axis < x.shape.size())
      value = select(equal(value, 0), x.shape[axis], value);
    values.push_back(value);
    others = others * select(equal(value, -1), 1, value);
  }
  // A wrong target must not ask for room, and a product of such sizes must not wrap.
  Scalar total = node.scalar(DType::I64, x.size());
  Scalar count = node.scalar(DType::F64, 1);
  for (Scalar &value : values) {
    value = select(equal(value, -1), total / others, value);
    count = count * value.to(DType::F64);
  }
  checkOnData(node, equal(count, total.to(DType::F64)),
              llvm::formatv("the shape must hold {0} elements", x.size()));
  return llvm::map_to_vector<4>(
      values, [&](const Scalar &value) { return sizeOfValue(node, value, node.input(1)); });
}

/// The one size of a target that comes from the data, if the others and `x` leave it no choice.
std::optional<Dim> impliedSize(Node &node, const Tensor &x, ArrayRef<ListedSize> entries,
                               size_t axis) {
  Dim others = 1;
  for (auto [other, entry] : llvm::enumerate(entries)) {
    if (other != axis && !(entry.known && entry.known->bounds().min > 0))
      return std::nullopt;
    others = others * entry.known.value_or(1);
  }
  std::optional<Dim> size = mustDivide(x.size(), others);
  if (!size)
    return std::nullopt;
  Scalar value = entries[axis].value(node);
  if (!node.flag("allowzero") && axis < x.shape.size())
    value = select(equal(value, 0), x.shape[axis], value);
  checkOnData(node, equal(value, *size) | equal(value, -1),
              llvm::formatv("size {0} of the shape must be {1}", axis, *size));
  return size;
}

Tensor importReshape(Node &node) {
  const Tensor &x = node.input(0);
  SmallVector<ListedSize, 0> entries = shapeInput(node, 1);
  bool allowsZero = node.flag("allowzero");
  if (entries.size() > 1 &&
      llvm::none_of(entries, [](const ListedSize &entry) { return entry.known; }))
    return node.reshape(x, targetFromData(node, x, entries, allowsZero));
  Shape wanted;
  for (auto [axis, entry] : llvm::enumerate(entries)) {
    std::optional<Dim> size = entry.known ? entry.known : impliedSize(node, x, entries, axis);
    wanted.push_back(size ? *size : entry.size(node));
  }
  Shape shape = wanted;
  std::optional<size_t> inferred;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    if (size.constant() == 0 && !allowsZero) {
      require(axis < x.shape.size(), "shape {0} copies a size that {1} lacks", wanted, x.shape);
      size = x.shape[axis];
    } else if (size.constant() == -1) {
      require(!inferred, "shape {0} leaves more than one size to be inferred", wanted);
      inferred = axis;
      size = 1;
    }
  }
  if (inferred) {
    std::optional<Dim> rest = mustDivide(x.size(), product(shape));
    // No formula gives the quotient, so the run divides.
    if (!rest && !allFixed(shape))
      rest = sizeOfValue(node, node.scalar(DType::I64, x.size()) / product(shape), node.input(1));
    require(rest.has_value(), "cannot reshape {0} to {1}", x.shape, wanted);
    shape[*inferred] = *rest;
  }
  return node.reshape(x, shape);
}

Tensor importFlatten(Node &node) {
  const Tensor &x = node.input(0);
  int64_t axis = node.integer("axis", 1);
  if (axis != x.rank())
    axis = normalizeAxis(axis, x.rank());
  ArrayRef<Dim> sizes = x.shape;
  return node.reshape(x, {product(sizes.take_front(axis)), product(sizes.drop_front(axis))});
}

/// With no axes given, the rank depends on whether an open size is 1. Only one rank is compiled,
/// and its sizes become a condition: the first of the two with which the rest of the model is
/// valid.
bool isSqueezed(Node &node, const Tensor &x, size_t axis) {
  const Dim &size = x.shape[axis];
  if (size.constant() || size.bounds().min > 1)
    return size.constant() == 1;
  SizeConditions &conditions = *node.owner().conditions;
  std::string choice = node.place() + "/axis" + std::to_string(axis);
  std::optional<bool> isFirstTry = conditions.chosenSide(choice);
  if (!isFirstTry)
    conditions.chooseSide(choice);
  // An exporter's example had a batch of 1, which is mostly what the node was meant to drop.
  bool isDropped = *isFirstTry == (axis == 0 && !size.lastDataSize());
  // A size from the data may also be 0.
  Dim distance = size.bounds().min == 1 ? size - 1 : (size - 1) * (size - 1);
  require(isDropped ||
              conditions.impose({distance - 1, false, llvm::formatv("{0} must not be 1", size)}),
          "axis {0} of shape {1} has size 1", axis, x.shape);
  return isDropped;
}

Tensor importSqueeze(Node &node) {
  const Tensor &x = node.input(0);
  std::optional<Integers> given = node.movedIntegers("axes", 13, 1);
  Integers axes = normalizeAxes(given.value_or(Integers()), x.rank());
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(x.shape)) {
    if (axes.empty() ? isSqueezed(node, x, axis) : llvm::is_contained(axes, axis))
      require(mustHaveValue(size, 1), "axis {0} of shape {1} does not have size 1", axis, x.shape);
    else
      shape.push_back(size);
  }
  return node.reshape(x, shape);
}

Tensor importUnsqueeze(Node &node) {
  const Tensor &x = node.input(0);
  std::optional<Integers> given = node.movedIntegers("axes", 13, 1);
  require(given.has_value(), "axes is missing");
  require(std::ssize(*given) <= kMaxRank, "the rank is above the limit of {0}", kMaxRank);
  Integers axes = normalizeAxes(*given, x.rank() + std::ssize(*given));
  llvm::sort(axes);
  Shape shape = x.shape;
  for (int64_t axis : axes)
    shape.insert(shape.begin() + axis, 1);
  return node.reshape(x, shape);
}

/// What Expand makes of an axis of size `own`, for which the shape has `entry`.
Dim expandedSize(Node &node, const Dim &own, const ListedSize &entry) {
  if (entry.known || own.constant() == 1)
    return entry.size(node);
  Scalar value = entry.value(node);
  if (own.bounds().min <= 1)
    return sizeOfValue(node, select(equal(value, 1), own, value), entry.list);
  checkOnData(node, equal(value, 1) | equal(value, own),
              llvm::formatv("a size of the shape must be 1 or {0}", own));
  return own;
}

/// Here, unlike in arithmetic, an open size broadcasts when it is 1: a recurrent model is often
/// given one zero as its first state.
Tensor importExpand(Node &node) {
  const Tensor &x = node.input(0);
  SmallVector<ListedSize, 0> entries = shapeInput(node, 1);
  int64_t added = std::ssize(entries) - x.rank();
  Shape wanted;
  Shape spread = x.shape;
  for (auto [position, entry] : llvm::enumerate(entries)) {
    int64_t axis = static_cast<int64_t>(position) - added;
    Dim own = axis < 0 ? 1 : x.shape[axis];
    const Dim &size = wanted.emplace_back(expandedSize(node, own, entry));
    if (own.constant() || own.bounds().min > 1 || own == size || size.constant() == 1)
      continue;
    require(node.owner().conditions->impose(
                {(own - 1) * (own - size), true, llvm::formatv("{0} must be 1 or {1}", own, size)}),
            "shape {0} does not broadcast to size {1}", x.shape, size);
    spread[axis] = size;
  }
  Shape shape = broadcastShapes(spread, wanted);
  if (spread == x.shape)
    return node.broadcast(x, shape);
  return node.generate(shape, [&](Scalars i) {
    SmallVector<Scalar> source(i.take_back(x.rank()));
    for (auto [index, own, size] : llvm::zip(source, x.shape, spread))
      if (own != size || own.constant() == 1)
        index = minimum(index, own - 1);
    return node.load(x, source);
  });
}

Dim rangeLength(Node &node) {
  Tensor bounds[] = {node.scalarInput(0), node.scalarInput(1), node.scalarInput(2)};
  bool isReal = isFloat(bounds[0].type);
  const Tensor *unknown = llvm::find_if(
      bounds, [&](const Tensor &x) { return isReal ? !node.knownReals(x) : !node.knownSizes(x); });
  if (unknown == std::end(bounds) && !isReal && !allFixed(node.sizesInput(2)))
    unknown = &bounds[2];
  if (unknown != std::end(bounds)) {
    Tensor length = node.map(bounds, [&](Scalars e) {
      if (isReal)
        return maximum(ceil((e[1] - e[0]) / e[2]).to(DType::I64), 0);
      Scalar step = e[2].to(DType::I64);
      Scalar span = e[1].to(DType::I64) - e[0].to(DType::I64);
      return maximum((span + step - select(step < 0, -1, node.scalar(DType::I64, 1))) / step, 0);
    });
    return sizesFromValues(node, length, unknown - bounds).front();
  }
  if (isReal) {
    double length =
        std::ceil((node.realsInput(1)[0] - node.realsInput(0)[0]) / node.realsInput(2)[0]);
    require(length <= kMaxElements, "the range is above the limit of {0} elements", kMaxElements);
    return static_cast<int64_t>(std::max(length, 0.0));
  }
  Dim span = node.sizesInput(1)[0] - node.sizesInput(0)[0];
  int64_t step = node.integerInput(2);
  require(step != 0 && step != INT64_MIN, "cannot count in steps of {0}", step);
  Dim length = (step < 0 ? 0 - span : span).ceilDiv(std::abs(step));
  if (length.lastDataSize() && !alwaysAtMost(0, length))
    return node.sizeFromData(node.scalar(DType::I64, length), larger(length.capacity(), 0));
  return larger(length, 0);
}

Tensor importRange(Node &node) {
  node.ignore({"stash_type"});
  Tensor start = node.scalarInput(0);
  node.scalarInput(1);
  Tensor step = node.scalarInput(2);
  return node.compute({rangeLength(node)}, {start, step},
                      [&](Scalars e) { return e[0] + node.index(0).to(start.type) * e[1]; });
}

Tensor importEyeLike(Node &node) {
  const Tensor &x = node.inputOfRank(0, 2, 2);
  DType type = node.has("dtype") ? dtypeFromOnnx(node.integer("dtype")) : x.type;
  return node.generate(
      x.shape, [&](Scalars i) { return equal(i[1] - i[0], node.integer("k", 0)).to(type); });
}

/// `a0 - a1 cos(t) + a2 cos(2 t)` over one period of `t`.
Tensor cosineWindow(Node &node, double a0, double a1, double a2) {
  node.scalarInput(0);
  Dim size = node.sizesInput(0).front();
  Dim period = node.flag("periodic", true) ? size : size - 1;
  DType type = dtypeFromOnnx(node.integer("output_datatype", 1));
  return node.generate({size}, [&](Scalars i) {
    Scalar t = i[0].to(DType::F64) * (2 * std::numbers::pi) / period;
    return (a0 - apply<math::CosOp>(t) * a1 + apply<math::CosOp>(t * 2) * a2).to(type);
  });
}

} // namespace

void addShapeOperators(OperatorTable &table) {
  table["Constant"] = importConstant;
  table["ConstantOfShape"] = importConstantOfShape;
  table["Expand"] = importExpand;
  table["EyeLike"] = importEyeLike;
  table["Flatten"] = importFlatten;
  table["Range"] = importRange;
  table["Reshape"] = importReshape;
  table["Shape"] = importShape;
  table["Size"] = [](Node &node) { return node.integerTensor({}, {node.input(0).size()}); };
  table["Squeeze"] = importSqueeze;
  table["Unsqueeze"] = importUnsqueeze;

  table["BlackmanWindow"] = [](Node &node) { return cosineWindow(node, 0.42, 0.5, 0.08); };
  table["HannWindow"] = [](Node &node) { return cosineWindow(node, 0.5, 0.5, 0); };
  table["HammingWindow"] = [](Node &node) {
    if (node.opset() < 29)
      return cosineWindow(node, 25.0 / 46, 21.0 / 46, 0);
    return cosineWindow(node, node.real("alpha", 0.54F), node.real("beta", 0.46F), 0);
  };
}

} // namespace ferrule::importer
