#include "import/onnx/CacheInputs.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"

namespace ferrule::importer {
namespace {

struct PastInput {
  llvm::StringLiteral domain, op;
  int first, last;
};

/// In all of these, the length is the last axis but one.
constexpr PastInput kPastInputs[] = {{"", "Attention", 4, 5},
                                     {"com.microsoft", "Attention", 4, 4},
                                     {"com.microsoft", "QAttention", 8, 8},
                                     {"com.microsoft", "MultiHeadAttention", 6, 7},
                                     {"com.microsoft", "GroupQueryAttention", 3, 4}};

std::optional<int64_t> appendedAxis(const onnx::NodeProto &node, int input) {
  if (node.op_type() == "Concat" && input == 0 && node.input_size() > 1 &&
      node.attribute_size() == 1)
    return node.attribute(0).i();
  for (const PastInput &past : kPastInputs)
    if (node.domain() == past.domain && node.op_type() == past.op && input >= past.first &&
        input <= past.last)
      return -2;
  return std::nullopt;
}

void noteUses(const onnx::GraphProto &graph, llvm::StringMap<int64_t> &appended,
              llvm::StringSet<> &read) {
  for (const onnx::NodeProto &node : graph.node()) {
    for (int i = 0; i < node.input_size(); ++i) {
      if (std::optional<int64_t> axis = appendedAxis(node, i))
        appended[node.input(i)] = *axis;
      else if (node.op_type() != "Shape")
        read.insert(node.input(i));
    }
    for (const onnx::AttributeProto &attribute : node.attribute())
      if (attribute.has_g())
        noteUses(attribute.g(), appended, read);
  }
}

} // namespace

llvm::StringMap<int64_t> findCacheInputs(const onnx::GraphProto &graph) {
  llvm::StringMap<int64_t> appended;
  llvm::StringSet<> read;
  noteUses(graph, appended, read);
  for (llvm::StringRef name : read.keys())
    appended.erase(name);
  return appended;
}

} // namespace ferrule::importer
