// What ONNX Runtime's optimisers make of layers, activations and norms.
#include "import/onnx/operators/Composition.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

constexpr float kTransformerEpsilon = 1e-12F;

/// Applies the operator that the attribute `activation` names.
Tensor activated(Node &node, const Tensor &x, const AttributeValues &parameters) {
  if (!node.has("activation"))
    return x;
  StringRef name =
      node.choice("activation", {"Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "HardSwish",
                                 "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu"});
  return outputOf(node, name, {x}, parameters);
}

Tensor importFusedConv(Node &node) {
  Tensor sum = convolution(node, node.floatInput(0), node.input(1), node.optionalInput(2));
  sum = withBias(node, sum, node.optionalInput(3));
  SmallVector<double> values =
      node.has("activation_params") ? node.reals("activation_params") : SmallVector<double>();
  require(values.size() <= 2, "activation_params has {0} values", values.size());
  if (node.has("activation") && node.text("activation") == "Clip") {
    require(values.size() == 2, "Clip needs two activation_params");
    return node.map(sum, [&](const Scalar &x) { return clamp(x, values[0], values[1]); });
  }
  // ONNX Runtime writes the constants of HardSwish, which the standard operator has built in.
  if (node.has("activation") && node.text("activation") == "HardSwish")
    values.clear();
  AttributeValues parameters;
  for (auto [name, value] : llvm::zip(std::array<StringRef, 2>{"alpha", "beta"}, values))
    parameters.emplace_back(name, static_cast<float>(value));
  return activated(node, sum, parameters);
}

Tensor importFusedGemm(Node &node) {
  AttributeValues parameters;
  for (StringRef name : {"activation_alpha", "activation_beta", "activation_gamma"})
    if (node.has(name))
      parameters.emplace_back(name.split('_').second, node.real(name));
  return activated(node, gemm(node, node.input(0), node.input(1), node.optionalInput(2)),
                   parameters);
}

Tensor importFusedMatMul(Node &node) {
  auto operand = [&](int64_t i, StringRef transposes, StringRef movesBatch) {
    const Tensor &x = node.inputOfRank(i, 1);
    Integers order = axisRange(0, x.rank());
    if (node.flag(movesBatch) && x.rank() > 2)
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (node.flag(transposes) && x.rank() > 1)
      std::swap(order.end()[-1], order.end()[-2]);
    return node.transpose(x, order);
  };
  Tensor a = operand(0, "transA", "transBatchA");
  Tensor result = matmul(node, a, operand(1, "transB", "transBatchB"));
  float alpha = node.real("alpha", 1);
  return alpha == 1 ? result : node.map(result, [&](const Scalar &e) { return e * alpha; });
}

Importer geluAfterBias(StringRef approximation) {
  return [=](Node &node) {
    return outputOf(node, "Gelu", {withBias(node, node.floatInput(0), node.optionalInput(1))},
                    {{"approximate", approximation}});
  };
}

AttributeValues epsilonOf(Node &node) {
  return {{"epsilon", node.real("epsilon", kTransformerEpsilon)}};
}

/// The sum of the input, the bias at input `bias`, and the skipped tensor, which is also output 3.
Tensor skipSum(Node &node, int64_t bias) {
  Tensor sum =
      withBias(node, withBias(node, node.floatInput(0), node.optionalInput(bias)), node.input(1));
  node.setOutput(3, sum);
  return sum;
}

Tensor importSkipLayerNormalization(Node &node) {
  return outputOf(node, "LayerNormalization",
                  {skipSum(node, 4), node.input(2), node.optionalInput(3)}, epsilonOf(node));
}

Tensor importSkipSimplifiedLayerNormalization(Node &node) {
  return outputOf(node, "RMSNormalization", {skipSum(node, 3), node.input(2)}, epsilonOf(node));
}

