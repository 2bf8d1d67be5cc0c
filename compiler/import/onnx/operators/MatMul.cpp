// MatMul, Gemm and MatMulInteger.
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"
#include "ir/ByteSums.h"
#include "ir/NN.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

Shape withLeadingOnes(const Shape &shape, size_t rank) {
  Shape result(rank - shape.size(), 1);
  result.append(shape);
  return result;
}

/// `a` has the result's rank, and `b` that rank or 2. Sums of a wider `type` must not overflow.
Tensor multiplyMatrices(Builder &builder, const Tensor &a, const Tensor &b,
                        const std::optional<Tensor> &bias, DType type, const Shape &shape) {
  if ((isFloat(type) || type != a.type) && !a.isEmpty() && !b.isEmpty()) {
    Value input = builder.valueOf(a);
    Value weights = builder.valueOf(b);
    Value offset = bias ? builder.valueOf(*bias) : Value();
    auto op = nn::MatmulOp::create(builder.ir(), builder.loc(), input, weights, offset,
                                   builder.empty(type, shape));
    return {type, shape, op.getResult()};
  }
  // Integer products may wrap, which `nn.matmul` does not allow.
  int64_t depth = a.rank();
  Shape loops = shape;
  loops.push_back(a.shape.back());
  Integers left = axisRange(0, depth);
  Integers right = axisRange(depth - b.rank(), depth);
  left.back() = right.end()[-2] = depth;
  Tensor sums = builder.accumulate(
      loops, {depth}, {{a, left}, {b, right}}, builder.scalar(type, 0),
      [&](const Scalar &sum, Scalars e) { return sum + e[0].to(type) * e[1].to(type); });
  return bias ? builder.map({sums, *bias}, [](Scalars e) { return e[0] + e[1]; }) : sums;
}

Tensor swapLastAxes(Builder &builder, const Tensor &x) {
  Integers order = axisRange(0, x.rank());
  if (x.rank() >= 2)
    std::swap(order.end()[-1], order.end()[-2]);
  return builder.transpose(x, order);
}

Tensor broadcastProduct(Builder &builder, Tensor a, Tensor b, const std::optional<Tensor> &bias,
                        DType type) {
  require(a.rank() >= 1 && b.rank() >= 1 &&
              mustHaveValue(a.shape.back(), b.shape[std::max<int64_t>(b.rank() - 2, 0)]),
          "cannot multiply shapes {0} and {1}", a.shape, b.shape);
  bool hasRows = a.rank() > 1;
  bool hasColumns = b.rank() > 1;
  if (!hasColumns)
    b = builder.reshape(b, {b.shape[0], 1});
  size_t rank = std::max(a.rank(), b.rank());
  a = builder.reshape(a, withLeadingOnes(a.shape, rank));
  if (b.rank() > 2)
    b = builder.reshape(b, withLeadingOnes(b.shape, rank));

  Shape batch =
      broadcastShapes(Shape(ArrayRef(a.shape).drop_back(2)), Shape(ArrayRef(b.shape).drop_back(2)));
  Dim depth = a.shape.back().constant() ? a.shape.back() : b.shape.end()[-2];
  auto conformed = [&](const Tensor &x, const Dim &rows, const Dim &columns) {
    Shape sizes;
    for (auto [size, common] : llvm::zip(ArrayRef(x.shape).drop_back(2), batch))
      sizes.push_back(size.constant() == 1 ? size : common);
    sizes.append({rows, columns});
    return builder.conform(x, sizes);
  };
  a = conformed(a, a.shape[rank - 2], depth);
  b = conformed(b, depth, b.shape.back());
  Shape full = batch;
  full.append({a.shape[rank - 2], b.shape.back()});
  Shape shape = batch;
  if (hasRows)
    shape.push_back(a.shape[rank - 2]);
  if (hasColumns)
    shape.push_back(b.shape.back());
  return builder.reshape(multiplyMatrices(builder, a, b, bias, type, full), shape);
}

