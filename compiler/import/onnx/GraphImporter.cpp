#include "import/onnx/GraphImporter.h"

#include "analysis/Decisions.h"
#include "import/build/KnownValues.h"
#include "import/build/Limits.h"
#include "import/build/PackedSequences.h"
#include "import/onnx/DataSizes.h"
#include "import/onnx/GraphCut.h"
#include "import/onnx/TensorReader.h"
#include "import/onnx/operators/Operators.h"

#include "llvm/Support/SaveAndRestore.h"

#include <queue>

using namespace mlir;

namespace ferrule::importer {
namespace {

constexpr int64_t kOldestOpset = 1;
constexpr int64_t kNewestOpset = 29;

StringRef canonicalDomain(StringRef domain) { return domain == "ai.onnx" ? "" : domain; }

/// The file's order, except that a node waits for its inputs: the standard asks for sorted nodes,
/// but not every tool writes them so. Nodes on a cycle come last.
SmallVector<int> executionOrder(const google::protobuf::RepeatedPtrField<onnx::NodeProto> &nodes) {
  llvm::StringMap<int> producers;
  for (int i = 0; i < nodes.size(); ++i)
    for (const std::string &name : nodes[i].output())
      if (!name.empty())
        producers.try_emplace(name, i);
  SmallVector<SmallVector<int, 2>> consumers(nodes.size());
  SmallVector<int> waiting(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < nodes.size(); ++i) {
    for (StringRef name : namesReadBy(nodes[i])) {
      if (auto producer = producers.find(name); producer != producers.end()) {
        consumers[producer->second].push_back(i);
        ++waiting[i];
      }
    }
    if (waiting[i] == 0)
      ready.push(i);
  }
  SmallVector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (int consumer : consumers[order.back()])
      if (--waiting[consumer] == 0)
        ready.push(consumer);
  }
  for (int i = 0; i < nodes.size(); ++i)
    if (waiting[i] > 0)
      order.push_back(i);
  return order;
}

void findDivisors(const google::protobuf::RepeatedPtrField<onnx::NodeProto> &nodes,
                  ArrayRef<int> order, llvm::StringSet<> &divisors) {
  constexpr StringLiteral kMovers[] = {"Gather", "Identity", "Reshape",   "Slice",
                                       "Split",  "Squeeze",  "Transpose", "Unsqueeze"};
  auto isDivisor = [&](StringRef name) { return divisors.contains(name); };
  for (int number : llvm::reverse(order)) {
    const onnx::NodeProto &node = nodes[number];
    if (node.op_type() == "Div" && node.input_size() == 2)
      divisors.insert(node.input(1));
    else if (node.input_size() > 0 && llvm::is_contained(kMovers, node.op_type()) &&
             llvm::any_of(node.output(), isDivisor))
      divisors.insert(node.input(0));
  }
}

int64_t opsetOf(StringRef domain,
                const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto> &opsets) {
  for (const onnx::OperatorSetIdProto &opset : opsets) {
    if (canonicalDomain(opset.domain()) != domain)
      continue;
    require(!domain.empty() || (opset.version() >= kOldestOpset && opset.version() <= kNewestOpset),
            "opset {0} is not supported; convert the model to an opset from {1} to {2} with "
            "onnx.version_converter",
            opset.version(), kOldestOpset, kNewestOpset);
    return opset.version();
  }
  require(!domain.empty(), "the model imports no version of the standard operators");
  return 1;
}

/// The node's attributes, with references replaced by the attributes of the call that it is in.
Attributes attributesOf(const onnx::NodeProto &proto, const Attributes &ofCall) {
  Attributes attributes;
  for (const onnx::AttributeProto &attribute : proto.attribute()) {
    StringRef reference = attribute.ref_attr_name();
    if (const auto *value = reference.empty() ? &attribute : ofCall.lookup(reference))
      require(attributes.try_emplace(attribute.name(), value).second,
              "attribute '{0}' is given twice", attribute.name());
  }
  return attributes;
}

[[noreturn]] void refuseOperator(const onnx::NodeProto &proto) {
  StringRef domain = canonicalDomain(proto.domain());
  // The PyTorch front end keeps what it cannot translate as nodes of this domain.
  if (domain == "pytorch") {
    for (const onnx::AttributeProto &attribute : proto.attribute())
      if (attribute.name() == "reason")
        refuseOutright("this PyTorch operator is not supported: {0}", attribute.s());
    refuseOutright("this PyTorch operator is not supported");
  }
  if (domain == "com.microsoft.nchwc")
    refuseOutright("ONNX Runtime wrote this operator for the processor that it ran on; save the "
                   "model at the level ORT_ENABLE_EXTENDED or below");
  if (!domain.empty())
    refuseOutright("this operator of domain '{0}' is not supported", domain);
  StringRef reason = reasonForRefusing(proto.op_type());
  refuseOutright("this operator is not supported{0}{1}", reason.empty() ? "" : ": ", reason);
}

} // namespace

