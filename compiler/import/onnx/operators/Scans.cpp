// Operators that walk along an axis and carry something from each step to the next.
#include "import/build/Sequential.h"
#include "import/onnx/DataSizes.h"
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
  auto algorithm = [&](Steps &steps, Arrays a) {
    steps.forEach(withUnitAxes(x.shape, how.axis), [&](Scalars point) {
      Array total = steps.variable(b.scalar(wide, identity));
      steps.forRange(0, length, [&](X step) {
        Scalar i = how.isReversed ? length - 1 - step : step;
        Scalar before = total.load();
        Scalar after = combine(before, a[0].line(point, how.axis).load(i).to(wide));
        a[1].line(point, how.axis).store(i, (how.isExclusive ? before : after).to(x.type));
        total.store(after);
      });
    });
  };
  return sequential(b, "scan", x, unwritten(b, x.type, x.shape), algorithm)[0];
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

/// The best elements so far of one line, with the worst of them at the root.
class Heap {
public:
  struct Entry {
    Scalar value, index;
  };

  Heap(Steps &steps, Array values, Array indices, const Dim &capacity, bool prefersLargest)
      : steps(steps), values(std::move(values)), indices(std::move(indices)),
        depth(llvm::Log2_64(capacity.bounds().max)), prefersLargest(prefersLargest) {}

  [[nodiscard]] Entry at(X place) const { return {values.load(place), indices.load(place)}; }
  void put(X place, const Entry &entry) const {
    values.store(place, entry.value);
    indices.store(place, entry.index);
  }

  /// NaN is larger than any number.
  [[nodiscard]] Scalar beats(X a, X b) const {
    X high = prefersLargest ? a : b;
    X low = prefersLargest ? b : a;
    return isFloat(a.type()) ? ~(high <= low) & equal(low, low) : high > low;
  }

  /// Puts `entry` in the subtree at `root`, among the first `size` places.
  void sink(const Entry &entry, X root, X size) const {
    Array hole = steps.variable(root);
    steps.forRange(0, depth, [&](X) {
      Scalar parent = hole.load();
      Scalar left = parent * 2 + 1;
      steps.when(left < size, [&] {
        Scalar right = minimum(left + 1, size - 1);
        Entry first = at(left);
        Scalar child = select(outranks(first, at(right)), right, left);
        Entry worst = at(child);
        steps.when(outranks(entry, worst), [&] {
          put(parent, worst);
          hole.store(child);
        });
      });
    });
    put(hole.load(), entry);
  }

private:
  /// Ties go to the lower index.
  [[nodiscard]] Scalar outranks(const Entry &a, const Entry &b) const {
    Scalar wins = beats(a.value, b.value);
    return wins | (~beats(b.value, a.value) & (a.index < b.index));
  }

  Steps &steps;
  Array values, indices;
  int64_t depth;
  bool prefersLargest;
};

/// A heap in the outputs: one comparison for most elements, and `n log k` steps at worst.
Tensor importTopK(Node &node) {
  const Tensor &x = node.input(0);
  int64_t axis = normalizeAxis(node.integer("axis", -1), x.rank());
  Dim k =
      node.opset() < 10 ? Dim(node.integer("k")) : sizeOf(node, node.scalarInput(1), x.shape[axis]);
  require(alwaysAtMost(k, x.shape[axis]), "k is {0}, but axis {1} has {2} elements", k, axis,
          x.shape[axis]);
  bool takesLargest = node.flag("largest", true);
  node.ignore({"sorted"});
  Shape shape = x.shape;
  shape[axis] = k;
  if (product(shape).bounds().max <= 0) {
    node.setOutput(1, node.nothing(DType::I64, shape));
    return node.nothing(x.type, shape);
  }

  auto algorithm = [&](Steps &steps, Arrays a) {
    steps.forEach(withUnitAxes(x.shape, axis), [&](Scalars point) {
      Heap heap(steps, a[1].line(point, axis), a[2].line(point, axis), k, takesLargest);
      auto element = [&](X i) {
        return Heap::Entry{a[0].line(point, axis).load(i), i.to(DType::I64)};
      };
      Scalar zero = node.scalar(DType::Index, 0);
      Scalar size = node.scalar(DType::Index, k);
      steps.forRange(0, k, [&](X step) {
        Scalar i = k - 1 - step;
        heap.sink(element(i), i, size);
      });
      steps.forRange(k, select(size > 0, x.shape[axis], zero), [&](X i) {
        Heap::Entry next = element(i);
        steps.when(heap.beats(next.value, heap.at(0).value), [&] { heap.sink(next, zero, size); });
      });
      steps.forRange(1, k, [&](X step) {
        Scalar last = k - step;
        Heap::Entry displaced = heap.at(last);
        heap.put(last, heap.at(0));
        heap.sink(displaced, zero, last);
      });
    });
  };
  auto results =
      sequential(node, "top_k", x,
                 {unwritten(node, x.type, shape), unwritten(node, DType::I64, shape)}, algorithm);
  node.setOutput(1, results[1]);
  return results[0];
}

