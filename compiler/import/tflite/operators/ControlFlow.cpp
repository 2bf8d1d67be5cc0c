// Subgraphs, and the variables that they share.
#include "import/tflite/operators/Operators.h"

#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

Tensors inputsFrom(Node &node, int64_t first) {
  Tensors tensors;
  for (int64_t i = first; i < node.inputCount(); ++i)
    tensors.push_back(node.input(i));
  return tensors;
}

Tensor setOutputs(Node &node, ArrayRef<Tensor> results) {
  require(std::ssize(results) == node.outputCount(), "it has {0} outputs, and its subgraph {1}",
          node.outputCount(), results.size());
  for (auto [i, result] : llvm::enumerate(results))
    node.setOutput(static_cast<int64_t>(i), result);
  return {};
}

Scalar conditionIn(Builder &b, ArrayRef<Tensor> tensors) {
  require(tensors.size() == 1 && tensors[0].hasOneElement(), "the condition must be one bool");
  return b.load(b.reshape(tensors[0], {}), {});
}

Tensor importIf(Node &node) {
  const file::TwoGraphs &sides = node.options(&file::Operator::options_as_If);
  Tensors arguments = inputsFrom(node, 1);
  auto side = [&](int32_t number) {
    return [&, number](Builder &b) {
      return GraphImporter::call(node.graph.model, b, number, arguments);
    };
  };
  Scalar condition = conditionIn(node, Tensor(node.input(0)));
  return setOutputs(node, branch(node, condition, side(sides.first()), side(sides.second())));
}

Tensor importWhile(Node &node) {
  const file::TwoGraphs &graphs = node.options(&file::Operator::options_as_While);
  ModelImport &model = node.graph.model;
  auto test = [&](Builder &b, ArrayRef<Tensor> carried) {
    return conditionIn(b, GraphImporter::call(model, b, graphs.first(), carried));
  };
  auto body = [&](Builder &b, ArrayRef<Tensor> carried) {
    Tensors next = GraphImporter::call(model, b, graphs.second(), carried);
    require(next.size() == carried.size(), "its body takes {0} tensors and gives {1}",
            carried.size(), next.size());
    for (auto [tensor, old] : llvm::zip(next, carried))
      tensor = b.reshape(tensor, old.shape);
    return Iteration{next};
  };
  return setOutputs(node, repeatWhile(node, 1, inputsFrom(node, 0), test, body));
}

Tensor importCallOnce(Node &node) {
  ModelImport &model = node.graph.model;
  bool outer = std::exchange(model.isInitializing, true);
  llvm::scope_exit restore([&] { model.isInitializing = outer; });
  GraphImporter::call(model, node, node.options(&file::Operator::options_as_CallOnce).graph(), {});
  return {};
}

Tensor importVarHandle(Node &node) {
  const file::Variable &variable = node.options(&file::Operator::options_as_Variable);
  StringRef container = textOf(variable.container());
  node.graph.handles[node.outputIndex(0)] =
      (container + (container.empty() ? "" : "/") + textOf(variable.name())).str();
  return {};
}

const std::string &variableOf(Node &node) {
  auto found = node.graph.handles.find(node.inputIndex(0));
  require(found != node.graph.handles.end(), "input 0 does not come from a VAR_HANDLE");
  return found->second;
}

Tensor importReadVariable(Node &node) {
  require(!node.graph.model.isInitializing, "an initial value cannot depend on a variable");
  return node.graph.model.states.read(node, variableOf(node), node.output());
}

Tensor importAssignVariable(Node &node) {
  ModelImport &model = node.graph.model;
  if (model.isInitializing)
    model.states.initialize(variableOf(node), node.folded(node.input(1)));
  else
    model.states.write(node, variableOf(node), node.input(1));
  return {};
}

} // namespace

void addControlFlow(OperatorTable &table) {
  using enum file::Code;
  table.insert({
      {ASSIGN_VARIABLE, onStored(importAssignVariable)},
      {CALL_ONCE, onStored(importCallOnce)},
      {IF, onStored(importIf)},
      {READ_VARIABLE, onStored(importReadVariable)},
      {VAR_HANDLE, onStored(importVarHandle)},
      {WHILE, onStored(importWhile)},
  });
}

} // namespace ferrule::importer::tflite
