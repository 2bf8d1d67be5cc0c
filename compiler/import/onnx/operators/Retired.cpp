// Experimental operators that the standard has dropped. Converters from Core ML and CNTK wrote
// them, and ONNX Runtime still runs them.
#include "import/onnx/operators/Composition.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

Tensor importImageScaler(Node &node) {
  const Tensor &x = node.inputOfRank(0, 4, 4);
  SmallVector<double> bias = node.reals("bias");
  require(mustHaveValue(x.shape[1], std::ssize(bias)), "bias has {0} values for {1} channels",
          bias.size(), x.shape[1]);
  return node.compute(x.shape, {x, {node.realConstant(x.type, {std::ssize(bias)}, bias), {1}}},
                      [&](Scalars e) { return e[0] * node.real("scale", 1) + e[1]; });
}

/// `border` is left, top, right and bottom, and `scale` a height and a width that replace the last
/// two.
Tensor importCrop(Node &node) {
  const Tensor &x = node.inputOfRank(0, 4, 4);
  Integers border = node.integers("border");
  Integers scale = node.integers("scale", Integers());
  require(border.size() == 4 && *llvm::min_element(border) >= 0 &&
              (scale.empty() || scale.size() == 2),
          "it needs four borders that are not negative, and two sizes or none");
  Shape starts{0, 0, border[1], border[0]};
  Shape sizes = x.shape;
  for (int64_t axis : {2, 3}) {
    Dim rest = x.shape[axis] - starts[axis];
    sizes[axis] = scale.empty() ? rest - border[5 - axis] : scale[axis - 2];
    require(mustBeAtMost(0, sizes[axis]) && mustBeAtMost(sizes[axis], rest),
            "the crop lies outside shape {0}", x.shape);
  }
  return node.slice(x, starts, sizes, Integers(4, 1));
}

Importer withAlphaAndBeta(Scalar (*formula)(const Scalar &, float, float)) {
  return [=](Node &node) {
    float alpha = node.real("alpha", 1);
    float beta = node.real("beta", 0);
    return node.map(node.floatInput(0), [&](const Scalar &x) { return formula(x, alpha, beta); });
  };
}

} // namespace

void addRetiredOperators(OperatorTable &table) {
  table["Affine"] = withAlphaAndBeta([](const Scalar &x, float a, float b) { return x * a + b; });
  table["Crop"] = importCrop;
  table["DynamicSlice"] = [](Node &node) {
    return outputOf(node, "Slice",
                    {node.input(0), node.input(1), node.input(2), node.optionalInput(3)});
  };
  table["ImageScaler"] = importImageScaler;
  table["ParametricSoftplus"] = [](Node &node) {
    float alpha = node.real("alpha");
    float beta = node.real("beta");
    Tensor scaled = node.map(node.floatInput(0), [&](const Scalar &x) { return x * beta; });
    return node.map(outputOf(node, "Softplus", {scaled}),
                    [&](const Scalar &y) { return y * alpha; });
  };
  table["Scale"] = [](Node &node) {
    float scale = node.real("scale", 1);
    return node.map(node.floatInput(0), [&](const Scalar &x) { return x * scale; });
  };
  table["ScaledTanh"] =
      withAlphaAndBeta([](const Scalar &x, float a, float b) { return tanh(x * b) * a; });
}

} // namespace ferrule::importer
