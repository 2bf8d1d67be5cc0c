// NonZero, Compress and Unique: operators that keep as many elements as their data says.
#include "import/build/Sequential.h"
#include "import/onnx/DataSizes.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

Tensor listNonZero(Builder &b, const Tensor &x) {
  Dim size = x.size();
  Steps steps(b);
  Array elements = steps.input(b.reshape(x, {size}));
  Array positions = steps.output(DType::I64, {size});
  Array found = steps.output(DType::I64, {});
  steps.run("non_zero", [&] {
    Array count = steps.variable(b.scalar(DType::Index, 0));
    steps.forRange(0, size, [&](X i) {
      // Without a branch, which the data would make unpredictable.
      positions.store(count.load(), i.to(DType::I64));
      count.store(count.load() + differ(elements.load(i), 0).to(DType::Index));
    });
    found.store(count.load().to(DType::I64));
  });
  return b.sliceAxis(steps.result(positions), 0, 0, sizeOf(b, steps.result(found), size));
}

/// The row-major positions of the elements that are not zero.
Tensor positionsOf(Builder &b, const Tensor &x) {
  if (x.isEmpty())
    return b.nothing(DType::I64, {0});
  auto find = [&] { return Finding{{}, listNonZero(b, x)}; };
  return findOnce(b, "non-zero " + identityOf(b, x) + " of " + x.size().str(), find).tensor;
}

/// The slices of `x` along `axis` at `positions`, which are in bounds.
Tensor take(Builder &b, const Tensor &x, int64_t axis, const Tensor &positions) {
  Shape shape = x.shape;
  shape[axis] = positions.shape[0];
  return b.compute(shape, {{positions, {axis}}}, [&](Scalars e) {
    SmallVector<Scalar> source = b.indices(0, x.rank());
    source[axis] = e[0].to(DType::Index);
    return b.load(x, source);
  });
}

Tensor importNonZero(Node &node) {
  const Tensor &x = node.input(0);
  Tensor positions = positionsOf(node, x);
  return node.compute({x.rank(), positions.shape[0]}, {positions}, [&](Scalars e) {
    Scalar rest = e[0];
    Scalar chosen = rest;
    for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
      Scalar outer = rest / x.shape[axis];
      chosen = select(equal(node.index(0), axis), rest - outer * x.shape[axis], chosen);
      rest = outer;
    }
    return select(equal(node.index(0), 0), rest, chosen);
  });
}

/// The input and the axis of an operator that flattens its input unless it has an axis.
std::pair<Tensor, int64_t> alongAxis(Node &node) {
  const Tensor &x = node.input(0);
  if (node.has("axis"))
    return {x, normalizeAxis(node.integer("axis"), x.rank())};
  return {node.reshape(x, {x.size()}), 0};
}

Tensor importCompress(Node &node) {
  auto [x, axis] = alongAxis(node);
  Tensor condition = node.inputOfRank(1, 1, 1);
  condition = node.sliceAxis(condition, 0, 0, smaller(condition.shape[0], x.shape[axis]));
  return take(node, x, axis, positionsOf(node, condition));
}

/// The rows of a matrix in lexicographic order. NaN comes last, and equals NaN.
class RowOrder {
public:
  RowOrder(Builder &b, Steps &steps, Array rows, const Shape &shape)
      : b(b), steps(steps), rows(std::move(rows)), count(shape[0]), width(shape[1]) {}

  [[nodiscard]] Scalar isBefore(X first, X second) const {
    Array sign = steps.variable(b.scalar(DType::I32, 0));
    steps.forEach(width, [&](Scalars column) {
      Scalar x = rows.load({first.to(DType::Index), column[0]});
      Scalar y = rows.load({second.to(DType::Index), column[0]});
      auto below = [](X p, X q) {
        return (isFloat(p.type()) ? ~(p >= q) & equal(p, p) : p < q).to(DType::I32);
      };
      Scalar less = below(x, y);
      sign.store(select(equal(sign.load(), 0), below(y, x) - less, sign.load()));
    });
    return sign.load() < 0;
  }

