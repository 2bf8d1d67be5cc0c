// If, Loop and Scan.
#include "import/build/CarriedValues.h"
#include "import/build/GuardedBranch.h"
#include "import/build/Limits.h"
#include "import/build/PackedSequences.h"
#include "import/build/Rooms.h"
#include "import/onnx/operators/Operators.h"

#include <map>

using namespace mlir;

namespace ferrule::importer {
namespace {

Tensor setOutputs(Node &node, ArrayRef<Tensor> results) {
  require(node.numOutputs() > 0 && node.numOutputs() <= std::ssize(results),
          "it has {0} outputs, but its body gives {1}", node.numOutputs(), results.size());
  for (auto [i, result] : llvm::enumerate(results))
    node.setOutput(static_cast<int64_t>(i), result);
  return results.front();
}

/// A loop of up to this many iterations is written out if what it carries changes its shape.
constexpr int64_t kMostCopiesByChoice = 64;

Tensors onlyTensors(const Tensors &values) {
  require(llvm::all_of(values, std::mem_fn(&Tensor::isTensor)),
          "a scan takes and gives only tensors");
  return values;
}

Tensor asCondition(Builder &b, const Tensor &x) {
  require(x.isTensor(), "a condition must be a tensor");
  require(x.type == DType::Bool && x.hasOneElement(), "a condition must be one bool, not {0} {1}",
          x.type, x.shape);
  return b.reshape(x, {});
}

std::optional<bool> knownTruth(Builder &b, const Tensor &condition) {
  std::optional<Shape> known = b.knownSizes(condition);
  std::optional<int64_t> value = known ? known->front().constant() : std::nullopt;
  return value ? std::optional(*value != 0) : std::nullopt;
}

Tensor truth(Builder &b) {
  return b.constant(DType::Bool, {}, [](MutableArrayRef<char> bytes) { bytes[0] = 1; });
}

Tensor importIf(Node &node) {
  Tensor condition = asCondition(node, node.input(0));
  node.ignore({"then_branch", "else_branch"});
  auto buildSide = [&](bool side) {
    return node.subgraph(side ? "then_branch" : "else_branch", {});
  };
  return setOutputs(node, buildGuarded(node, {condition, node.place(), buildSide}));
}

/// The trip count of a Loop, if it is known and small enough to be a size.
std::optional<Dim> mostIterations(Node &node, const std::optional<Tensor> &limit) {
  std::optional<Shape> known = limit ? node.knownSizes(*limit) : std::nullopt;
  // Exporters give a loop that its condition ends a count such as INT32_MAX.
  if (!known || known->front().bounds().max > kMaxElements ||
      known->front().constant() > kLargestRoom)
    return std::nullopt;
  if (known->front().bounds().max <= 0)
    return 0;
  return known->front().bounds().min >= 0 ? std::optional(known->front()) : std::nullopt;
}

/// The number of iterations, if it is a constant that is small enough to write them all out.
std::optional<int64_t> countToUnroll(Node &node, const std::optional<Dim> &most,
                                     const Tensor &condition) {
  std::optional<int64_t> count = most ? most->constant() : std::nullopt;
  const SizeConditions &conditions = *node.owner().conditions;
  if (count > (conditions.allowsRooms ? kMostCopiesByChoice : kMaxUnrolled) ||
      conditions.isNoted(node.place() + " may stop early"))
    return std::nullopt;
  return knownTruth(node, condition) == true ? count : std::nullopt;
}

/// One copy of the body for each iteration, so that the carried values may change their shapes.
Tensor unrollLoop(Node &node, int64_t count) {
  node.ignore({"body"});
  Tensors carried;
  for (int64_t i = 2; i < node.numInputs(); ++i)
    carried.push_back(node.anyInput(i));
  std::vector<Tensors> stacks;
  for (int64_t i = 0; i < count; ++i) {
    Tensors inputs{node.integerTensor({}, {i}), truth(node)};
    inputs.append(carried);
    Tensors outputs = node.subgraph("body", inputs);
    require(outputs.size() > carried.size(), "its body gives {0} outputs, but needs {1}",
            outputs.size(), carried.size() + 1);
    carried.assign(outputs.begin() + 1, outputs.begin() + 1 + carried.size());
    Tensors rows = onlyTensors(Tensors(ArrayRef(outputs).drop_front(carried.size() + 1)));
    stacks.resize(rows.size());
    for (auto [stack, row] : llvm::zip(stacks, rows)) {
      Shape shape = row.shape;
      shape.insert(shape.begin(), 1);
      stack.push_back(node.reshape(row, shape));
    }
    std::optional<bool> goesOn = knownTruth(node, asCondition(node, outputs[0]));
    if (!goesOn && i + 1 < count)
      node.owner().conditions->note(node.place() + " may stop early");
    if (goesOn == false)
      break;
  }
  for (const Tensors &stack : stacks)
    carried.push_back(node.concat(stack, 0));
  return setOutputs(node, carried);
}

/// The values of a Loop that its body only hands on, as TensorFlow's exporter does with weights and
/// shapes. They are not carried: the body reads them from outside, where they may be constants.
class Invariants {
public:
  Invariants(Node &node, ArrayRef<Tensor> values) {
    for (int i = 0; i < std::ssize(values); ++i)
      if (values[i].isTensor() && node.passesOn("body", i + 2, i + 1))
        byPlace.emplace(i, values[i]);
  }

