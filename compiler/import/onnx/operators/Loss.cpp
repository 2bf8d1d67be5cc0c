// NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// Input 1 holds the labels, and input 2 the weight of each class.
Tensor likelihoodLoss(Node &node, const Tensor &logs) {
  const Tensor &labels = node.input(1);
  const Dim &classes = logs.shape[1];
  Shape shape = logs.shape;
  shape.erase(shape.begin() + 1);
  require(isInteger(labels.type) && mustEqual(labels.shape, shape),
          "the labels must be integers of shape {0}, not {1} of shape {2}", shape, labels.type,
          labels.shape);
  std::optional<Tensor> classWeights = node.optionalInput(2);
  require(!classWeights ||
              (classWeights->shape == Shape{classes} && classWeights->type == logs.type),
          "the weights must be {0} of shape [{1}]", logs.type, classes);

  auto classOf = [&](const Scalar &label) {
    return clamp(label.to(DType::I64), 0, classes - 1).to(DType::Index);
  };
  auto unlessIgnored = [&](const Scalar &label, const Scalar &value) {
    if (!node.has("ignore_index"))
      return value;
    return select(equal(label.to(DType::I64), node.integer("ignore_index")), 0, value);
  };
  Tensor weights = node.map(labels, [&](const Scalar &label) {
    return unlessIgnored(label, classWeights ? node.load(*classWeights, {classOf(label)})
                                             : node.scalar(logs.type, 1));
  });
  Tensor losses = node.map({labels, weights}, [&](Scalars e) {
    SmallVector<Scalar> source = node.indices(0, labels.rank());
    source.insert(source.begin() + 1, classOf(e[0]));
    return unlessIgnored(e[0], -node.load(logs, source) * e[1]);
  });

  StringRef reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none")
    return losses;
  Integers all = axisRange(0, labels.rank());
  Tensor total = reduceSum(node, losses, all);
  if (reduction == "sum")
    return total;
  return node.map({total, reduceSum(node, weights, all)}, [](Scalars e) { return e[0] / e[1]; });
}

const Tensor &scoresInput(Node &node) {
  node.floatInput(0);
  return node.inputOfRank(0, 2);
}

} // namespace

void addLossOperators(OperatorTable &table) {
  table["NegativeLogLikelihoodLoss"] = [](Node &node) {
    return likelihoodLoss(node, scoresInput(node));
  };
  table["SoftmaxCrossEntropyLoss"] = [](Node &node) {
    Tensor logs = logSoftmax(node, scoresInput(node), 1);
    node.setOutput(1, logs);
    return likelihoodLoss(node, logs);
  };
}

} // namespace ferrule::importer
