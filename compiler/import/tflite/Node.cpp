#include "import/tflite/Node.h"

#include "analysis/Sources.h"
#include "ir/NN.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

template <typename Op>
Tensor convertThrough(Builder &b, const Tensor &x, const ModelTensor &integers, DType type) {
  if (x.isEmpty())
    return b.nothing(type, x.shape);
  IntegerAttr axis;
  if (integers.scales.size() > 1) {
    require(x.shape == integers.shape, "a result of shape {0} has the scales of one of shape {1}",
            x.shape, integers.shape);
    axis = b.ir().getIntegerAttr(b.ir().getIntegerType(64, /*isSigned=*/true), integers.axis);
  }
  Value input = b.valueOf(x);
  Value output = b.empty(type, x.shape);
  return {type, x.shape,
          Op::create(b.ir(), b.loc(), output.getType(), input, output, integers.scales,
                     integers.zeroPoints, axis, isUnsigned(integers.type))};
}

} // namespace

const void *Node::emptyTable() {
  static const flatbuffers::DetachedBuffer buffer = [] {
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(file::CreateUnread(builder));
    return builder.Release();
  }();
  return flatbuffers::GetRoot<file::Unread>(buffer.data());
}

bool Node::isQuantized(int64_t i) const {
  if (!hasInput(i))
    return false;
  ModelTensor described = graph.describe(inputs[i]);
  return described.isQuantized() && bitsOf(described.type) <= 16;
}

void Node::import(const Importer &importer) {
  auto finish = [&](const Tensor &result) {
    if (result.value || result.elements)
      setOutput(0, result);
  };
  if (importer.takesStored ||
      llvm::none_of(llvm::seq(inputCount()), [&](int64_t i) { return isQuantized(i); }))
    return finish(importer.plain(*this));

  // Only a transposed convolution has a shape before its data. Floats with quantised weights
  // promise no integer arithmetic.
  int64_t data = graph.model.file.codeOf(op) == file::Code::TRANSPOSE_CONV ? 2 : 0;
  if (keepsRounding() && isQuantized(data)) {
    if (importer.exact && (importer.servesUnsigned || !graph.describe(inputs[data]).isLowered))
      if (std::optional<Tensor> result = importer.exact(*this))
        return finish(*result);
    noteInexact();
  }
  isInFloats = true;
  finish(importer.plain(*this));
}

void Node::noteInexact(StringRef why) {
  recordDecline(ir().getInsertionBlock()->getParentOp(), loc(),
                why + ", and so is not bit-exact with TensorFlow Lite Micro");
}

int64_t Node::inputIndex(int64_t i) const {
  require(hasInput(i), "input {0} is missing", i);
  return inputs[i];
}

int64_t Node::outputIndex(int64_t i) const {
  require(i < outputCount(), "output {0} is missing", i);
  return outputs[i];
}

std::string Node::stateName(int64_t i) const {
  // Converters give every such tensor the name of the zeros that it starts as.
  return "state" + std::to_string(inputs[i]);
}

ModelTensor Node::stored(int64_t i) {
  int64_t index = inputIndex(i);
  if (!graph.declared(index).is_variable())
    return graph.read(*this, index);
  ModelTensor described = graph.describe(index);
  States &states = graph.model.states;
  if (!states.has(stateName(i)))
    states.startAtZero(*this, stateName(i), described);
  return described.holding(states.read(*this, stateName(i), described));
}

void Node::update(int64_t i, const Tensor &value) {
  require(graph.declared(inputIndex(i)).is_variable(), "input {0} must be a variable", i);
  ModelTensor described = graph.describe(inputs[i]);
  Tensor next = reshape(value, described.shape);
  graph.model.states.write(*this, stateName(i), isInFloats ? quantize(next, described) : next);
}

ModelTensor Node::input(int64_t i, int64_t rank) {
  ModelTensor x = input(i);
  require(x.rank() == rank && !x.isEmpty(), "input {0} has shape {1}, but needs {2} sizes above 0",
          i, x.shape, rank);
  return x;
}

Integers Node::integers(int64_t i) {
  std::optional<Shape> sizes = knownSizes(stored(i));
  require(sizes.has_value(), "input {0} must be a constant", i);
  return llvm::map_to_vector<4>(*sizes, [&](const Dim &size) {
    int64_t value = fixedSize(size, "a parameter");
    require(llvm::isInt<32>(value), "input {0} holds {1}, which is out of range", i, value);
    return value;
  });
}

int64_t Node::integer(int64_t i) {
  Integers values = integers(i);
  require(values.size() == 1, "input {0} must be one number, not {1}", i, values.size());
  return values.front();
}

void Node::setOutput(int64_t i, const Tensor &value) {
  graph.define(*this, outputIndex(i), isInFloats ? quantize(value, output(i)) : value);
}

Tensor Node::dequantize(const ModelTensor &x) {
  if (!x.isQuantized())
    return x;
  if (bitsOf(x.type) <= 32)
    return convertThrough<nn::DequantizeOp>(*this, x, x, DType::F32);
  // The bias of a 16-bit layer, whose zero point is 0.
  Shape shape(x.rank(), 1);
  if (x.scales.size() > 1)
    shape[x.axis] = x.shape[x.axis];
  Tensor scales = realConstant(DType::F32, shape, llvm::to_vector_of<double>(x.scales));
  return map({x, scales}, [](Scalars e) { return e[0].to(DType::F32) * e[1]; });
}

Tensor Node::quantize(const Tensor &x, const ModelTensor &like) {
  if (!like.isQuantized() || x.type != DType::F32)
    return x;
  require(bitsOf(like.type) <= 16, "cannot quantise to {0}", like.type);
  return convertThrough<nn::QuantizeOp>(*this, x, like, like.type);
}

} // namespace ferrule::importer::tflite
