#include "import/onnx/operators/Composition.h"

#include "import/onnx/onnx.pb.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

constexpr int64_t kComposedOpset = 23;

onnx::AttributeProto asProto(const AttributeValue &value) {
  onnx::AttributeProto proto;
  if (const auto *integer = std::get_if<int64_t>(&value)) {
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto *real = std::get_if<float>(&value)) {
    proto.set_type(onnx::AttributeProto::FLOAT);
    proto.set_f(*real);
  } else if (const auto *text = std::get_if<StringRef>(&value)) {
    proto.set_type(onnx::AttributeProto::STRING);
    proto.set_s(text->str());
  } else {
    proto.set_type(onnx::AttributeProto::INTS);
    for (int64_t item : std::get<Integers>(value))
      proto.add_ints(item);
  }
  return proto;
}

} // namespace

SmallVector<Tensor, 3> outputsOf(Builder &b, StringRef name, OptionalTensors inputs,
                                 const AttributeValues &attributes, int64_t count) {
  Node::Contents contents{kComposedOpset, {inputs.begin(), inputs.end()}};
  contents.isOutputUsed.assign(count, true);
  std::vector<onnx::AttributeProto> protos;
  for (const AttributeValue &value : llvm::make_second_range(attributes))
    protos.push_back(asProto(value));
  for (auto [attribute, proto] : llvm::zip(attributes, protos))
    contents.attributes[attribute.first] = &proto;
  Node node(b.at(b.loc()), std::move(contents));
  node.setOutput(0, (*findOperator("", name))(node));
  return llvm::map_to_vector<3>(node.finish(), [](const auto &output) { return *output; });
}

Tensor withBias(Builder &b, const Tensor &x, const std::optional<Tensor> &bias) {
  return bias ? b.compute(x.shape, {x, *bias}, [](Scalars e) { return e[0] + e[1]; }) : x;
}

Tensor scaledProduct(Builder &b, const Tensor &a, const std::optional<Tensor> &zero,
                     const Tensor &weights, const std::optional<Tensor> &weightsZero,
                     const Tensor &scale) {
  Tensor sums = outputOf(b, "MatMulInteger", {a, weights, zero, weightsZero});
  return b.compute(sums.shape, {sums, scale},
                   [](Scalars e) { return e[0].to(e[1].type()) * e[1]; });
}

} // namespace ferrule::importer
