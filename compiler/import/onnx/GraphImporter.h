// The walk over a graph's nodes.
#pragma once

#include "analysis/Sources.h"
#include "import/onnx/InputShapes.h"
#include "import/onnx/Node.h"
#include "import/onnx/RefusalList.h"
#include "import/onnx/onnx.pb.h"

#include "llvm/ADT/StringSet.h"

namespace ferrule::importer {

/// The initializers that have been read. They outlast an attempt at the import, since the model's
/// own copy of each is freed.
struct Weights {
  DataFolder folder;
  llvm::StringMap<Tensor> tensors;
  llvm::SmallVector<mlir::DenseResourceElementsAttr> blobs;
};

/// A refused node is reported and the walk goes on, so that one run lists every problem.
class GraphImporter {
public:
  GraphImporter(onnx::ModelProto &model, Function &function, const InputShapes &shapes,
                Weights &weights);

  /// Gives a graph input its value, or none if it was refused.
  void defineInput(llvm::StringRef name, std::optional<Tensor> tensor);
  void importNodes();
  /// The value of a graph output. Null if the reason for its absence was reported already.
  std::optional<Tensor> output(Builder &builder, llvm::StringRef name);

  /// Runs `action`, and notes its refusal at `loc`. That may throw `Retry` instead.
  bool attempt(mlir::Location loc, llvm::function_ref<void()> action);
  [[nodiscard]] bool hasFailed() const { return !refused.empty(); }
  [[nodiscard]] const RefusalList &refusals() const { return refused; }

private:
  using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
  using Opsets = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;

  /// The names of the main graph, of a subgraph, or of one call of a function.
  struct Scope {
    /// Null for a value whose producer was refused.
    llvm::StringMap<std::optional<Tensor>> values;
    llvm::StringMap<onnx::TensorProto *> initializers;
    /// The names that a node or the caller reads.
    llvm::StringSet<> used;
    /// Those whose elements a node divides by.
    llvm::StringSet<> divisors;
    /// A function's optional inputs that the call leaves out.
    llvm::StringSet<> absent;
    /// What a `ref_attr_name` refers to.
    Attributes attributes;
    const Opsets *opsets = nullptr;
    /// The call, if this is a function's body.
    const Source *caller = nullptr;
    int64_t depth = 0;
    /// For a subgraph: the scope whose names it also sees, and its own constants.
    Scope *enclosing = nullptr;
    llvm::StringMap<const onnx::TensorProto *> constants;
    llvm::StringMap<const onnx::SparseTensorProto *> sparseConstants;
    /// Starts the `Node::place` of each of its nodes.
    std::string place;
  };

  void importNodes(const Nodes &nodes, Scope &scope);
  void importNode(const onnx::NodeProto &proto, const Source &source, Scope &scope,
                  const std::string &place);
  void importCall(const onnx::NodeProto &proto, const onnx::FunctionProto &callee,
                  const Source &source, Scope &scope, const std::string &place);
  llvm::SmallVector<Tensor, 2> importSubgraph(Builder &builder, const onnx::GraphProto &graph,
                                              llvm::ArrayRef<Tensor> inputs, Scope &scope,
                                              const std::string &place);
  Source sourceOf(const onnx::NodeProto &proto, const Scope &scope);
  std::optional<Tensor> lookup(Builder &builder, llvm::StringRef name, Scope &scope);
  /// The same, with the sizes that the tensor has in the branch that is being built.
  std::optional<Tensor> operand(Builder &builder, llvm::StringRef name, Scope &scope);
  std::optional<Tensor> standIn(Builder &builder, llvm::StringRef name);

  onnx::ModelProto &model;
  Function &function;
  const InputShapes &shapes;
  Weights &weights;
  Scope main;
  /// By domain, name and overload.
  std::map<std::array<llvm::StringRef, 3>, const onnx::FunctionProto *> functions;
  llvm::StringMap<const onnx::ValueInfoProto *> declarations;
  /// How many nodes have asked for each name.
  llvm::StringMap<int64_t> nodeNames;
  int64_t nodeCount = 0;
  RefusalList refused;
};

} // namespace ferrule::importer
