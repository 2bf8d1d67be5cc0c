// Sequences and optionals. Whether an optional is empty is known at compile time.
#include "import/build/LateChecks.h"
#include "import/build/Limits.h"
#include "import/build/PackedSequences.h"
#include "import/build/Rooms.h"
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/Composition.h"
#include "import/onnx/operators/Layers.h"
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

bool hasFixedPosition(Node &node, int64_t i) {
  std::optional<Shape> known = node.hasInput(i) ? node.knownSizes(node.scalarInput(i)) : Shape();
  return known && allFixed(*known);
}

/// Input 0, which is packed unless its length and the position in input `i` are both constants.
Tensor sequenceFor(Node &node, int64_t i) {
  const Tensor &sequence = node.sequenceInput(0);
  if (sequence.packedAxis || hasFixedPosition(node, i))
    return sequence;
  std::optional<Packing> packing = packingFor(sequence);
  if (!packing)
    node.refuseUnknown(i);
  return packed(node, sequence, *packing);
}

Tensor between(Builder &b, const Tensor &x, int64_t axis, const Tensor &start, const Tensor &end) {
  return outputOf(b, "Slice",
                  {x, b.reshape(start, {1}), b.reshape(end, {1}), b.integerTensor({1}, {axis})});
}

/// Where each item of a joined sequence starts, and then where the last one ends.
Tensor boundariesOf(Builder &b, const Tensor &sequence) {
  return b.concat({b.integerTensor({1}, {0}), sequence.items->back()}, 0);
}

Tensor importSequenceAt(Node &node) {
  Tensor sequence = sequenceFor(node, 1);
  ArrayRef<Tensor> items = *sequence.items;
  if (!sequence.packedAxis)
    return items[itemPosition(node, 1, std::ssize(items), std::ssize(items) - 1)];
  Tensor picked = outputOf(node, "Gather", {items.back(), node.scalarInput(1)});
  if (sequence.packedAxis == Packing::kStacked)
    return picked;
  Tensor starts = node.sliceAxis(boundariesOf(node, sequence), 0, 0, lengthOf(sequence));
  return between(node, items[0], *sequence.packedAxis,
                 outputOf(node, "Gather", {starts, node.scalarInput(1)}), picked);
}

/// A stacked sequence with `added` in place of `dropped` rows, from the position in input `i` on.
Tensor spliceRows(Node &node, const Tensor &sequence, int64_t i, int64_t dropped,
                  ArrayRef<Tensor> added) {
  if (sequence.packedAxis != Packing::kStacked)
    refuseOutright("a sequence whose items differ in shape can change only at its end, unless its "
                   "length and the position are constants{0}",
                   originOf(node, node.input(i)));
  const Tensor &rows = sequence.items->front();
  Dim length = lengthOf(sequence);
  Tensor place = node.map(node.cast(node.scalarInput(i), DType::I64), [&](const Scalar &given) {
    return select(given < 0, given + length, given);
  });
  Scalar at = node.load(place, {});
  checkOnData(node, (at >= 0) & (at <= length - dropped), "the position must be in the sequence");
  Tensors parts{rows};
  if (!added.empty())
    parts.push_back(stacked(node, added, 0));
  Tensor sources = node.compute({length + std::ssize(added) - dropped}, {place}, [&](Scalars e) {
    Scalar row = node.index(0).to(DType::I64);
    Scalar later = added.empty() ? row + 1 : select(equal(row, e[0]), length, row - 1);
    return select(row < e[0], row, later);
  });
  return packedSequence(Packing::kStacked,
                        outputOf(node, "Gather", {node.concat(parts, 0), sources}));
}

Tensor appendPacked(Builder &b, const Tensor &sequence, const Tensor &item) {
  ArrayRef<Tensor> parts = *sequence.items;
  int64_t axis = *sequence.packedAxis;
  if (axis == Packing::kStacked)
    return packedSequence(axis, b.concat({parts[0], stacked(b, item, 0)}, 0));
  Tensor joined = b.concat({parts[0], item}, axis);
  return packedSequence(
      axis, {joined, b.concat({parts[1], b.integerTensor({1}, joined.shape[axis])}, 0)});
}

