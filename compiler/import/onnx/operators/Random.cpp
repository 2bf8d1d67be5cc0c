// Random numbers. Each is a hash of the caller's seed, the node and the element's position, so a
// run keeps no state, and gives the same numbers on any number of threads.
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/Composition.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/Support/xxhash.h"

#include <numbers>

using namespace mlir;

namespace ferrule::importer {
namespace {

/// The step and the finaliser of the SplitMix64 generator.
constexpr uint64_t kGoldenStep = 0x9e3779b97f4a7c15;

Scalar scrambled(Scalar x) {
  x = (x ^ (x >> 30)) * uint64_t{0xbf58476d1ce4e5b9};
  x = (x ^ (x >> 27)) * uint64_t{0x94d049bb133111eb};
  return x ^ (x >> 31);
}

/// Field 0 or 1 of 64 random bits, as an f32 in [0, 1).
Scalar unitFraction(const Scalar &bits, int64_t field) {
  constexpr int64_t kFractions = 1 << 24;
  return ((bits >> (40 - 32 * field)) & (kFractions - 1)).to(DType::I32).to(DType::F32) *
         (1.0 / kFractions);
}

/// `formula` of 64 random bits for each element. The seed is input `seedInput`.
Tensor drawn(Node &node, const Shape &shape, int64_t seedInput,
             function_ref<Scalar(Scalar)> formula) {
  if (!node.hasInput(seedInput))
    refuseOutright(
        "random numbers are not supported inside a function; inline it with onnx.inliner");
  for (Operation *op = node.ir().getInsertionBlock()->getParentOp(); op; op = op->getParentOp())
    if (isa<LoopLikeOpInterface>(op))
      refuseOutright("random numbers are not supported inside a loop");
  // As in other runtimes, nodes with the same seed of their own draw the same numbers.
  uint64_t stream =
      llvm::xxh3_64bits(node.has("seed") ? std::to_string(node.real("seed")) : node.place());
  Tensor key = node.map(node.scalarInput(seedInput), [&](const Scalar &seed) {
    return scrambled(seed.to(DType::U64) ^ stream);
  });
  return node.compute(shape, {key}, [&](Scalars e) {
    Scalar position = node.scalar(DType::I64, 0);
    for (auto [axis, size] : llvm::enumerate(shape))
      position = position * size + node.index(static_cast<int64_t>(axis)).to(DType::I64);
    return formula(scrambled(e[0] + (position.to(DType::U64) + 1) * kGoldenStep));
  });
}

Scalar uniformValue(Node &node, const Scalar &bits) {
  double low = node.real("low", 0);
  return unitFraction(bits, 0) * (node.real("high", 1) - low) + low;
}

/// By the Box-Muller transform.
Scalar normalValue(Node &node, const Scalar &bits) {
  Scalar radius = sqrt(log(1 - unitFraction(bits, 0)) * -2);
  Scalar standard = radius * apply<math::CosOp>(unitFraction(bits, 1) * (2 * std::numbers::pi));
  return standard * node.real("scale", 1) + node.real("mean", 0);
}

DType drawnType(Node &node, DType fallback) {
  return node.has("dtype") ? dtypeFromOnnx(node.integer("dtype")) : fallback;
}

Importer distribution(Scalar (*value)(Node &, const Scalar &), bool isLikeInput) {
  return [=](Node &node) {
    Shape shape =
        isLikeInput ? node.input(0).shape : llvm::to_vector_of<Dim, 4>(node.integers("shape"));
    DType type = drawnType(node, isLikeInput ? node.storedType(0) : DType::F32);
    require(isFloat(arithmeticType(type)), "it draws floats, not {0}", type);
    return node.cast(
        drawn(node, shape, isLikeInput, [&](const Scalar &bits) { return value(node, bits); }),
        type);
  };
}

Tensor drawnFractions(Node &node, const Shape &shape, DType type) {
  return drawn(node, shape, 1, [&](const Scalar &bits) { return unitFraction(bits, 0).to(type); });
}

Tensor importBernoulli(Node &node) {
  const Tensor &chances = node.floatInput(0);
  DType type = drawnType(node, node.storedType(0));
  return node.map({drawnFractions(node, chances.shape, chances.type), chances},
                  [&](Scalars e) { return (e[0] < e[1]).to(DType::U8).to(type); });
}

/// A sample is the number of classes whose running weight it has passed.
Tensor importMultinomial(Node &node) {
  node.floatInput(0);
  const Tensor &logits = node.inputOfRank(0, 2, 2);
  DType type = drawnType(node, DType::I32);
  Dim samples = node.integer("sample_size", 1);
  require(isInteger(type) && mustBeAtMost(1, logits.shape[1]),
          "it needs classes, and gives integers");
  Tensor running =
      outputOf(node, "CumSum", {softmax(node, logits, 1), node.integerTensor({}, {1})});
  Tensor total = node.sliceAxis(running, 1, logits.shape[1] - 1, 1);
  Tensor fractions = drawnFractions(node, {logits.shape[0], samples}, logits.type);
  return node.accumulate({logits.shape[0], samples, logits.shape[1]}, 2,
                         {{running, {0, 2}}, {fractions, {0, 1}}, {total, {0, 1}}},
                         node.scalar(type, 0), [&](const Scalar &count, Scalars e) {
                           return count + ((e[0] <= e[1] * e[2]) & (e[0] < e[2])).to(type);
                         });
}

} // namespace

void addRandomOperators(OperatorTable &table) {
  table["Bernoulli"] = importBernoulli;
  table["Multinomial"] = importMultinomial;
  table["RandomNormal"] = distribution(normalValue, /*isLikeInput=*/false);
  table["RandomNormalLike"] = distribution(normalValue, /*isLikeInput=*/true);
  table["RandomUniform"] = distribution(uniformValue, /*isLikeInput=*/false);
  table["RandomUniformLike"] = distribution(uniformValue, /*isLikeInput=*/true);
}

} // namespace ferrule::importer
