#include "import/onnx/Node.h"

#include "import/build/Rooms.h"
#include "import/onnx/TensorReader.h"
#include "import/onnx/onnx.pb.h"

using namespace mlir;
using onnx::AttributeProto;

namespace ferrule::importer {

Node::Node(const Builder &builder, Contents contents)
    : Builder(builder), contents(std::move(contents)), outputs(this->contents.isOutputUsed.size()),
      readInputs(numInputs()) {}

const Tensor &Node::anyInput(int64_t i) {
  require(hasInput(i), "input {0} is missing", i);
  readInputs.set(i);
  return *contents.inputs[i];
}

const Tensor &Node::input(int64_t i) {
  const Tensor &x = anyInput(i);
  require(x.isTensor(), "input {0} must be a tensor, not {1}", i,
          x.items ? "a sequence" : "an empty optional");
  return x;
}

const Tensor &Node::sequenceInput(int64_t i) {
  require(anyInput(i).items != nullptr, "input {0} must be a sequence", i);
  return anyInput(i);
}

const Tensor &Node::floatInput(int64_t i) {
  require(isFloat(input(i).type), "input {0} must hold floats, not {1}", i, input(i).type);
  return input(i);
}

const Tensor &Node::inputOfRank(int64_t i, int64_t least, int64_t most) {
  const Tensor &x = input(i);
  require(x.rank() >= least, "input {0} has shape {1}, but needs rank {2}{3}", i, x.shape, least,
          least == most ? "" : " or more");
  require(x.rank() <= most, "input {0} has shape {1}, but needs rank {2}{3}", i, x.shape, most,
          least == most ? "" : " or less");
  return x;
}

std::optional<Tensor> Node::optionalInput(int64_t i) {
  return hasInput(i) ? std::optional(input(i)) : std::nullopt;
}

Tensor Node::scalarInput(int64_t i) {
  require(input(i).hasOneElement(), "input {0} must be one number, but has shape {1}", i,
          input(i).shape);
  return reshape(input(i), {});
}

SmallVector<Tensor, 2> Node::allInputs() {
  SmallVector<Tensor, 2> all{input(0)};
  for (int64_t i = 1; i < numInputs(); ++i)
    all.push_back(input(i));
  return all;
}

void Node::refuseUnknown(int64_t i) {
  std::string origin = originOf(*this, input(i));
  if (origin.empty())
    origin = "; it depends on a size that varies, or computing it is above the limit for constant "
             "folding";
  refuseOutright(
      "input {0} decides a shape or an axis, so its value must be known at compile time{1}", i,
      origin);
}

Shape Node::sizesInput(int64_t i) {
  std::optional<Shape> values = knownSizes(input(i));
  if (!values)
    refuseUnknown(i);
  return *values;
}

Integers Node::integersInput(int64_t i) {
  return llvm::map_to_vector<4>(sizesInput(i), [&](const Dim &value) {
    return fixedSize(value, "input " + std::to_string(i));
  });
}

int64_t Node::integerInput(int64_t i) {
  scalarInput(i);
  return integersInput(i).front();
}

SmallVector<double> Node::realsInput(int64_t i) {
  std::optional<SmallVector<double>> values = knownReals(input(i));
  if (!values)
    refuseUnknown(i);
  return *values;
}

void Node::decodeInputs() {
  for (std::optional<Tensor> &x : contents.inputs) {
    storedTypes.push_back(x ? x->type : DType::F32);
    if (x && x->isTensor() && isEncoded(x->type))
      x = cast(*x, arithmeticType(x->type));
  }
}

DType Node::storedType(int64_t i) {
  DType type = input(i).type;
  return storedTypes.empty() ? type : storedTypes[i];
}

Tensor Node::encodedLike(int64_t i, const Tensor &result) {
  bool wasDecoded = hasInput(i) && isEncoded(storedTypes[i]);
  return wasDecoded && result.type == arithmeticType(storedTypes[i]) ? cast(result, storedTypes[i])
                                                                     : result;
}

const AttributeProto &Node::attribute(StringRef name, int kind) {
  const AttributeProto *found = contents.attributes.lookup(name);
  require(found != nullptr, "attribute '{0}' is missing", name);
  require(found->type() == kind, "attribute '{0}' must be of type {1}, not {2}", name,
          AttributeProto::AttributeType_Name(kind),
          AttributeProto::AttributeType_Name(found->type()));
  ignore(name);
  return *found;
}

int64_t Node::integer(StringRef name, std::optional<int64_t> fallback) {
  return fallback && !has(name) ? *fallback : attribute(name, AttributeProto::INT).i();
}

float Node::real(StringRef name, std::optional<float> fallback) {
  return fallback && !has(name) ? *fallback : attribute(name, AttributeProto::FLOAT).f();
}

StringRef Node::text(StringRef name) { return attribute(name, AttributeProto::STRING).s(); }

StringRef Node::choice(StringRef name, ArrayRef<StringRef> choices) {
  StringRef chosen = has(name) ? text(name) : choices.front();
  require(llvm::is_contained(choices, chosen), "{0} '{1}' is not one of: {2}", name, chosen,
          llvm::join(choices, ", "));
  return chosen;
}

Integers Node::integers(StringRef name, std::optional<Integers> fallback) {
  if (fallback && !has(name))
    return *fallback;
  return llvm::to_vector<4>(attribute(name, AttributeProto::INTS).ints());
}

SmallVector<double> Node::reals(StringRef name) {
  return llvm::to_vector_of<double>(attribute(name, AttributeProto::FLOATS).floats());
}

Tensor Node::tensor(StringRef name) {
  return readTensor(*this, attribute(name, AttributeProto::TENSOR).t(), *contents.folder);
}

Tensor Node::sparseTensor(StringRef name) {
  return readTensor(*this, attribute(name, AttributeProto::SPARSE_TENSOR).sparse_tensor(),
                    *contents.folder);
}

SmallVector<StringRef> Node::texts(StringRef name) {
  return llvm::to_vector_of<StringRef>(attribute(name, AttributeProto::STRINGS).strings());
}

SmallVector<Tensor, 2> Node::subgraph(StringRef name, ArrayRef<Tensor> inputs) {
  return contents.importGraph(name, attribute(name, AttributeProto::GRAPH).g(), inputs);
}

bool Node::passesOn(StringRef name, int input, int output) {
  const onnx::GraphProto &graph = attribute(name, AttributeProto::GRAPH).g();
  if (input >= graph.input_size() || output >= graph.output_size())
    return false;
  StringRef value = graph.output(output).name();
  for (const onnx::NodeProto &node : llvm::reverse(graph.node())) {
    if (!llvm::is_contained(node.output(), value))
      continue;
    if (node.op_type() != "Identity" || !node.domain().empty() || node.input_size() != 1)
      return false;
    value = node.input(0);
  }
  return value == graph.input(input).name();
}

void Node::ignore(ArrayRef<StringRef> names) {
  for (StringRef name : names)
    if (const auto *found = contents.attributes.find(name); found != contents.attributes.end())
      readAttributes.insert(found->first);
}

std::optional<Integers> Node::movedIntegers(StringRef name, int64_t since, int64_t i) {
  if (opset() >= since)
    return hasInput(i) ? std::optional(integersInput(i)) : std::nullopt;
  return has(name) ? std::optional(integers(name)) : std::nullopt;
}

void Node::setOutput(int64_t i, const Tensor &tensor) {
  if (i < numOutputs())
    outputs[i] = tensor;
}

ArrayRef<std::optional<Tensor>> Node::finish() {
  for (StringRef name : contents.attributes.keys())
    if (!readAttributes.contains(name))
      refuseOutright("attribute '{0}' is not supported at opset {1}", name, opset());
  for (int64_t i = 0; i < numInputs(); ++i)
    if (hasInput(i) && !readInputs[i])
      refuseOutright("input {0} is not supported at opset {1}", i, opset());
  for (int64_t i = 0; i < numOutputs(); ++i)
    if (needsOutput(i) && !outputs[i])
      refuseOutright("output {0} is not supported", i);
  return outputs;
}

} // namespace ferrule::importer
