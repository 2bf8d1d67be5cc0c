// Operators that walk along an axis and carry something from each step to the next.
#include "import/build/Sequential.h"
#include "import/onnx/DataSizes.h"
#include "import/onnx/operators/Heap.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

struct Scan {
  int64_t axis;
  bool isExclusive = false;
  bool isReversed = false;
};

Tensor scan(Builder &b, const Tensor &x, Scan how, X identity, Scalar (*combine)(X, X)) {
  if (x.isEmpty())
    return x;
  const Dim &length = x.shape[how.axis];
  DType wide = accumulatorFor(x.type, length);
  Steps steps(b);
  Array terms = steps.input(x);
  Array totals = steps.output(x.type, x.shape);
  // The lines that lie side by side advance together, each with a running total.
  ArrayRef<Dim> across = ArrayRef(x.shape).drop_front(how.axis + 1);
  std::optional<Array> running;
  if (!across.empty())
    running = steps.output(wide, Shape(across));
  auto scanLines = [&](Scalars outer) {
    Array total = running ? *running : steps.variable(b.scalar(wide, identity));
    if (running)
      steps.forEachAtOnce(across, [&](Scalars line) { total.store(line, identity); });
    steps.forRange(0, length, [&](X step) {
      Scalar i = how.isReversed ? length - 1 - step : step;
      steps.forEachAtOnce(across, [&](Scalars line) {
        SmallVector<Scalar> point(outer);
        point.push_back(i);
        llvm::append_range(point, line);
        Scalar before = total.load(line);
        Scalar after = combine(before, terms.load(point).to(wide));
        totals.store(point, (how.isExclusive ? before : after).to(x.type));
        total.store(line, after);
      });
    });
  };
  steps.run("scan", [&] { steps.forEach(ArrayRef(x.shape).take_front(how.axis), scanLines); });
  return steps.result(totals);
}

Tensor importCumulative(Node &node, int identity, Scalar (*combine)(X, X)) {
  const Tensor &x = node.input(0);
  Scan how{normalizeAxis(node.integerInput(1), x.rank()), node.flag("exclusive"),
           node.flag("reverse")};
  return scan(node, x, how, identity, combine);
}

Tensor importLogCumSumExp(Node &node) {
  const Tensor &x = node.floatInput(0);
  Scan how{normalizeAxis(node.integer("axis", 0), x.rank())};
  // In f32, small terms would stop counting once the sum is large.
  Tensor sums = scan(node, node.cast(x, DType::F64), how, -INFINITY, [](X a, X b) {
    Scalar most = maximum(a, b);
    return select(abs(most) < INFINITY, most + apply<math::Log1pOp>(exp(minimum(a, b) - most)),
                  most);
  });
  return node.cast(sums, x.type);
}

/// Leaves the best `k` of the `length` elements of `line` in `heap`, best first. That takes one
/// comparison for most elements, and `length * log(k)` steps at worst.
void selectBest(Builder &b, Steps &steps, const Array &line, const Dim &length, const Dim &k,
                const Heap &heap) {
  auto element = [&](X i) { return Heap::Entry{line.load(i), i.to(DType::I64)}; };
  Scalar zero = b.scalar(DType::Index, 0);
  Scalar size = b.scalar(DType::Index, k);
  steps.forRange(0, k, [&](X step) {
    Scalar i = k - 1 - step;
    heap.sink(element(i), i, size);
  });
  steps.forRange(k, select(size > 0, length, zero), [&](X i) {
    Heap::Entry next = element(i);
    steps.when(heap.beats(next.value, heap.at(0).value), [&] { heap.sink(next, zero, size); });
  });
  steps.forRange(1, k, [&](X step) {
    Scalar last = k - step;
    Heap::Entry displaced = heap.at(last);
    heap.put(last, heap.at(0));
    heap.sink(displaced, zero, last);
  });
}

