#include "import/onnx/SeedInput.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"

namespace ferrule::importer {
namespace {

bool drawsRandomNumbers(const onnx::NodeProto &node) {
  constexpr llvm::StringLiteral kOperators[] = {"Bernoulli",     "Multinomial",
                                                "RandomNormal",  "RandomNormalLike",
                                                "RandomUniform", "RandomUniformLike"};
  return (node.domain().empty() || node.domain() == "ai.onnx") &&
         llvm::is_contained(kOperators, node.op_type());
}

void findRandomNodes(onnx::GraphProto &graph, std::vector<onnx::NodeProto *> &found,
                     llvm::StringSet<> &names) {
  for (const onnx::ValueInfoProto &input : graph.input())
    names.insert(input.name());
  for (const onnx::TensorProto &initializer : graph.initializer())
    names.insert(initializer.name());
  for (onnx::NodeProto &node : *graph.mutable_node()) {
    names.insert_range(node.output());
    if (drawsRandomNumbers(node))
      found.push_back(&node);
    for (onnx::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        findRandomNodes(*attribute.mutable_g(), found, names);
  }
}

} // namespace

void addSeedInput(onnx::GraphProto &graph) {
  std::vector<onnx::NodeProto *> nodes;
  llvm::StringSet<> names;
  findRandomNodes(graph, nodes, names);
  if (nodes.empty())
    return;
  std::string name = "seed";
  while (names.contains(name))
    name += "_";
  for (onnx::NodeProto *node : nodes)
    node->add_input(name);
  onnx::ValueInfoProto &input = *graph.add_input();
  input.set_name(name);
  onnx::TypeProto::Tensor &type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(onnx::TensorProto::INT64);
  type.mutable_shape();
}

} // namespace ferrule::importer
