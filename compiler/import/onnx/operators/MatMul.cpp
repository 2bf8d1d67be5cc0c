// MatMul, Gemm and MatMulInteger.
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"
#include "ir/NN.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

constexpr int kSignBit = 128;
/// So many products of a byte and a signed byte fit in 32 bits.
constexpr int64_t kDeepestByteSum = INT32_MAX / (UINT8_MAX * kSignBit);

Shape withLeadingOnes(const Shape &shape, size_t rank) {
  Shape result(rank - shape.size(), 1);
  result.append(shape);
  return result;
}

/// `a` has the result's rank, and `b` that rank or 2.
Tensor multiplyMatrices(Builder &builder, const Tensor &a, const Tensor &b,
                        const std::optional<Tensor> &bias, const Shape &shape) {
  if (isFloat(a.type) && !a.isEmpty() && !b.isEmpty()) {
    Value input = builder.valueOf(a);
    Value weights = builder.valueOf(b);
    Value offset = bias ? builder.valueOf(*bias) : Value();
    auto op = nn::MatmulOp::create(builder.ir(), builder.loc(), input, weights, offset,
                                   builder.empty(a.type, shape));
    return {a.type, shape, op.getResult()};
  }
  // Integer products may wrap, which `nn.matmul` does not allow.
  int64_t depth = a.rank();
  Shape loops = shape;
  loops.push_back(a.shape.back());
  Integers left = axisRange(0, depth);
  Integers right = axisRange(depth - b.rank(), depth);
  left.back() = right.end()[-2] = depth;
  Tensor sums =
      builder.accumulate(loops, {depth}, {{a, left}, {b, right}}, builder.scalar(a.type, 0),
                         [](const Scalar &sum, Scalars e) { return sum + e[0] * e[1]; });
  return bias ? builder.map({sums, *bias}, [](Scalars e) { return e[0] + e[1]; }) : sums;
}

Tensor swapLastAxes(Builder &builder, const Tensor &x) {
  Integers order = axisRange(0, x.rank());
  if (x.rank() >= 2)
    std::swap(order.end()[-1], order.end()[-2]);
  return builder.transpose(x, order);
}

/// The zero point of operand `i` of MatMulInteger, in a shape that broadcasts against the operand.
Tensor zeroPointOf(Node &node, int64_t i) {
  require(isInteger(node.input(i).type), "input {0} must hold integers, not {1}", i,
          node.input(i).type);
  if (!node.hasInput(i + 2))
    return node.constant(DType::I32, {}, [](MutableArrayRef<char>) {});
  Tensor zero = node.cast(node.input(i + 2), DType::I32);
  // A list of zero points is per row of the first operand and per column of the second.
  bool isPerRow = i == 0 && zero.rank() == 1 && node.input(i).rank() > 1;
  return isPerRow ? node.reshape(zero, {zero.shape[0], 1}) : zero;
}

/// Multiplies the bytes as they are, on the integer kernels, and corrects for the zero points:
/// `sum((a - p) (b - q)) = sum(a b) - p sum(b) - q sum(a - p)`.
Tensor multiplyBytes(Node &node, const Tensor &a, const Tensor &p, Tensor b, Tensor q) {
  using X = const Scalar &;
  if (b.type == DType::U8) {
    b = node.map(b, [](X e) { return (e.to(DType::I32) - kSignBit).to(DType::I8); });
    q = node.map(q, [](X e) { return e - kSignBit; });
  }
  auto sumAlong = [&](const Tensor &x, int64_t axis) {
    Tensor sums = node.accumulate(x.shape, axis, {x}, node.scalar(DType::I32, 0),
                                  [](X sum, Scalars e) { return sum + e[0].to(DType::I32); });
    return node.reshape(sums, withUnitAxes(x.shape, axis));
  };
  // Before the product, so that the correction can be its epilogue.
  SmallVector<Tensor, 5> terms{p, sumAlong(b, 0)};
  std::optional<Shape> known = node.knownSizes(q);
  if (!known || llvm::any_of(*known, [](const Dim &zero) { return zero != Dim(0); }))
    terms.append({q, sumAlong(a, a.rank() - 1)});
  Shape shape = a.shape;
  shape.back() = b.shape[1];
  Value input = node.valueOf(a);
  Value weights = node.valueOf(b);
  auto op = nn::MatmulOp::create(node.ir(), node.loc(), input, weights, Value(),
                                 node.empty(DType::I32, shape));
  op.setInputUnsigned(a.type == DType::U8);
  terms.push_back({DType::I32, shape, op.getResult()});
  return node.compute(shape, SmallVector<Operand, 5>(terms.begin(), terms.end()), [&](Scalars e) {
    Scalar sum = e.back() - e[0] * e[1];
    return e.size() > 3 ? sum - e[2] * (e[3] - e[0] * *b.shape[0].constant()) : sum;
  });
}

Tensor importMatMulInteger(Node &node) {
  const Tensor &a = node.input(0);
  const Tensor &b = node.input(1);
  Tensor p = zeroPointOf(node, 0);
  Tensor q = zeroPointOf(node, 1);
  auto isBytes = [](const Tensor &x) { return x.type == DType::I8 || x.type == DType::U8; };
  // A zero point must be the same all along the reduction.
  if (isBytes(a) && isBytes(b) && a.rank() >= 2 && !a.isEmpty() && b.elements && b.rank() == 2 &&
      !b.isEmpty() && a.shape.back() == b.shape[0] && b.shape[0].bounds().max <= kDeepestByteSum &&
      (p.rank() == 0 || p.shape.back() == Dim(1)) && q.rank() <= 1)
    return multiplyBytes(node, a, p, b, q);
  auto centred = [&](const Tensor &x, const Tensor &zero) {
    return node.compute(x.shape, {x, zero}, [](Scalars e) { return e[0].to(DType::I32) - e[1]; });
  };
  Tensor left = centred(a, p);
  return matmul(node, left, centred(b, q));
}

} // namespace

Tensor matmul(Builder &builder, Tensor a, Tensor b, const std::optional<Tensor> &bias) {
  require(a.type == b.type, "operands have different types, {0} and {1}", a.type, b.type);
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
  return builder.reshape(multiplyMatrices(builder, a, b, bias, full), shape);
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
