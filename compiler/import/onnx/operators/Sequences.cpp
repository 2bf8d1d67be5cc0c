// Sequences, whose lengths are known at compile time, and optionals, of which the same is true.
#include "import/build/Limits.h"
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/Composition.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

using Items = SmallVector<Tensor, 0>;

/// Input `i` as a position from 0 to `last`. A negative one counts back from `count`.
int64_t itemPosition(Node &node, int64_t i, int64_t count, int64_t last) {
  int64_t given = node.integerInput(i);
  int64_t position = given < 0 ? given + count : given;
  require(position >= 0 && position <= last, "position {0} is outside a sequence of {1}", given,
          count);
  return position;
}

Tensor stacked(Builder &b, ArrayRef<Tensor> items, int64_t axis) {
  Items parts;
  for (const Tensor &item : items) {
    Shape shape = item.shape;
    shape.insert(shape.begin() + normalizeAxis(axis, item.rank() + 1), 1);
    parts.push_back(b.reshape(item, shape));
  }
  return b.concat(parts, normalizeAxis(axis, parts.front().rank()));
}

Tensor importSequenceAt(Node &node) {
  ArrayRef<Tensor> items = node.sequenceInput(0);
  Tensor position = node.scalarInput(1);
  std::optional<Shape> known = node.knownSizes(position);
  auto isLikeFirst = [&](const Tensor &item) { return item.shape == items.front().shape; };
  if (!(known && allFixed(*known)) && !items.empty() && llvm::all_of(items, isLikeFirst))
    return outputOf(node, "Gather", {stacked(node, items, 0), position});
  return items[itemPosition(node, 1, std::ssize(items), std::ssize(items) - 1)];
}

Tensor importSequenceInsert(Node &node) {
  Items items(node.sequenceInput(0));
  int64_t count = std::ssize(items);
  if (count >= kMaxUnrolled)
    refuseOutright("the sequence is above the limit of {0} tensors", kMaxUnrolled);
  items.insert(items.begin() + (node.hasInput(2) ? itemPosition(node, 2, count, count) : count),
               node.input(1));
  // Exporters leave the type of an empty sequence at its default.
  return Tensor::sequence(node.input(1).type, items);
}

Tensor importSequenceErase(Node &node) {
  Items items(node.sequenceInput(0));
  int64_t count = std::ssize(items);
  require(count > 0, "the sequence is empty");
  items.erase(items.begin() +
              (node.hasInput(1) ? itemPosition(node, 1, count, count - 1) : count - 1));
  return Tensor::sequence(node.anyInput(0).type, items);
}

Shape partLengths(Node &node, const Dim &total) {
  if (node.hasInput(1) && node.input(1).rank() > 0)
    return node.sizesInput(1);
  Dim step = node.hasInput(1) ? node.sizesInput(1).front() : 1;
  require(mustBeAtMost(1, step), "cannot split into parts of {0}", step);
  std::optional<Dim> parts =
      step.constant() ? total.ceilDiv(*step.constant()) : total.divideExactly(step);
  int64_t count = fixedSize(parts.value_or(step), "the length of the sequence");
  if (count > kMaxUnrolled)
    refuseOutright("the sequence is above the limit of {0} tensors", kMaxUnrolled);
  Shape lengths(count, step);
  if (count > 0)
    lengths.back() = total - step * (count - 1);
  return lengths;
}

Tensor importSplitToSequence(Node &node) {
  const Tensor &x = node.input(0);
  int64_t axis = normalizeAxis(node.integer("axis", 0), x.rank());
  bool dropsAxis = !node.flag("keepdims", true) && !node.hasInput(1);
  Items items;
  Dim start;
  for (const Dim &length : partLengths(node, x.shape[axis])) {
    require(mustBeAtMost(0, length) && mustBeAtMost(start + length, x.shape[axis]),
            "a part of {0} from {1} on is outside a dimension of size {2}", length, start,
            x.shape[axis]);
    Tensor part = node.sliceAxis(x, axis, start, length);
    Shape shape = part.shape;
    if (dropsAxis)
      shape.erase(shape.begin() + axis);
    items.push_back(node.reshape(part, shape));
    start = start + length;
  }
  require(mustHaveValue(start, x.shape[axis]), "its parts have {0} of the {1} elements", start,
          x.shape[axis]);
  return Tensor::sequence(x.type, items);
}

Tensor importConcatFromSequence(Node &node) {
  ArrayRef<Tensor> items = node.sequenceInput(0);
  require(!items.empty(), "the sequence is empty");
  int64_t axis = node.integer("axis");
  return node.flag("new_axis") ? stacked(node, items, axis)
                               : node.concat(items, normalizeAxis(axis, items.front().rank()));
}

Tensor importSequenceMap(Node &node) {
  size_t count = node.sequenceInput(0).size();
  require(count > 0 && node.numOutputs() > 0, "the sequence is empty");
  std::vector<Items> results(node.numOutputs());
  for (size_t k = 0; k < count; ++k) {
    Items inputs;
    for (int64_t i = 0; i < node.numInputs(); ++i) {
      const Tensor &x = node.anyInput(i);
      require(!x.items || x.items->size() == count, "its sequences differ in length");
      inputs.push_back(x.items ? (*x.items)[k] : x);
    }
    SmallVector<Tensor, 2> outputs = node.subgraph("body", inputs);
    require(outputs.size() == results.size(), "it has {0} outputs, but its body gives {1}",
            results.size(), outputs.size());
    for (auto [items, output] : llvm::zip(results, outputs))
      items.push_back(output);
  }
  for (int64_t i = 0; i < node.numOutputs(); ++i)
    node.setOutput(i, Tensor::sequence(results[i].front().type, results[i]));
  return *node.output(0);
}

} // namespace

void addSequenceOperators(OperatorTable &table) {
  table["ConcatFromSequence"] = importConcatFromSequence;
  table["SequenceAt"] = importSequenceAt;
  table["SequenceConstruct"] = [](Node &node) {
    return Tensor::sequence(node.input(0).type, node.allInputs());
  };
  table["SequenceEmpty"] = [](Node &node) {
    return Tensor::sequence(dtypeFromOnnx(node.integer("dtype", 1)), {});
  };
  table["SequenceErase"] = importSequenceErase;
  table["SequenceInsert"] = importSequenceInsert;
  table["SequenceLength"] = [](Node &node) {
    return node.integerTensor({}, {std::ssize(node.sequenceInput(0))});
  };
  table["SequenceMap"] = importSequenceMap;
  table["SplitToSequence"] = importSplitToSequence;

  table["Optional"] = [](Node &node) {
    node.ignore({"type"});
    return node.hasInput(0) ? node.anyInput(0) : Tensor{.isAbsent = true};
  };
  table["OptionalGetElement"] = [](Node &node) {
    require(!node.anyInput(0).isAbsent, "the optional is empty");
    return node.anyInput(0);
  };
  table["OptionalHasElement"] = [](Node &node) {
    return node.fill({}, node.scalar(DType::Bool, node.hasInput(0) && !node.anyInput(0).isAbsent));
  };
}

} // namespace ferrule::importer