Tensor importTopK(Node &node) {
  const Tensor &x = node.input(0);
  int64_t axis = normalizeAxis(node.integer("axis", -1), x.rank());
  Dim k =
      node.opset() < 10 ? Dim(node.integer("k")) : sizeOf(node, node.scalarInput(1), x.shape[axis]);
  require(mustBeAtMost(k, x.shape[axis]), "k is {0}, but axis {1} has {2} elements", k, axis,
          x.shape[axis]);
  bool takesLargest = node.flag("largest", true);
  node.ignore({"sorted"});
  Shape shape = x.shape;
  shape[axis] = k;
  if (product(shape).bounds().max <= 0) {
    node.setOutput(1, node.nothing(DType::I64, shape));
    return node.nothing(x.type, shape);
  }

  Steps steps(node);
  Array elements = steps.input(x);
  Array values = steps.output(x.type, shape);
  Array indices = steps.output(DType::I64, shape);
  steps.run("top_k", [&] {
    steps.forEach(withUnitAxes(x.shape, axis), [&](Scalars point) {
      Heap heap(steps, values.line(point, axis), indices.line(point, axis), k, takesLargest);
      selectBest(node, steps, elements.line(point, axis), x.shape[axis], k, heap);
    });
  });
  node.setOutput(1, steps.result(indices));
  return steps.result(values);
}

/// Gaussian elimination with partial pivoting, in place, of the `n` by `n` matrix at `batch`.
struct Elimination {
  Steps &steps;
  const Array &matrices;
  Scalars batch;
  const Dim &n;

  [[nodiscard]] Array row(X i) const {
    SmallVector<Scalar> start(batch);
    start.append({i, 0});
    return matrices.line(start, std::ssize(batch) + 1);
  }

  /// The row, from the diagonal down, with the largest element in `column`, or with a NaN.
  [[nodiscard]] Scalar pivotRow(X column) const {
    Array best = steps.variable(column);
    steps.forRange(column + 1, n, [&](X i) {
      Scalar leader = best.load();
      Scalar size = abs(row(i).load(column));
      best.store(select((size > abs(row(leader).load(column))) | differ(size, size), i, leader));
    });
    return best.load();
  }

  void swapRows(X column, X other) const {
    steps.forRange(column, n, [&](X j) {
      Scalar displaced = row(column).load(j);
      row(column).store(j, row(other).load(j));
      row(other).store(j, displaced);
    });
  }

  void eliminateBelow(X column, X pivot) const {
    steps.forRange(column + 1, n, [&](X i) {
      Scalar factor = select(equal(pivot, 0), 0, row(i).load(column) / pivot);
      steps.forRange(column + 1, n, [&](X j) {
        Scalar element = row(i).load(j);
        row(i).store(j, element - factor * row(column).load(j));
      });
    });
  }

  [[nodiscard]] Scalar determinant(Builder &b) const {
    Array result = steps.variable(b.scalar(matrices.type(), 1));
    steps.forRange(0, n, [&](X column) {
      Scalar chosen = pivotRow(column);
      swapRows(column, chosen);
      Scalar pivot = row(column).load(column);
      result.store(result.load() * select(equal(chosen, column), pivot, -pivot));
      eliminateBelow(column, pivot);
    });
    return result.load();
  }
};

Tensor importDet(Node &node) {
  node.floatInput(0);
  const Tensor &x = node.inputOfRank(0, 2);
  const Dim &n = x.shape.back();
  require(mustEqual(x.shape[x.rank() - 2], n), "shape {0} does not hold square matrices", x.shape);
  Shape batch(ArrayRef(x.shape).drop_back(2));
  Steps steps(node);
  Array determinants = steps.output(x.type, batch);
  Array matrices = steps.output(x);
  steps.run("determinant", [&] {
    steps.forEach(batch, [&](Scalars point) {
      determinants.store(point, Elimination{steps, matrices, point, n}.determinant(node));
    });
  });
  return steps.result(determinants);
}

} // namespace

void addScanOperators(OperatorTable &table) {
  table["CumSum"] = [](Node &node) {
    return importCumulative(node, 0, [](X a, X b) { return a + b; });
  };
  table["CumProd"] = [](Node &node) {
    return importCumulative(node, 1, [](X a, X b) { return a * b; });
  };
  table["Det"] = importDet;
  table["LogCumSumExp"] = importLogCumSumExp;
  table["TopK"] = importTopK;
}

} // namespace ferrule::importer