/// Gaussian elimination with partial pivoting.
Tensor importDet(Node &node) {
  node.floatInput(0);
  const Tensor &x = node.inputOfRank(0, 2);
  const Dim &n = x.shape.back();
  require(x.shape[x.rank() - 2] == n, "shape {0} does not hold square matrices", x.shape);
  Shape batch(ArrayRef(x.shape).drop_back(2));
  auto algorithm = [&](Steps &steps, Arrays a) {
    steps.forEach(batch, [&](Scalars point) {
      auto row = [&](X i) {
        SmallVector<Scalar> start(point);
        start.append({i, 0});
        return a[1].line(start, x.rank() - 1);
      };
      Array result = steps.variable(node.scalar(x.type, 1));
      steps.forRange(0, n, [&](X column) {
        Array best = steps.variable(column);
        steps.forRange(column + 1, n, [&](X i) {
          Scalar so = best.load();
          Scalar size = abs(row(i).load(column));
          best.store(select((size > abs(row(so).load(column))) | differ(size, size), i, so));
        });
        Scalar chosen = best.load();
        steps.forRange(column, n, [&](X j) {
          Scalar displaced = row(column).load(j);
          row(column).store(j, row(chosen).load(j));
          row(chosen).store(j, displaced);
        });
        Scalar pivot = row(column).load(column);
        result.store(result.load() * select(equal(chosen, column), pivot, -pivot));
        steps.forRange(column + 1, n, [&](X i) {
          Scalar factor = select(equal(pivot, 0), 0, row(i).load(column) / pivot);
          steps.forRange(column + 1, n, [&](X j) {
            Scalar element = row(i).load(j);
            row(i).store(j, element - factor * row(column).load(j));
          });
        });
      });
      a[0].store(point, result.load());
    });
  };
  return sequential(node, "determinant", {}, {unwritten(node, x.type, batch), x}, algorithm)[0];
}

/// Input `i`, of shape `[batch, length, heads * width]`, as `[batch, length, heads, width]`.
Tensor headsOf(Node &node, int64_t i, int64_t heads) {
  const Tensor &x = node.inputOfRank(i, 3, 3);
  const Tensor &query = node.floatInput(0);
  std::optional<Dim> width = x.shape[2].divideExactly(heads);
  require(x.type == query.type && x.shape[0] == query.shape[0] && x.shape[1] == query.shape[1] &&
              width && width->bounds().min > 0,
          "input {0} of shape {1} does not hold {2} heads for each token of the query", i, x.shape,
          heads);
  return node.reshape(x, {x.shape[0], x.shape[1], heads, *width});
}

