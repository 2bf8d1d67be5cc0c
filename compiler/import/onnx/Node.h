// One ONNX node as an operator's import sees it: inputs, attributes, and a builder at its location.
#pragma once

#include "import/onnx/TensorReader.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SmallBitVector.h"

namespace onnx {
class AttributeProto;
class GraphProto;
} // namespace onnx

namespace ferrule::importer {

using Attributes = llvm::MapVector<llvm::StringRef, const onnx::AttributeProto *>;

/// Accessors refuse what is missing or of the wrong kind. They also note what was read: an input or
/// attribute that the import never looked at may change the meaning, so it is refused afterwards.
class Node : public Builder {
public:
  struct Contents {
    int64_t opset;
    /// Null where an optional input is left out.
    llvm::SmallVector<std::optional<Tensor>, 4> inputs;
    Attributes attributes;
    /// For each output, whether anything reads it.
    llvm::SmallVector<bool> isOutputUsed;
    /// Where external data lies.
    const DataFolder *folder = nullptr;
    std::string place;
    bool isDivisor = false;
    /// Imports a graph that an attribute holds, where the function's builder inserts.
    std::function<llvm::SmallVector<Tensor, 2>(llvm::StringRef name, const onnx::GraphProto &,
                                               llvm::ArrayRef<Tensor>)>
        importGraph;
  };

  Node(const Builder &builder, Contents contents);

  /// The version of the node's domain that the model imports.
  [[nodiscard]] int64_t opset() const { return contents.opset; }

  /// Where it stands among the graphs and calls that hold it.
  [[nodiscard]] const std::string &place() const { return contents.place; }

  [[nodiscard]] int64_t numInputs() const { return std::ssize(contents.inputs); }
  [[nodiscard]] bool hasInput(int64_t i) const { return i < numInputs() && contents.inputs[i]; }
  const Tensor &input(int64_t i);
  /// A tensor, a sequence or an optional.
  const Tensor &anyInput(int64_t i);
  const Tensor &sequenceInput(int64_t i);
  const Tensor &floatInput(int64_t i);
  const Tensor &inputOfRank(int64_t i, int64_t least, int64_t most = INT64_MAX);
  std::optional<Tensor> optionalInput(int64_t i);
  /// An input of one element, as rank 0.
  Tensor scalarInput(int64_t i);
  /// At least one.
  llvm::SmallVector<Tensor, 2> allInputs();

  // Inputs whose values must be known at compile time. Only sizes may be symbolic.

  Shape sizesInput(int64_t i);
  Integers integersInput(int64_t i);
  int64_t integerInput(int64_t i);
  llvm::SmallVector<double> realsInput(int64_t i);
  [[noreturn]] void refuseUnknown(int64_t i);

  // Encoded types, which most operators never see.

  /// Gives each input its `arithmeticType`.
  void decodeInputs();
  /// The type that input `i` has in the model.
  DType storedType(int64_t i);
  /// Undoes for `result` what `decodeInputs` did to the type of input `i`.
  Tensor encodedLike(int64_t i, const Tensor &result);

  // Attributes. One without a default is required.

  [[nodiscard]] bool has(llvm::StringRef name) const { return contents.attributes.contains(name); }
  int64_t integer(llvm::StringRef name, std::optional<int64_t> fallback = std::nullopt);
  bool flag(llvm::StringRef name, bool fallback = false) { return integer(name, fallback) != 0; }
  float real(llvm::StringRef name, std::optional<float> fallback = std::nullopt);
  llvm::StringRef text(llvm::StringRef name);
  /// A string that is one of `choices`; the first is the default.
  llvm::StringRef choice(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> choices);
  Integers integers(llvm::StringRef name, std::optional<Integers> fallback = std::nullopt);
  llvm::SmallVector<double> reals(llvm::StringRef name);
  Tensor tensor(llvm::StringRef name);
  Tensor sparseTensor(llvm::StringRef name);
  llvm::SmallVector<llvm::StringRef> texts(llvm::StringRef name);
  /// Imports the graph in attribute `name` on `inputs`, and gives its outputs.
  llvm::SmallVector<Tensor, 2> subgraph(llvm::StringRef name, llvm::ArrayRef<Tensor> inputs);
  /// Whether the graph in attribute `name` gives one of its inputs, unchanged, as an output.
  bool passesOn(llvm::StringRef name, int input, int output);
  /// For attributes that have no bearing on inference with the types that we support.
  void ignore(llvm::ArrayRef<llvm::StringRef> names);

  /// A list that was the attribute `name` until opset `since` made it input `i`.
  std::optional<Integers> movedIntegers(llvm::StringRef name, int64_t since, int64_t i);

  [[nodiscard]] int64_t numOutputs() const { return std::ssize(outputs); }
  [[nodiscard]] bool needsOutput(int64_t i) const {
    return i < numOutputs() && contents.isOutputUsed[i];
  }
  /// Whether the model divides by elements of the first output.
  [[nodiscard]] bool isDivisor() const { return contents.isDivisor; }
  void setOutput(int64_t i, const Tensor &tensor);
  [[nodiscard]] const std::optional<Tensor> &output(int64_t i) const { return outputs[i]; }

  /// The outputs, once everything has been read and every needed output is set.
  llvm::ArrayRef<std::optional<Tensor>> finish();

private:
  const onnx::AttributeProto &attribute(llvm::StringRef name, int kind);

  Contents contents;
  llvm::SmallVector<std::optional<Tensor>, 1> outputs;
  llvm::SmallVector<DType> storedTypes;
  llvm::SmallBitVector readInputs;
  llvm::DenseSet<llvm::StringRef> readAttributes;
};

} // namespace ferrule::importer