  [[nodiscard]] Tensors removeFrom(ArrayRef<Tensor> all) const {
    Tensors others;
    for (auto [i, value] : llvm::enumerate(all))
      if (!byPlace.contains(i))
        others.push_back(value);
    return others;
  }

  [[nodiscard]] Tensors addTo(Tensors others) const {
    for (const auto &[i, value] : byPlace)
      others.insert(others.begin() + i, value);
    return others;
  }

private:
  std::map<size_t, Tensor> byPlace;
};

/// A Loop that is built once. It carries its count and its condition before the model's values.
class LoopImporter {
public:
  LoopImporter(Node &node, const std::optional<Tensor> &limit, const std::optional<Dim> &most,
               const Tensor &condition, ArrayRef<Tensor> values, bool mayUnroll)
      : node(node), limit(limit), most(most), mayUnroll(mayUnroll),
        runsToLimit(knownTruth(node, condition) == true),
        origins{condition, limit.value_or(condition)}, invariants(node, values),
        carried(node, node.place(), invariants.removeFrom(values), origins),
        initial{node.integerTensor({}, {0}), condition} {
    llvm::append_range(initial, carried.initial());
    bool hasStacks = node.numOutputs() > std::ssize(values);
    rows = most || !hasStacks ? most : boundOfSize(node, origins);
  }

  Tensor run() {
    Tensors results = repeatWhile(
        node, rows.value_or(0), initial,
        [&](Builder &b, ArrayRef<Tensor> held) { return test(b, held); },
        [&](Builder &b, ArrayRef<Tensor> held) { return iterate(b, held); });
    Tensors outputs =
        invariants.addTo(carried.open(node, ArrayRef(results).slice(kOwn, initial.size() - kOwn)));
    ArrayRef<Tensor> stacks = ArrayRef(results).drop_front(initial.size());
    if (!stacks.empty()) {
      Dim count = most && runsToLimit ? *most : node.sizeFromData(node.load(results[0], {}), *rows);
      for (const Tensor &stack : stacks)
        outputs.push_back(node.sliceAxis(stack, 0, 0, count));
    }
    return setOutputs(node, outputs);
  }

private:
  static constexpr size_t kOwn = 2;

  Scalar test(Builder &b, ArrayRef<Tensor> held) {
    Scalar goesOn = b.load(held[1], {});
    if (!limit)
      return goesOn;
    Scalar count = b.load(held[0], {});
    return goesOn & (count < b.load(*limit, {}));
  }

  Iteration iterate(Builder &b, ArrayRef<Tensor> held) {
    if (rows && !most)
      checkFits(b, b.load(held[0], {}) + 1, *rows);
    // As a size, the count lets a slice from i to i + 1 have a known length.
    Dim step = rows && rows->bounds().max > 1 ? b.sizeFromData(b.load(held[0], {}), *rows - 1) : 0;
    Tensors opened = carried.open(b, held.drop_front(kOwn));
    Tensors inputs{rows ? b.integerTensor({}, step) : held[0], truth(b)};
    inputs.append(invariants.addTo(opened));
    size_t count = inputs.size() - kOwn;
    Tensors outputs = node.subgraph("body", inputs);
    require(outputs.size() > count, "its body gives {0} outputs, but needs {1}", outputs.size(),
            count + 1);
    // With no initial condition the specification ignores this one, but ONNX Runtime heeds it.
    Iteration next{
        {b.map(held[0], [](const Scalar &done) { return done + 1; }), asCondition(b, outputs[0])}};
    runsToLimit &= knownTruth(b, next.carried[1]) == true;
    require(limit || !runsToLimit, "it has no trip count and its condition is always true");
    Tensors values = invariants.removeFrom(ArrayRef(outputs).slice(1, count));
    auto isUnchanged = [](const Tensor &x, const Tensor &y) {
      return y.isTensor() && x.shape == y.shape;
    };
    if (mayUnroll && !llvm::equal(opened, values, isUnchanged))
      node.owner().conditions->note(node.place() + " changes shapes");
    next.carried.append(carried.close(b, held.drop_front(kOwn), opened, values));
    if (rows)
      for (const Tensor &row : onlyTensors(Tensors(ArrayRef(outputs).drop_front(count + 1))))
        next.rows.emplace_back(row, step);
    return next;
  }