GraphImporter::GraphImporter(onnx::ModelProto &model, Function &function, const InputShapes &shapes,
                             Weights &weights)
    : model(model), function(function), shapes(shapes), weights(weights) {
  function.boundOn = [&shapes](StringRef name) { return shapes.boundOn(name); };
  main.opsets = &model.opset_import();
  for (const onnx::OperatorSetIdProto &opset : model.opset_import())
    if (canonicalDomain(opset.domain()).empty())
      opsetOf("", model.opset_import());
  require(!model.opset_import().empty(), "the model imports no operator set; it may be truncated");
  for (const onnx::SparseTensorProto &initializer : model.graph().sparse_initializer())
    main.sparseConstants[initializer.values().name()] = &initializer;
  for (onnx::TensorProto &initializer : *model.mutable_graph()->mutable_initializer())
    require(main.initializers.try_emplace(initializer.name(), &initializer).second,
            "initializer '{0}' is defined twice", initializer.name());
  for (const onnx::FunctionProto &callee : model.functions())
    functions[{canonicalDomain(callee.domain()), callee.name(), callee.overload()}] = &callee;
  for (const onnx::ValueInfoProto &value : model.graph().value_info())
    declarations[value.name()] = &value;
  for (const onnx::ValueInfoProto &value : model.graph().output()) {
    declarations[value.name()] = &value;
    main.used.insert(value.name());
  }
}

bool GraphImporter::attempt(Location loc, function_ref<void()> action) {
  llvm::SaveAndRestore checker(function.conditions->checkData);
  function.conditions->checkData = [&](const Relation &relation) {
    Builder builder(function, loc);
    checkDataSizes(builder, relation);
  };
  try {
    action();
    return true;
  } catch (const Refusal &refusal) {
    if (!hasFailed()) {
      function.conditions->retryAfter(refusal,
                                      sourcesOf(loc).front().describe() + ": " + refusal.reason);
      if (refusal.kind == Refusal::Kind::TooLarge && shapes.hasFavouredLength())
        throw RetryWithShorterLengths();
      if (refusal.kind == Refusal::Kind::TooLarge)
        function.conditions->retryWithLowerLimits([&](unsigned i) { return shapes.isBatch(i); });
    }
    refused.add(loc, refusal);
    return false;
  }
}

void GraphImporter::defineInput(StringRef name, std::optional<Tensor> tensor) {
  require(main.values.try_emplace(name, std::move(tensor)).second, "input '{0}' is listed twice",
          name);
}

void GraphImporter::importNodes() { importNodes(model.graph().node(), main); }

std::optional<Tensor> GraphImporter::output(Builder &builder, StringRef name) {
  return lookup(builder, name, main);
}

std::optional<Tensor> GraphImporter::lookup(Builder &builder, StringRef name, Scope &scope) {
  if (auto found = scope.values.find(name); found != scope.values.end())
    return found->second;
  if (const onnx::TensorProto *constant = scope.constants.lookup(name))
    return scope.values[name] = readTensor(builder, *constant, weights.folder);
  if (const onnx::SparseTensorProto *constant = scope.sparseConstants.lookup(name))
    return scope.values[name] = readTensor(builder, *constant, weights.folder);
  if (scope.enclosing)
    return lookup(builder, name, *scope.enclosing);
  onnx::TensorProto *initializer = scope.initializers.lookup(name);
  if (!initializer)
    refuseOutright("no input, initializer or earlier node defines '{0}'", name);
  std::optional<Tensor> &tensor = scope.values[name];
  if (auto read = weights.tensors.find(name); read != weights.tensors.end())
    return tensor = read->second;
  size_t earlierBlobs = function.blobs.size();
  try {
    tensor = weights.tensors[name] = readTensor(builder, *initializer, weights.folder);
  } catch (const Refusal &refusal) {
    refuseOutright("initializer '{0}': {1}", name, refusal.reason);
  }
  llvm::append_range(weights.blobs, llvm::drop_begin(function.blobs, earlierBlobs));
  function.blobs.truncate(earlierBlobs);
  std::string().swap(*initializer->mutable_raw_data());
  return tensor;
}

