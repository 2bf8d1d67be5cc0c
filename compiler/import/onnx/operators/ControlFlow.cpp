// If, Loop and Scan.
#include "import/build/GuardedBranch.h"
#include "import/build/Limits.h"
#include "import/onnx/operators/Operators.h"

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

/// For what is built once, and runs many times.
Tensors onlyTensors(const Tensors &values) {
  if (!llvm::all_of(values, std::mem_fn(&Tensor::isTensor)))
    refuseOutright("a loop can carry a sequence or an optional only if the number of its "
                   "iterations is a constant");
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
  if (!known || known->front().bounds().max > kMaxElements)
    return std::nullopt;
  if (known->front().bounds().max <= 0)
    return 0;
  return known->front().bounds().min >= 0 ? std::optional(known->front()) : std::nullopt;
}

/// The number of iterations, if it is a constant that is small enough to write them all out.
std::optional<int64_t> countToUnroll(Node &node, const std::optional<Dim> &most,
                                     const Tensor &condition) {
  std::optional<int64_t> count = most ? most->constant() : std::nullopt;
  return count && *count <= kMaxUnrolled && knownTruth(node, condition) == true ? count
                                                                                : std::nullopt;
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
      refuseOutright("it carries a sequence, or a value that changes its shape, so the data must "
                     "not decide when it stops");
    if (goesOn == false)
      break;
  }
  for (const Tensors &stack : stacks)
    carried.push_back(node.concat(stack, 0));
  return setOutputs(node, carried);
}

Tensor importLoop(Node &node) {
  std::optional<Tensor> limit;
  if (node.hasInput(0))
    limit = node.cast(node.scalarInput(0), DType::I64);
  std::optional<Dim> most = mostIterations(node, limit);
  // The loop carries its count and its condition before the model's own values.
  constexpr size_t kOwn = 2;
  Tensors initial{node.integerTensor({}, {0}),
                  node.hasInput(1) ? asCondition(node, node.input(1)) : truth(node)};
  for (int64_t i = 2; i < node.numInputs(); ++i)
    initial.push_back(node.anyInput(i));
  SizeConditions &conditions = *node.owner().conditions;
  std::optional<int64_t> copies = countToUnroll(node, most, initial[1]);
  if (copies && (conditions.isUnrolled(node.place()) ||
                 !llvm::all_of(initial, std::mem_fn(&Tensor::isTensor))))
    return unrollLoop(node, *copies);
  onlyTensors(initial);
  bool runsToLimit = knownTruth(node, initial[1]) == true;

  auto test = [&](Builder &b, ArrayRef<Tensor> carried) {
    Scalar goesOn = b.load(carried[1], {});
    if (!limit)
      return goesOn;
    Scalar count = b.load(carried[0], {});
    return goesOn & (count < b.load(*limit, {}));
  };
  auto body = [&](Builder &b, ArrayRef<Tensor> carried) {
    // As a size, the count lets a slice from i to i + 1 have a known length.
    Dim step =
        most && most->bounds().max > 1 ? b.sizeFromData(b.load(carried[0], {}), *most - 1) : 0;
    Tensors inputs{most ? b.integerTensor({}, step) : carried[0], truth(b)};
    llvm::append_range(inputs, carried.drop_front(kOwn));
    Tensors outputs = onlyTensors(node.subgraph("body", inputs));
    require(outputs.size() + 1 >= carried.size(), "its body gives {0} outputs, but needs {1}",
            outputs.size(), carried.size() - 1);
    // With no initial condition the specification ignores this one, but ONNX Runtime heeds it.
    Iteration next{{b.map(carried[0], [](const Scalar &count) { return count + 1; }),
                    asCondition(b, outputs[0])}};
    runsToLimit &= knownTruth(b, next.carried[1]) == true;
    require(limit || !runsToLimit, "it has no trip count and its condition is always true");
    llvm::append_range(next.carried, ArrayRef(outputs).slice(1, carried.size() - kOwn));
    auto haveOneShape = [](const Tensor &x, const Tensor &y) { return x.shape == y.shape; };
    if (copies && !llvm::equal(carried, next.carried, haveOneShape))
      conditions.unroll(node.place());
    for (const Tensor &row : ArrayRef(outputs).drop_front(carried.size() - 1))
      next.rows.emplace_back(row, step);
    if (!next.rows.empty() && limit && !node.knownSizes(*limit))
      node.sizesInput(0);
    require(next.rows.empty() || most,
            "it has scan outputs, so it needs a trip count that bounds their length");
    return next;
  };
  Tensors results = repeatWhile(node, most.value_or(0), initial, test, body);
  if (results.size() > initial.size() && most && !runsToLimit) {
    Dim count = node.sizeFromData(node.load(results[0], {}), *most);
    for (Tensor &stack : MutableArrayRef(results).drop_front(initial.size()))
      stack = node.sliceAxis(stack, 0, 0, count);
  }
  return setOutputs(node, ArrayRef(results).drop_front(kOwn));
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
       llvm::zip(stacks, listAttribute(node, "scan_output_axes", stacks.size()))) {
    Integers order = axisRange(1, stack.rank());
    order.insert(order.begin() + normalizeAxis(axis, stack.rank()), 0);
    stack = outer.transpose(stack, order);
  }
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