  Node &node;
  std::optional<Tensor> limit;
  /// The trip count if it is a size, and the rows that a scan output has room for.
  std::optional<Dim> most, rows;
  bool mayUnroll, runsToLimit;
  Tensors origins;
  Invariants invariants;
  CarriedValues carried;
  Tensors initial;
};

Tensor importLoop(Node &node) {
  std::optional<Tensor> limit;
  if (node.hasInput(0))
    limit = node.cast(node.scalarInput(0), DType::I64);
  std::optional<Dim> most = mostIterations(node, limit);
  Tensor condition = node.hasInput(1) ? asCondition(node, node.input(1)) : truth(node);
  Tensors values;
  for (int64_t i = 2; i < node.numInputs(); ++i)
    values.push_back(node.anyInput(i));
  std::optional<int64_t> copies = countToUnroll(node, most, condition);
  if (copies && (node.owner().conditions->isNoted(node.place() + " changes shapes") ||
                 !llvm::all_of(values, std::mem_fn(&Tensor::isTensor))))
    return unrollLoop(node, *copies);
  return LoopImporter(node, limit, most, condition, values, copies.has_value()).run();
}

/// The elements of `x` at one position of `axis`, without that axis.
Tensor pick(Builder &b, const Tensor &x, int64_t axis, const Dim &position) {
  Shape shape = x.shape;
  shape.erase(shape.begin() + axis);
  return b.reshape(b.sliceAxis(x, axis, position, 1), shape);
}

Integers listAttribute(Node &node, StringRef name, size_t count) {
  Integers values = node.integers(name, Integers(count, 0));
  require(values.size() == count, "{0} has {1} values, but needs {2}", name, values.size(), count);
  return values;
}

Tensors scanSequences(Node &node, Builder &outer, ArrayRef<Tensor> states,
                      ArrayRef<Tensor> sequences) {
  Integers axes = listAttribute(node, "scan_input_axes", sequences.size());
  Integers isReversed = listAttribute(
      node, node.opset() < 9 ? "directions" : "scan_input_directions", sequences.size());
  for (auto [axis, x] : llvm::zip(axes, sequences))
    axis = normalizeAxis(axis, x.rank());
  Dim length = sequences[0].shape[axes[0]];
  for (auto [axis, x] : llvm::zip(axes, sequences))
    require(mustEqual(x.shape[axis], length), "its sequences have different lengths, {0} and {1}",
            length, x.shape[axis]);

  Tensors results = repeat(outer, length, states, [&](Builder &b, const Dim &step, auto carried) {
    auto position = [&](int64_t reversed) { return reversed ? length - 1 - step : step; };
    Tensors inputs(carried);
    for (auto [x, axis, reversed] : llvm::zip(sequences, axes, isReversed))
      inputs.push_back(pick(b, x, axis, position(reversed)));
    Tensors outputs = onlyTensors(node.subgraph("body", inputs));
    require(outputs.size() >= states.size(), "its body gives {0} outputs for {1} states",
            outputs.size(), states.size());
    Iteration next{Tensors(ArrayRef(outputs).take_front(states.size()))};
    ArrayRef<Tensor> rows = ArrayRef(outputs).drop_front(states.size());
    for (auto [row, reversed] :
         llvm::zip(rows, listAttribute(node, "scan_output_directions", rows.size())))
      next.rows.emplace_back(row, position(reversed));
    return next;
  });
  MutableArrayRef<Tensor> stacks = MutableArrayRef(results).drop_front(states.size());
  for (auto [stack, axis] :
       llvm::zip(stacks, listAttribute(node, "scan_output_axes", stacks.size())))
    stack = moveAxis(outer, stack, 0, normalizeAxis(axis, stack.rank()));
  return results;
}

Tensor importScan(Node &node) {
  // At opset 8 the first input is the lengths of the sequences, and every tensor has a batch axis.
  bool isBatched = node.opset() < 9;
  Tensors inputs;
  for (int64_t i = isBatched; i < node.numInputs(); ++i)
    inputs.push_back(node.inputOfRank(i, isBatched));
  int64_t sequences = node.integer("num_scan_inputs");
  require(sequences >= 1 && sequences <= std::ssize(inputs),
          "num_scan_inputs is {0}, but it has {1} inputs", sequences, inputs.size());
  auto scan = [&](Builder &b, ArrayRef<Tensor> all) {
    return scanSequences(node, b, all.drop_back(sequences), all.take_back(sequences));
  };
  if (!isBatched)
    return setOutputs(node, scan(node, inputs));

  Dim batch = inputs[0].shape[0];
  return setOutputs(node, repeat(node, batch, {}, [&](Builder &b, const Dim &item, auto) {
                      Tensors slices;
                      for (const Tensor &x : inputs) {
                        require(mustEqual(x.shape[0], batch),
                                "its inputs have different batch sizes");
                        slices.push_back(pick(b, x, 0, item));
                      }
                      Iteration next;
                      for (const Tensor &result : scan(b, slices))
                        next.rows.emplace_back(result, item);
                      return next;
                    }));
}

} // namespace

void addControlFlowOperators(OperatorTable &table) {
  table["If"] = importIf;
  table["Loop"] = importLoop;
  table["Scan"] = importScan;
}

} // namespace ferrule::importer
