#include "import/onnx/ExternalFiles.h"

#include "import/onnx/onnx.pb.h"

namespace ferrule {
namespace {

struct ExternalFileFinder {
  void visit(const onnx::TensorProto &tensor) {
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL)
      for (const onnx::StringStringEntryProto &entry : tensor.external_data())
        if (entry.key() == "location")
          files.insert(entry.value());
  }

  void visit(const onnx::SparseTensorProto &tensor) {
    visit(tensor.values());
    visit(tensor.indices());
  }

  void visit(const onnx::AttributeProto &attribute) {
    visit(attribute.t());
    visit(attribute.sparse_tensor());
    visit(attribute.g());
    visit(attribute.tensors());
    visit(attribute.sparse_tensors());
    visit(attribute.graphs());
  }

  void visit(const onnx::NodeProto &node) { visit(node.attribute()); }

  void visit(const onnx::GraphProto &graph) {
    visit(graph.initializer());
    visit(graph.sparse_initializer());
    visit(graph.node());
  }

  void visit(const onnx::FunctionProto &function) {
    visit(function.attribute_proto());
    visit(function.node());
  }

  template <typename Message> void visit(const google::protobuf::RepeatedPtrField<Message> &list) {
    for (const Message &message : list)
      visit(message);
  }

  std::set<std::string> files;
};

} // namespace

std::set<std::string> externalFiles(llvm::StringRef bytes) {
  onnx::ModelProto model;
  ExternalFileFinder finder;
  if (bytes.size() <= INT_MAX &&
      model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    finder.visit(model.graph());
    finder.visit(model.functions());
  }
  return finder.files;
}

} // namespace ferrule
