#include "import/onnx/ExpandedSize.h"

#include "import/build/Limits.h"
#include "import/onnx/onnx.pb.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

class Counter {
public:
  explicit Counter(const onnx::ModelProto &model) {
    for (const onnx::FunctionProto &callee : model.functions())
      functions[keyOf(callee.domain(), callee.name(), callee.overload())].body = &callee.node();
  }

  struct Size {
    int64_t nodes = 0;
    /// How many calls and subgraphs deep the nodes go.
    int64_t depth = 0;
  };

  Size measure(const Nodes &nodes, int64_t depth) {
    requireShallow(depth);
    Size total{nodes.size()};
    auto include = [&](Size inner) {
      total = {total.nodes + inner.nodes, std::max(total.depth, inner.depth + 1)};
      requireShallow(depth + total.depth);
    };
    for (const onnx::NodeProto &node : nodes) {
      for (const onnx::AttributeProto &attribute : node.attribute())
        if (attribute.has_g())
          include(measure(attribute.g().node(), depth + 1));
      Key key = keyOf(node.domain(), node.op_type(), node.overload());
      if (auto callee = functions.find(key);
          callee != functions.end() && !findOperator(key[0], key[1])) {
        std::optional<Size> &size = callee->second.size;
        if (!size)
          size = measure(*callee->second.body, depth + 1);
        include(*size);
      }
      require(total.nodes <= kMaxNodes, "the model is above the limit of {0} nodes", kMaxNodes);
    }
    return total;
  }

private:
  using Key = std::array<StringRef, 3>;
  struct Callee {
    const Nodes *body = nullptr;
    std::optional<Size> size;
  };

  static Key keyOf(StringRef domain, StringRef name, StringRef overload) {
    return {domain == "ai.onnx" ? "" : domain, name, overload};
  }

  static void requireShallow(int64_t depth) {
    require(depth <= kMaxCallDepth,
            "functions and subgraphs are nested above the limit of {0} deep", kMaxCallDepth);
  }

  std::map<Key, Callee> functions;
};

} // namespace

void checkExpandedSize(const onnx::ModelProto &model) {
  Counter(model).measure(model.graph().node(), 0);
}

} // namespace ferrule::importer