Tensor importSequenceInsert(Node &node) {
  Tensor sequence = sequenceFor(node, 2);
  const Tensor &item = node.input(1);
  if (sequence.packedAxis && node.hasInput(2))
    return spliceRows(node, sequence, 2, 0, item);
  if (sequence.packedAxis) {
    std::optional<Packing> packing = packingFor({sequence, Tensor::sequence(item.type, item)});
    return appendPacked(node, packing ? packed(node, sequence, *packing) : sequence, item);
  }
  Items items(*sequence.items);
  int64_t count = std::ssize(items);
  if (count >= kMaxUnrolled)
    refuseOutright("the sequence is above the limit of {0} tensors", kMaxUnrolled);
  items.insert(items.begin() + (node.hasInput(2) ? itemPosition(node, 2, count, count) : count),
               item);
  // Exporters leave the type of an empty sequence at its default.
  return Tensor::sequence(item.type, items);
}

Tensor importSequenceErase(Node &node) {
  Tensor sequence = sequenceFor(node, 1);
  Items items(*sequence.items);
  Dim length = lengthOf(sequence);
  require(mustBeAtMost(1, length), "the sequence is empty");
  if (!sequence.packedAxis) {
    int64_t count = std::ssize(items);
    items.erase(items.begin() +
                (node.hasInput(1) ? itemPosition(node, 1, count, count - 1) : count - 1));
    return Tensor::sequence(sequence.type, items);
  }
  if (node.hasInput(1))
    return spliceRows(node, sequence, 1, 1, {});
  if (sequence.packedAxis != Packing::kStacked)
    items[0] = between(node, items[0], *sequence.packedAxis, node.integerTensor({}, {0}),
                       node.sliceAxis(boundariesOf(node, sequence), 0, length - 1, 1));
  items.back() = node.sliceAxis(items.back(), 0, 0, length - 1);
  return packedSequence(*sequence.packedAxis, items);
}