std::optional<Tensor> GraphImporter::operand(Builder &builder, StringRef name, Scope &scope) {
  std::optional<Tensor> tensor = lookup(builder, name, scope);
  if (!tensor || !function.conditions->isInBranch())
    return tensor;
  Tensors parts = flattened(*tensor);
  for (Tensor &x : parts)
    x = builder.conform(x, function.conditions->restate(x.shape));
  return regrouped(parts, {*tensor}).front();
}

/// A tensor of the declared type in place of a refused node's output, so that the nodes after it
/// are checked in full. Only for floats: an integer's value might have been needed as a shape.
std::optional<Tensor> GraphImporter::standIn(Builder &builder, StringRef name) {
  const onnx::ValueInfoProto *declared = declarations.lookup(name);
  if (!declared || declared->type().tensor_type().elem_type() != onnx::TensorProto::FLOAT)
    return std::nullopt;
  std::optional<Shape> shape = shapes.declaredShape(*declared);
  if (!shape)
    return std::nullopt;
  try {
    shape = function.conditions->restate(*shape);
    Value placeholder = builder.empty(DType::F32, *shape);
    function.known.markUnknown(placeholder);
    return Tensor{DType::F32, *shape, placeholder};
  } catch (const Refusal &) {
    return std::nullopt;
  }
}

Source GraphImporter::sourceOf(const onnx::NodeProto &proto, const Scope &scope) {
  Source source = scope.caller ? *scope.caller : Source();
  source.op = proto.op_type();
  std::string wanted = proto.name();
  if (wanted.empty())
    wanted = proto.output().empty() || proto.output(0).empty() ? source.op : proto.output(0);
  if (scope.caller)
    wanted = scope.caller->name + "/" + wanted;
  source.name = wanted;
  while (nodeNames[source.name]++ > 0)
    source.name = wanted + "#" + std::to_string(nodeNames[wanted]++);

  for (const onnx::StringStringEntryProto &entry : proto.metadata_props()) {
    if (entry.key() == "ferrule.file")
      source.file = entry.value();
    else if (entry.key() == "ferrule.module")
      source.module = entry.value();
    else if (entry.key() == "ferrule.line" && !llvm::to_integer(entry.value(), source.line, 10))
      source.line = 0;
  }
  return source;
}

void GraphImporter::importNodes(const Nodes &nodes, Scope &scope) {
  nodeCount += nodes.size();
  if (nodeCount > kMaxNodes)
    refuseOutright("the model is above the limit of {0} nodes", kMaxNodes);
  for (const onnx::NodeProto &proto : nodes)
    scope.used.insert_range(namesReadBy(proto));
  SmallVector<int> order = executionOrder(nodes);
  findDivisors(nodes, order, scope.divisors);
  for (int number : order) {
    const onnx::NodeProto &proto = nodes[number];
    Source source = sourceOf(proto, scope);
    Builder builder(function, source.toLocation(function.builder.getContext()));
    noteDecision(builder.loc(), "is read from the model");
    attempt(builder.loc(),
            [&] { importNode(proto, source, scope, scope.place + "/" + std::to_string(number)); });
    for (const std::string &name : proto.output())
      if (!name.empty() && !scope.values.contains(name))
        scope.values[name] = hasFailed() && !scope.caller ? standIn(builder, name) : std::nullopt;
    if (nodeCount > kMaxNodes)
      return;
  }
}

void GraphImporter::importNode(const onnx::NodeProto &proto, const Source &source, Scope &scope,
                               const std::string &place) {
  for (const std::string &name : proto.output())
    require(name.empty() || (!scope.values.contains(name) && !scope.initializers.contains(name)),
            "its output '{0}' is defined twice", name);
  StringRef domain = canonicalDomain(proto.domain());
  const Importer *importer = findOperator(domain, proto.op_type());
  if (!importer) {
    auto callee = functions.find({domain, proto.op_type(), proto.overload()});
    if (callee == functions.end())
      refuseOperator(proto);
    return importCall(proto, *callee->second, source, scope, place);
  }

  Builder builder(function, source.toLocation(function.builder.getContext()));
  Node::Contents contents{opsetOf(domain, *scope.opsets)};
  contents.attributes = attributesOf(proto, scope.attributes);
  contents.folder = &weights.folder;
  contents.place = place;
  contents.isDivisor = proto.output_size() > 0 && scope.divisors.contains(proto.output(0));
  // A loop that is written out imports its body many times, each in a place of its own.
  llvm::StringMap<int64_t> imports;
  contents.importGraph = [&](StringRef name, const onnx::GraphProto &graph,
                             ArrayRef<Tensor> inputs) {
    int64_t earlier = imports[name]++;
    return importSubgraph(builder, graph, inputs, scope,
                          place + "/" + name.str() + (earlier ? std::to_string(earlier) : ""));
  };
  for (const std::string &name : proto.output())
    contents.isOutputUsed.push_back(!name.empty() && scope.used.contains(name));
  bool followsRefusal = false;
  for (const std::string &name : proto.input()) {
    bool isGiven = !name.empty() && !scope.absent.contains(name);
    contents.inputs.push_back(isGiven ? operand(builder, name, scope) : std::nullopt);
    followsRefusal |= isGiven && !contents.inputs.back();
  }
  if (followsRefusal)
    return;

  Node node(builder, std::move(contents));
  // Before opset 6, a hint about memory.
  if (node.opset() < 6)
    node.ignore({"consumed_inputs"});
  node.setOutput(0, (*importer)(node));
  for (auto [name, tensor] : llvm::zip(proto.output(), node.finish()))
    if (!name.empty())
      scope.values[name] = tensor;
}