/// `real(i, x)` gives as floats what was taken from input `i`.
Tensor embedAndNormalize(Node &node, const std::optional<Tensor> &positions,
                         function_ref<Tensor(int64_t, const Tensor &)> real) {
  const Tensor &ids = node.inputOfRank(0, 2, 2);
  auto rows = [&](int64_t table, const Tensor &indices) {
    return real(table, outputOf(node, "Gather", {node.inputOfRank(table, 2, 2), indices}));
  };
  const Tensor &places = node.inputOfRank(3, 2, 2);
  require(positions || mustBeAtMost(ids.shape[1], places.shape[0]),
          "it has {0} positions for {1} tokens", places.shape[0], ids.shape[1]);
  Tensor sum = rows(2, ids);
  sum = withBias(node, sum,
                 positions ? rows(3, *positions)
                           : real(3, node.sliceAxis(places, 0, 0, ids.shape[1])));
  if (node.hasInput(1))
    sum = withBias(node, sum, rows(4, node.input(1)));
  node.setOutput(2, sum);

  Scalar zero = node.scalar(DType::I32, 0);
  node.setOutput(1, node.hasInput(7)
                        ? node.accumulate(ids.shape, 1, {node.inputOfRank(7, 2, 2)}, zero,
                                          [](const Scalar &count, Scalars e) {
                                            return count + equal(e[0], 1).to(DType::I32);
                                          })
                        : node.fill({ids.shape[0]}, zero));
  return outputOf(node, "LayerNormalization", {sum, real(5, node.input(5)), real(6, node.input(6))},
                  epsilonOf(node));
}

Tensor importEmbedLayerNormalization(Node &node) {
  node.ignore({"mask_index_type"});
  return embedAndNormalize(node, node.optionalInput(8), [](int64_t, const Tensor &x) { return x; });
}

Tensor importQEmbedLayerNormalization(Node &node) {
  // The five tables start at input 2, their scales at 8, and their zero points at 13.
  return embedAndNormalize(node, std::nullopt, [&](int64_t i, const Tensor &x) {
    return outputOf(node, "DequantizeLinear", {x, node.input(i + 6), node.input(i + 11)});
  });
}

Tensor importNhwcMaxPool(Node &node) {
  const Tensor &x = node.inputOfRank(0, 3);
  AttributeValues window{{"ceil_mode", node.integer("ceil_mode", 0)}};
  if (node.has("auto_pad"))
    window.emplace_back("auto_pad", node.text("auto_pad"));
  for (StringRef name : {"kernel_shape", "strides", "dilations", "pads"})
    if (node.has(name))
      window.emplace_back(name, node.integers(name));
  Integers order = axisRange(0, x.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return node.transpose(outputOf(node, "MaxPool", {node.transpose(x, order)}, window),
                        invertPermutationVector(order));
}

} // namespace

void addRuntimeFusions(OperatorTable &table) {
  table["com.microsoft.FusedConv"] = importFusedConv;
  table["com.microsoft.FusedGemm"] = importFusedGemm;
  table["com.microsoft.FusedMatMul"] = table["com.microsoft.TransposeMatMul"] = importFusedMatMul;
  table["com.microsoft.NhwcMaxPool"] = importNhwcMaxPool;

  table["com.microsoft.BiasGelu"] = geluAfterBias("none");
  table["com.microsoft.FastGelu"] = geluAfterBias("tanh");
  table["com.microsoft.QuickGelu"] = [](Node &node) {
    return outputOf(node, "Swish", {node.input(0)}, {{"alpha", node.real("alpha", 1.702F)}});
  };

  table["com.microsoft.SkipLayerNormalization"] = importSkipLayerNormalization;
  table["com.microsoft.SkipSimplifiedLayerNormalization"] = importSkipSimplifiedLayerNormalization;
  table["com.microsoft.EmbedLayerNormalization"] = importEmbedLayerNormalization;
  table["com.microsoft.QEmbedLayerNormalization"] = importQEmbedLayerNormalization;
}

} // namespace ferrule::importer