  /// Fills `order` with the rows' numbers, by a stable bottom-up merge sort.
  void sort(const Array &order, const Array &spare) const {
    steps.forRange(0, count, [&](X i) { order.store(i, i.to(DType::I64)); });
    Array length = steps.variable(b.scalar(DType::Index, 1));
    steps.forRange(0, llvm::Log2_64_Ceil(count.bounds().max), [&](X) {
      Scalar run = length.load();
      steps.when(run < count, [&] {
        steps.forRange(0, (run * 2 + count - 1) / (run * 2),
                       [&](X pair) { merge(order, spare, pair * run * 2, run); });
        steps.forRange(0, count, [&](X i) { order.store(i, spare.load(i)); });
        length.store(run * 2);
      });
    });
  }

private:
  void merge(const Array &from, const Array &to, X begin, X run) const {
    Scalar middle = minimum(begin + run, count);
    Scalar end = minimum(middle + run, count);
    Array taken = steps.variable(begin);
    steps.forRange(begin, end, [&](X next) {
      Scalar left = taken.load();
      Scalar right = middle + next - left;
      Scalar first = from.load(minimum(left, middle - 1));
      Scalar second = from.load(minimum(right, end - 1));
      Scalar isSecondBefore = isBefore(second, first);
      Scalar takesSecond = (right < end) & (equal(left, middle) | isSecondBefore);
      to.store(next, select(takesSecond, second, first));
      taken.store(select(takesSecond, left, left + 1));
    });
  }

  Builder &b;
  Steps &steps;
  Array rows;
  Dim count, width;
};

/// Groups the equal rows of a matrix. A row's leader is the first row that equals it.
struct RowGroups {
  Steps &steps;
  const Dim &count;
  Array rows;
  /// Each group's leader, each row's group, and each group's size.
  Array firsts, inverse, counts;
  Array order, leaders, numGroups;

  void findLeaders(const RowOrder &rowOrder) const {
    rowOrder.sort(order, /*spare=*/leaders);
    steps.forRange(0, count, [&](X k) {
      Scalar row = order.load(k);
      Scalar previous = order.load(maximum(k - 1, 0));
      leaders.store(row.to(DType::Index), row);
      steps.when(~rowOrder.isBefore(previous, row), [&] {
        leaders.store(row.to(DType::Index), leaders.load(previous.to(DType::Index)));
      });
    });
  }

  /// In sorted order, or else in the order in which the groups first appear.
  void numberGroups(Builder &b, bool isSorted) const {
    Array distinct = steps.variable(b.scalar(DType::Index, 0));
    steps.forRange(0, count, [&](X k) {
      Scalar row = isSorted ? order.load(k).to(DType::Index) : k;
      Scalar first = leaders.load(row).to(DType::Index);
      steps.when(equal(first, row), [&] {
        Scalar number = distinct.load();
        firsts.store(number, row.to(DType::I64));
        counts.store(number, 0);
        inverse.store(row, number.to(DType::I64));
        distinct.store(number + 1);
      });
      Scalar number = inverse.load(first);
      inverse.store(row, number);
      counts.store(number.to(DType::Index), counts.load(number.to(DType::Index)) + 1);
    });
    numGroups.store(distinct.load().to(DType::I64));
  }
};

Tensor importUnique(Node &node) {
  auto [x, axis] = alongAxis(node);
  bool isSorted = node.flag("sorted", true);
  Dim count = x.shape[axis];
  if (count.constant() == 0) {
    for (int64_t i : {1, 2, 3})
      node.setOutput(i, node.nothing(DType::I64, {0}));
    return x;
  }
  Integers axes = axisRange(0, x.rank());
  std::rotate(axes.begin(), axes.begin() + axis, axes.begin() + axis + 1);
  Tensor moved = node.transpose(x, axes);
  Tensor rows = node.reshape(moved, {count, product(ArrayRef(moved.shape).drop_front())});

  Steps steps(node);
  auto perRow = [&] { return steps.output(DType::I64, {count}); };
  RowGroups groups{.steps = steps,
                   .count = count,
                   .rows = steps.input(rows),
                   .firsts = perRow(),
                   .inverse = perRow(),
                   .counts = perRow(),
                   .order = perRow(),
                   .leaders = perRow(),
                   .numGroups = steps.output(DType::I64, {})};
  steps.run("unique", [&] {
    groups.findLeaders(RowOrder(node, steps, groups.rows, rows.shape));
    groups.numberGroups(node, isSorted);
  });
  Dim distinct = sizeOf(node, steps.result(groups.numGroups), count);
  Tensor firsts = node.sliceAxis(steps.result(groups.firsts), 0, 0, distinct);
  node.setOutput(1, firsts);
  node.setOutput(2, steps.result(groups.inverse));
  node.setOutput(3, node.sliceAxis(steps.result(groups.counts), 0, 0, distinct));
  return take(node, x, axis, firsts);
}

} // namespace

void addSelectionOperators(OperatorTable &table) {
  table["Compress"] = importCompress;
  table["NonZero"] = importNonZero;
  table["Unique"] = importUnique;
}

} // namespace ferrule::importer
