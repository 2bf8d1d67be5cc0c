// Which part of a graph is imported, for --outputs and --state.
#pragma once

#include "import/onnx/Import.h"
#include "import/onnx/onnx.pb.h"

namespace ferrule::importer {

/// The names that `node` reads: its inputs, and those of enclosing graphs that its subgraphs use.
llvm::SmallVector<llvm::StringRef> namesReadBy(const onnx::NodeProto &node);

struct StatePair {
  std::string input, output;
};

/// Makes the outputs of `graph` those that the caller gets, followed by each state's new value, and
/// gives the states. With `options.outputs`, it drops the nodes and inputs that are then needless.
llvm::SmallVector<StatePair> cutGraph(onnx::GraphProto &graph, const ImportOptions &options);

} // namespace ferrule::importer