Tensor importLinearAttention(Node &node) {
  node.ignore({"chunk_size"});
  StringRef rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  bool isGated = rule.starts_with("gated");
  bool isDelta = rule.ends_with("delta");
  int64_t queryHeads = node.integer("q_num_heads");
  int64_t keyHeads = node.integer("kv_num_heads");
  int64_t valueHeads = node.integer("v_num_heads", 0);
  require(keyHeads > 0 && queryHeads > 0 && queryHeads % keyHeads == 0 && valueHeads >= 0 &&
              valueHeads % keyHeads == 0 && (valueHeads == 0 || queryHeads == keyHeads),
          "{0} query, {1} key and {2} value heads do not fit together", queryHeads, keyHeads,
          valueHeads);
  int64_t heads = valueHeads > 0 ? valueHeads : keyHeads;
  int64_t readers = queryHeads / keyHeads;

  Tensor query = headsOf(node, 0, queryHeads);
  Tensor key = headsOf(node, 1, keyHeads);
  Tensor value = headsOf(node, 2, heads);
  const Dim &batch = query.shape[0];
  const Dim &length = query.shape[1];
  const Dim &rows = key.shape[3];
  const Dim &columns = value.shape[3];
  // The rules without a decay or a rate never read these stand-ins.
  Tensor decay = isGated ? node.map(headsOf(node, 4, heads), exp) : key;
  bool sharesRate = isDelta && node.inputOfRank(5, 3, 3).shape[2] == 1;
  Tensor rate = isDelta ? headsOf(node, 5, sharesRate ? 1 : heads) : key;
  require(query.shape[3] == rows && (decay.shape[3] == rows || decay.shape[3] == 1) &&
              (!isDelta || rate.shape[3] == 1),
          "the query, the decay or beta does not fit keys of width {0}", rows);
  DType type = query.type;
  Shape stateShape{batch, heads, rows, columns};
  Tensor state = node.hasInput(3) ? node.input(3) : node.fill(stateShape, node.scalar(type, 0));
  require(state.shape == stateShape && state.type == type, "the state must be {0} of shape {1}",
          type, stateShape);
  // With neither a decay nor a correction, the state is a sum over all the tokens.
  DType wide = isGated || isDelta ? type : accumulatorFor(type, length);
  double scale = node.real("scale", 0);
  if (scale == 0)
    scale = 1 / std::sqrt(fixedSize(rows, "a head's size"));

  SmallVector<Tensor, 4> outputs{
      node.fill({batch, length, heads * readers, columns}, node.scalar(type, 0)),
      node.cast(state, wide), unwritten(node, type, {columns})};
  if (node.needsOutput(2))
    outputs.push_back(unwritten(node, type, {batch, length, heads, rows, columns}));
  auto algorithm = [&](Steps &steps, Arrays a) {
    const Array &queries = a[0], &keys = a[1], &values = a[2], &decays = a[3], &rates = a[4];
    const Array &results = a[5], &states = a[6], &update = a[7];
    steps.forEach({batch, heads, length}, [&](Scalars at) {
      X b = at[0], h = at[1], t = at[2];
      Scalar keyHead = h / (heads / keyHeads);
      steps.forRange(0, columns, [&](X j) { update.store(j, values.load({b, t, h, j})); });
      steps.forRange(0, isGated || isDelta ? rows : 0, [&](X i) {
        Array row = states.line({b, h, i, 0}, 3);
        Scalar k = keys.load({b, t, keyHead, i});
        Scalar kept = isGated ? decays.load({b, t, h, decay.shape[3] == 1 ? 0 : i}) : 1;
        steps.forRange(0, columns, [&](X j) {
          Scalar decayed = row.load(j) * kept;
          row.store(j, decayed);
          if (isDelta)
            update.store(j, update.load(j) - decayed * k);
        });
      });
      Scalar beta = isDelta ? rates.load({b, t, sharesRate ? 0 : h, 0}) : 1;
      steps.forRange(0, rows, [&](X i) {
        Array row = states.line({b, h, i, 0}, 3);
        Scalar k = keys.load({b, t, keyHead, i});
        steps.forRange(0, columns, [&](X j) {
          Scalar change = k * (update.load(j) * beta);
          Scalar next = row.load(j) + change.to(wide);
          row.store(j, next);
          if (node.needsOutput(2))
            a[8].store({b, t, h, i, j}, next.to(type));
        });
        steps.forEach({readers}, [&](Scalars reader) {
          Scalar q = queries.load({b, t, keyHead * readers + reader[0], i});
          Array sums = results.line({b, t, h * readers + reader[0], 0}, 3);
          steps.forRange(0, columns, [&](X j) {
            Scalar term = q * row.load(j).to(type);
            sums.store(j, sums.load(j) + term);
          });
        });
      });
    });
  };
  auto results =
      sequential(node, "linear_attention", {query, key, value, decay, rate}, outputs, algorithm);
  node.setOutput(1, node.cast(results[1], type));
  if (node.needsOutput(2))
    node.setOutput(2, results[3]);
  return node.reshape(node.map(results[0], [&](X sum) { return sum * scale; }),
                      {batch, length, columns * heads * readers});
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
  table["LinearAttention"] = importLinearAttention;
  table["LogCumSumExp"] = importLogCumSumExp;
  table["TopK"] = importTopK;
}

} // namespace ferrule::importer