/// The parts of `x`, if only a run knows how many there are or how long each is.
std::optional<Tensor> splitAtRunTime(Node &node, const Tensor &x, int64_t axis, bool dropsAxis) {
  const Dim &total = x.shape[axis];
  if (node.hasInput(1) && node.input(1).rank() > 0) {
    if (node.knownSizes(node.input(1)))
      return std::nullopt;
    Tensor lengths = node.cast(node.inputOfRank(1, 1, 1), DType::I64);
    checkOnData(node, equal(node.load(reduceSum(node, lengths, 0), {}), total),
                llvm::formatv("the parts must have {0} elements in all", total));
    return packedSequence(axis,
                          {x, outputOf(node, "CumSum", {lengths, node.integerTensor({}, {0})})});
  }
  std::optional<int64_t> step = node.hasInput(1) ? node.sizesInput(1).front().constant() : 1;
  if (step < 1 || total.ceilDiv(*step).constant())
    return std::nullopt;
  if (step > 1)
    return packedSequence(axis, {x, node.generate({total.ceilDiv(*step)}, [&](Scalars i) {
                                   return minimum((i[0].to(DType::I64) + 1) * *step, total);
                                 })});
  Tensor rows = moveAxis(node, x, axis, 0);
  Shape shape = rows.shape;
  if (!dropsAxis)
    shape.insert(shape.begin() + axis + 1, 1);
  return packedSequence(Packing::kStacked, node.reshape(rows, shape));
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
  if (std::optional<Tensor> sequence = splitAtRunTime(node, x, axis, dropsAxis))
    return *sequence;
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

/// The items of a packed sequence as rows. The run checks that joined ones have one shape.
Tensor rowsOf(Builder &b, const Tensor &sequence) {
  ArrayRef<Tensor> parts = *sequence.items;
  int64_t axis = *sequence.packedAxis;
  if (axis == Packing::kStacked)
    return parts[0];
  Dim length = lengthOf(sequence);
  require(mustBeAtMost(1, length), "the sequence is empty");
  Shape shape = parts[0].shape;
  Dim size = b.sizeFromData(b.load(parts[1], {0}), shape[axis]);
  Tensor areEven = b.accumulate({length}, 0, {parts[1]}, b.scalar(DType::Bool, true),
                                [&](const Scalar &all, Scalars e) {
                                  return all & equal(e[0], (b.index(0).to(DType::I64) + 1) * size);
                                });
  checkOnData(b, b.load(areEven, {}), "the items of the sequence must have one shape");
  // A copy and no reshape, whose own check would come before that one.
  shape[axis] = size;
  shape.insert(shape.begin(), length);
  return b.generate(shape, [&](Scalars i) {
    SmallVector<Scalar> source(i.drop_front());
    source[axis] = i[0] * size + source[axis];
    return b.load(parts[0], source);
  });
}

Tensor importConcatFromSequence(Node &node) {
  const Tensor &sequence = node.sequenceInput(0);
  ArrayRef<Tensor> items = *sequence.items;
  require(!items.empty(), "the sequence is empty");
  bool addsAxis = node.flag("new_axis");
  int64_t rank = items.front().rank() - (sequence.packedAxis == Packing::kStacked);
  int64_t axis = normalizeAxis(node.integer("axis"), rank + addsAxis);
  if (!sequence.packedAxis)
    return addsAxis ? stacked(node, items, axis) : node.concat(items, axis);
  if (sequence.packedAxis == axis && !addsAxis)
    return items.front();
  Tensor rows = rowsOf(node, sequence);
  return addsAxis ? moveAxis(node, rows, 0, axis) : joinedRows(node, rows, axis);
}

/// SequenceMap as a loop, if the length is no constant.
Tensor mapRows(Node &node) {
  Dim length = lengthOf(node.sequenceInput(0));
  Tensors operands;
  for (int64_t i = 0; i < node.numInputs(); ++i) {
    const Tensor &x = node.anyInput(i);
    require(!x.items || (x.packedAxis && mustEqual(lengthOf(x), length)),
            "its sequences differ in length");
    operands.push_back(x.items ? rowsOf(node, x) : x);
  }
  Tensors stacks = repeat(node, length, {}, [&](Builder &b, const Dim &step, auto) {
    Tensors inputs = operands;
    for (int64_t i = 0; i < node.numInputs(); ++i)
      if (node.anyInput(i).items)
        inputs[i] = b.reshape(b.sliceAxis(inputs[i], 0, step, 1),
                              Shape(ArrayRef(inputs[i].shape).drop_front()));
    Iteration next;
    for (const Tensor &row : node.subgraph("body", inputs)) {
      require(row.isTensor(), "its body must give tensors");
      next.rows.emplace_back(row, step);
    }
    return next;
  });
  require(node.numOutputs() > 0 && std::ssize(stacks) == node.numOutputs(),
          "it has {0} outputs, but its body gives {1}", node.numOutputs(), stacks.size());
  for (int64_t i = 0; i < node.numOutputs(); ++i)
    node.setOutput(i, packedSequence(Packing::kStacked, stacks[i]));
  return *node.output(0);
}

Tensor importSequenceMap(Node &node) {
  if (node.sequenceInput(0).packedAxis)
    return mapRows(node);
  size_t count = node.sequenceInput(0).items->size();
  require(count > 0 && node.numOutputs() > 0, "the sequence is empty");
  std::vector<Items> results(node.numOutputs());
  for (size_t k = 0; k < count; ++k) {
    Items inputs;
    for (int64_t i = 0; i < node.numInputs(); ++i) {
      const Tensor &x = node.anyInput(i);
      require(!x.items || (!x.packedAxis && x.items->size() == count),
              "its sequences differ in length");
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
    return node.integerTensor({}, {lengthOf(node.sequenceInput(0))});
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