SmallVector<Tensor, 2> GraphImporter::importSubgraph(Builder &builder,
                                                     const onnx::GraphProto &graph,
                                                     ArrayRef<Tensor> inputs, Scope &scope,
                                                     const std::string &place) {
  if (scope.depth >= kMaxCallDepth) {
    nodeCount = kMaxNodes + 1;
    refuseOutright("subgraphs are nested above the limit of {0} deep", kMaxCallDepth);
  }
  require(graph.input_size() == std::ssize(inputs), "its body takes {0} inputs, but is given {1}",
          graph.input_size(), inputs.size());
  Scope body{.absent = scope.absent,
             .attributes = scope.attributes,
             .opsets = scope.opsets,
             .caller = scope.caller,
             .depth = scope.depth + 1,
             .enclosing = &scope,
             .place = place};
  for (auto [declared, tensor] : llvm::zip(graph.input(), inputs))
    body.values[declared.name()] = tensor;
  for (const onnx::TensorProto &constant : graph.initializer())
    body.constants[constant.name()] = &constant;
  for (const onnx::SparseTensorProto &constant : graph.sparse_initializer())
    body.sparseConstants[constant.values().name()] = &constant;
  for (const onnx::ValueInfoProto &output : graph.output())
    body.used.insert(output.name());

  importNodes(graph.node(), body);
  SmallVector<Tensor, 2> outputs;
  for (const onnx::ValueInfoProto &output : graph.output()) {
    std::optional<Tensor> tensor =
        nodeCount > kMaxNodes ? std::nullopt : operand(builder, output.name(), body);
    if (!tensor)
      throw Refusal();
    outputs.push_back(*tensor);
  }
  return outputs;
}

void GraphImporter::importCall(const onnx::NodeProto &proto, const onnx::FunctionProto &callee,
                               const Source &source, Scope &scope, const std::string &place) {
  if (scope.depth >= kMaxCallDepth) {
    // A function that calls itself twice would otherwise be reported without end.
    nodeCount = kMaxNodes + 1;
    refuseOutright("functions are nested above the limit of {0} deep", kMaxCallDepth);
  }
  require(proto.input_size() <= callee.input_size() && proto.output_size() <= callee.output_size(),
          "the function has only {0} inputs and {1} outputs", callee.input_size(),
          callee.output_size());
  Builder builder(function, source.toLocation(function.builder.getContext()));
  Scope body;
  body.caller = &source;
  body.place = place;
  body.depth = scope.depth + 1;
  body.opsets = callee.opset_import().empty() ? scope.opsets : &callee.opset_import();
  body.attributes = attributesOf(proto, scope.attributes);
  for (const onnx::AttributeProto &fallback : callee.attribute_proto())
    body.attributes.try_emplace(fallback.name(), &fallback);
  for (int i = 0; i < callee.input_size(); ++i) {
    if (i >= proto.input_size() || proto.input(i).empty() || scope.absent.contains(proto.input(i)))
      body.absent.insert(callee.input(i));
    else
      body.values[callee.input(i)] = lookup(builder, proto.input(i), scope);
  }
  for (auto [outer, inner] : llvm::zip(proto.output(), callee.output()))
    if (!outer.empty())
      body.used.insert(inner);

  importNodes(callee.node(), body);
  if (nodeCount > kMaxNodes)
    return;
  for (auto [outer, inner] : llvm::zip(proto.output(), callee.output()))
    if (!outer.empty())
      scope.values[outer] = lookup(builder, inner, body);
}

} // namespace ferrule::importer
