// The walk over one subgraph.
#pragma once

#include "import/build/Regions.h"
#include "import/tflite/States.h"

#include "llvm/ADT/StringSet.h"

namespace ferrule::importer::tflite {

/// What the subgraphs of one model share.
struct ModelImport {
  const ModelFile &file;
  Function &function;
  States states;
  bool keepsRounding, dropsBoundaries;
  int64_t nodeCount = 0, depth = 0;
  /// Whether this is the subgraph that runs once, to give variables their initial values.
  bool isInitializing = false;
  bool spendsMemory;
  /// Whether an input has another shape than the file's, whose shapes then no longer hold.
  bool isResized = false;
  bool hasFailed = false;
  llvm::StringSet<> nodeNames;

  /// Reports a refusal as an error at `loc`, and says whether there was none.
  bool attempt(mlir::Location loc, llvm::function_ref<void()> action);
};

class GraphImporter {
public:
  GraphImporter(ModelImport &model, int64_t number)
      : model(model), graph(model.file.graph(number)), number(number) {}

  /// Imports subgraph `number` at the function's insertion point, and gives its outputs.
  static Tensors call(ModelImport &model, Builder &builder, int64_t number,
                      llvm::ArrayRef<Tensor> arguments);

  /// With `wanted`, only the operators that those tensors need, and those that write variables.
  void importOperators(llvm::ArrayRef<int32_t> wanted = {});

  [[nodiscard]] const file::Tensor &declared(int64_t index) const {
    return *entryOf(graph.tensors(), index, "tensor");
  }
  [[nodiscard]] ModelTensor describe(int64_t index) const;
  [[nodiscard]] std::string nameOf(int64_t index) const;
  ModelTensor read(Builder &builder, int64_t index);
  /// Holds `value` to the type and the shape that the file declares.
  void define(Builder &builder, int64_t index, Tensor value);

  ModelImport &model;
  const file::Graph &graph;
  /// For each tensor that is a handle, the name of its variable.
  std::map<int64_t, std::string> handles;

private:
  void importOperator(const file::Operator &op);
  [[nodiscard]] llvm::SmallVector<const file::Operator *>
  neededFor(llvm::ArrayRef<int32_t> wanted) const;

  int64_t number;
  std::map<int64_t, ModelTensor> values;
};

} // namespace ferrule::importer::tflite