/// Operand `i` of MatMulInteger, less its zero point.
Tensor centredMatrix(Node &node, int64_t i, DType type) {
  const Tensor &x = node.input(i);
  if (!node.hasInput(i + 2))
    return node.cast(x, type);
  // A list of zero points is per row of the first operand and per column of the second.
  Operand zero = node.input(i + 2);
  if (i == 0 && zero.tensor.rank() == 1 && x.rank() > 1)
    zero.loops = {x.rank() - 2};
  return node.compute(x.shape, {x, zero}, [&](Scalars e) { return e[0].to(type) - e[1].to(type); });
}

/// `lower-dynamic-products` finds the bytes again.
Tensor importMatMulInteger(Node &node) {
  const Tensor &b = node.input(1);
  std::optional<Shape> zeros = node.hasInput(3) ? node.knownSizes(node.input(3)) : Shape();
  bool isSymmetric = b.type == DType::I8 && zeros &&
                     llvm::all_of(*zeros, [](const Dim &zero) { return zero == Dim(0); });
  DType type = centredType(node, b.shape.empty() ? 1 : b.shape[std::max<int64_t>(b.rank() - 2, 0)],
                           isSymmetric ? kDeepestByteSum : kDeepestCentredSum);
  Tensor a = centredMatrix(node, 0, type);
  return broadcastProduct(node, a, isSymmetric ? b : centredMatrix(node, 1, type), std::nullopt,
                          DType::I32);
}

} // namespace

DType centredType(Node &node, const Dim &terms, int64_t most) {
  bool areBytes = true;
  for (int64_t i = 0; i < 4; ++i) {
    if (i >= 2 && !node.hasInput(i))
      continue;
    DType type = node.input(i).type;
    require(isInteger(type), "input {0} must hold integers, not {1}", i, type);
    areBytes &= bitsOf(type) == 8 && type == node.input(i % 2).type;
  }
  return areBytes && terms.bounds().max <= most ? DType::I16 : DType::I32;
}

Tensor matmul(Builder &builder, Tensor a, Tensor b, const std::optional<Tensor> &bias) {
  require(a.type == b.type, "operands have different types, {0} and {1}", a.type, b.type);
  DType type = a.type;
  return broadcastProduct(builder, std::move(a), std::move(b), bias, type);
}

Tensor gemm(Node &node, Tensor a, Tensor b, const std::optional<Tensor> &c) {
  require(b.rank() == 2 && (a.rank() == 2 || node.opset() >= 29),
          "needs two matrices, not shapes {0} and {1}", a.shape, b.shape);
  if (node.opset() < 7)
    node.ignore({"broadcast"});
  if (node.flag("transA"))
    a = swapLastAxes(node, a);
  if (node.flag("transB"))
    b = swapLastAxes(node, b);
  float alpha = node.real("alpha", 1);
  float beta = node.real("beta", 1);
  if (!c || beta == 0) {
    Tensor result = matmul(node, a, b);
    return alpha == 1 ? result : node.map(result, [&](const Scalar &e) { return e * alpha; });
  }
  require(c->type == a.type, "operands have different types, {0} and {1}", a.type, c->type);
  const Dim &columns = b.shape[1];
  if (alpha == 1 && beta == 1 && c->rank() >= 1 && c->rank() <= a.rank() &&
      c->shape.back() == columns && c->size() == columns)
    return matmul(node, a, b, node.reshape(*c, {columns}));
  Tensor result = matmul(node, a, b);
  return node.compute(result.shape, {result, *c},
                      [&](Scalars e) { return e[0] * alpha + e[1] * beta; });
}

void addMatMulOperators(OperatorTable &table) {
  table["MatMul"] = [](Node &node) { return matmul(node, node.input(0), node.input(1)); };
  table["Gemm"] = [](Node &node) {
    return gemm(node, node.input(0), node.input(1), node.optionalInput(2));
  };
  table["MatMulInteger"] = importMatMulInteger;
}

} // namespace ferrule::importer
