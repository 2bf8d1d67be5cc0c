#include "import/onnx/GraphCut.h"

#include "import/build/Refusal.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

template <typename List> bool hasName(const List &list, StringRef name) {
  return llvm::any_of(list, [&](const auto &item) { return item.name() == name; });
}

SmallVector<StringRef> namesDefinedIn(const onnx::GraphProto &graph) {
  SmallVector<StringRef> names;
  for (const onnx::ValueInfoProto &input : graph.input())
    names.push_back(input.name());
  for (const onnx::TensorProto &initializer : graph.initializer())
    names.push_back(initializer.name());
  for (const onnx::SparseTensorProto &initializer : graph.sparse_initializer())
    names.push_back(initializer.values().name());
  for (const onnx::NodeProto &node : graph.node())
    for (const std::string &name : node.output())
      if (!name.empty())
        names.push_back(name);
  return names;
}

/// The tensor of that name, or else the first output of the node of that name.
onnx::ValueInfoProto findTensor(const onnx::GraphProto &graph, StringRef name, StringRef option) {
  for (const onnx::ValueInfoProto &output : graph.output())
    if (output.name() == name)
      return output;
  onnx::ValueInfoProto found;
  found.set_name(name.str());
  SmallVector<StringRef> names = namesDefinedIn(graph);
  if (llvm::is_contained(names, name))
    return found;
  for (const onnx::NodeProto &node : graph.node()) {
    if (!name.empty() && node.name() == name && !node.output().empty()) {
      found.set_name(node.output(0));
      return found;
    }
  }
  require(!names.empty(), "{0}: the model has no tensors", option);
  StringRef nearest = *llvm::min_element(names, [&](StringRef a, StringRef b) {
    return a.edit_distance(name) < b.edit_distance(name);
  });
  refuse("{0}: the model has no tensor or node '{1}'; the nearest name is '{2}'", option, name,
         nearest);
}

StatePair parseState(const onnx::GraphProto &graph, StringRef text) {
  require(text.contains('='), "--state {0}: write it as INPUT=OUTPUT", text);
  // A name may hold an equals sign itself.
  for (size_t at = text.find('='); at != StringRef::npos; at = text.find('=', at + 1)) {
    StringRef input = text.take_front(at);
    require(!hasName(graph.initializer(), input), "--state {0}: '{1}' is a constant, not an input",
            text, input);
    if (hasName(graph.input(), input))
      return {input.str(), text.drop_front(at + 1).str()};
  }
  SmallVector<StringRef> inputs;
  for (const onnx::ValueInfoProto &input : graph.input())
    if (!hasName(graph.initializer(), input.name()))
      inputs.push_back(input.name());
  refuse("--state {0}: the model has no input '{1}'; its inputs are: {2}", text,
         text.split('=').first, llvm::join(inputs, ", "));
}

template <typename List, typename Test> void eraseIf(List &list, Test test) {
  list.erase(std::remove_if(list.begin(), list.end(), test), list.end());
}

void dropNeedless(onnx::GraphProto &graph, ArrayRef<StatePair> states) {
  llvm::StringMap<const onnx::NodeProto *> producers;
  for (const onnx::NodeProto &node : graph.node())
    for (const std::string &name : node.output())
      producers[name] = &node;
  SmallVector<StringRef> pending;
  for (const onnx::ValueInfoProto &output : graph.output())
    pending.push_back(output.name());
  for (const StatePair &state : states)
    pending.push_back(state.input);
  llvm::StringSet<> needed;
  while (!pending.empty()) {
    StringRef name = pending.pop_back_val();
    if (name.empty() || !needed.insert(name).second)
      continue;
    if (const onnx::NodeProto *node = producers.lookup(name))
      pending.append(namesReadBy(*node));
  }
  eraseIf(*graph.mutable_node(), [&](const onnx::NodeProto &node) {
    return llvm::none_of(node.output(), [&](StringRef name) { return needed.contains(name); });
  });
  eraseIf(*graph.mutable_input(),
          [&](const onnx::ValueInfoProto &input) { return !needed.contains(input.name()); });
}

} // namespace

SmallVector<StringRef> namesReadBy(const onnx::NodeProto &node) {
  SmallVector<StringRef> names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto &attribute : node.attribute()) {
    if (!attribute.has_g())
      continue;
    SmallVector<StringRef> inside;
    for (const onnx::NodeProto &nested : attribute.g().node())
      inside.append(namesReadBy(nested));
    for (const onnx::ValueInfoProto &output : attribute.g().output())
      inside.push_back(output.name());
    llvm::StringSet<> own(llvm::from_range, namesDefinedIn(attribute.g()));
    for (StringRef name : inside)
      if (own.insert(name).second)
        names.push_back(name);
  }
  return names;
}

SmallVector<StatePair> cutGraph(onnx::GraphProto &graph, const ImportOptions &options) {
  SmallVector<StatePair> states;
  std::vector<onnx::ValueInfoProto> outputs, newValues;
  for (StringRef text : options.state) {
    StatePair pair = parseState(graph, text);
    require(llvm::none_of(states, [&](const StatePair &seen) { return seen.input == pair.input; }),
            "--state is given twice for input '{0}'", pair.input);
    newValues.push_back(findTensor(graph, pair.output, "--state " + text.str()));
    states.push_back({pair.input, newValues.back().name()});
  }
  for (StringRef name : options.outputs)
    outputs.push_back(findTensor(graph, name, "--outputs"));
  if (options.outputs.empty())
    for (const onnx::ValueInfoProto &output : graph.output())
      if (!hasName(newValues, output.name()))
        outputs.push_back(output);
  graph.mutable_output()->Assign(outputs.begin(), outputs.end());
  graph.mutable_output()->Add(newValues.begin(), newValues.end());
  if (!options.outputs.empty())
    dropNeedless(graph, states);
  return states;
}

} // namespace ferrule::importer
