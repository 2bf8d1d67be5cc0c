// Operators that read or change a shape, or make a tensor from one.
#include "import/build/Limits.h"
#include "import/onnx/DataSizes.h"
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace ferrule::importer {
namespace {

/// Input `i` as the sizes of a shape.
Shape shapeInput(Node &node, int64_t i) {
  std::optional<int64_t> rank = node.input(i).size().constant();
  if (!rank)
    node.refuseUnknown(i);
  require(*rank <= kMaxRank, "rank {0} is above the limit of {1}", *rank, kMaxRank);
  return sizesFromValues(node, node.input(i), i);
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
  Shape shape = shapeInput(node, 0);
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

Tensor importReshape(Node &node) {
  const Tensor &x = node.input(0);
  const Shape wanted = shapeInput(node, 1);
  bool allowsZero = node.flag("allowzero");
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

Tensor importSqueeze(Node &node) {
  const Tensor &x = node.input(0);
  std::optional<Integers> given = node.movedIntegers("axes", 13, 1);
  Integers axes = normalizeAxes(given.value_or(Integers()), x.rank());
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(x.shape)) {
    bool isDropped = axes.empty() ? size.bounds().min <= 1 && size.bounds().max >= 1
                                  : llvm::is_contained(axes, axis);
    if (!isDropped)
      shape.push_back(size);
    else if (axes.empty() && !size.constant())
      refuseOutright(
          "with no axes given, its rank depends on whether {0} is 1; give --shape a size "
          "for that, or a range that starts at 2",
          size);
    else
      require(mustHaveValue(size, 1), "axis {0} of shape {1} does not have size 1", axis, x.shape);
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

Tensor importExpand(Node &node) {
  const Tensor &x = node.input(0);
  return node.broadcast(x, broadcastShapes(x.shape, shapeInput(node, 1)));
}

Dim rangeLength(Node &node) {
  Tensor bounds[] = {node.scalarInput(0), node.scalarInput(1), node.scalarInput(2)};
  bool isReal = isFloat(bounds[0].type);
  const Tensor *unknown = llvm::find_if(
      bounds, [&](const Tensor &x) { return isReal ? !node.knownReals(x) : !node.knownSizes(x); });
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
  return larger((step < 0 ? 0 - span : span).ceilDiv(std::abs(step)), 0);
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
