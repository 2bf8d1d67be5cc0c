// One operator of a subgraph, as its importer sees it.
#pragma once

#include "import/tflite/GraphImporter.h"

namespace ferrule::importer::tflite {

class Node;

/// The ways to import an operator. Each gives its first output.
struct Importer {
  /// In floats, or in integers that stand for themselves. Where a model is quantised and `exact`
  /// does not serve, this form is put between dequantizes and a quantize.
  std::function<Tensor(Node &)> plain;
  /// In TensorFlow Lite Micro's arithmetic, for a first input of quantised int8 or int16. It gives
  /// null for operands that Micro has no kernel for.
  std::function<std::optional<Tensor>(Node &)> exact;
  /// Whether `plain` takes and gives quantised integers as they are stored.
  bool takesStored = false;
  /// Whether `exact` is also how LiteRT computes on uint8, which Micro does not take.
  bool servesUnsigned = true;
};

class Node : public Builder {
public:
  Node(GraphImporter &graph, const file::Operator &op, mlir::Location loc)
      : Builder(graph.model.function, loc), graph(graph), op(op), inputs(listOf(op.inputs())),
        outputs(listOf(op.outputs())) {}

  void import(const Importer &importer);

  [[nodiscard]] int64_t inputCount() const { return std::ssize(inputs); }
  [[nodiscard]] int64_t outputCount() const { return std::ssize(outputs); }
  [[nodiscard]] bool hasInput(int64_t i) const { return i < inputCount() && inputs[i] >= 0; }
  [[nodiscard]] int64_t inputIndex(int64_t i) const;
  [[nodiscard]] int64_t outputIndex(int64_t i) const;

  /// Input `i` as the file has it.
  ModelTensor stored(int64_t i);
  /// `x` as the form that is being built takes it: dequantised, if that form is in floats.
  ModelTensor seen(const ModelTensor &x) { return isInFloats ? ModelTensor{dequantize(x)} : x; }
  ModelTensor input(int64_t i) { return seen(stored(i)); }
  /// Refuses another rank, or no elements.
  ModelTensor input(int64_t i, int64_t rank);
  /// The elements of input `i`, which must be known at compile time.
  Integers integers(int64_t i);
  int64_t integer(int64_t i);
  /// What the file declares of output `i`.
  [[nodiscard]] ModelTensor output(int64_t i = 0) const { return graph.describe(outputIndex(i)); }
  /// For the outputs after the first.
  void setOutput(int64_t i, const Tensor &value);
  /// Gives input `i`, a variable, its value for the next run.
  void update(int64_t i, const Tensor &value);

  /// The options that `get` picks, which are all at their defaults if the file has none.
  template <typename Table>
  const Table &options(const Table *(file::Operator::*get)() const) const {
    const Table *table = (op.*get)();
    return table ? *table : *reinterpret_cast<const Table *>(emptyTable());
  }

  Tensor dequantize(const ModelTensor &x);
  /// Floats as the integers of `like`, with ties to even.
  Tensor quantize(const Tensor &x, const ModelTensor &like);
  [[nodiscard]] bool keepsRounding() const { return graph.model.keepsRounding; }
  /// Says in the summary that this node's results may differ from TensorFlow Lite Micro's.
  void noteInexact(llvm::StringRef why = "rounds a float result");

  GraphImporter &graph;

private:
  static const void *emptyTable();
  [[nodiscard]] std::string stateName(int64_t i) const;
  [[nodiscard]] bool isQuantized(int64_t i) const;

  const file::Operator &op;
  llvm::SmallVector<int32_t> inputs, outputs;
  bool isInFloats = false;
};

} // namespace ferrule::importer::tflite
