#include "analysis/Sources.h"
#include "graph/quantize/IntegerAccumulation.h"
#include "graph/quantize/Passes.h"
#include "graph/quantize/ScaledSumBuilder.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERQDQPASS
#include "graph/quantize/Passes.h.inc"

namespace {

using Parameters = QuantizationParameters;

/// An element of a tensor in the pattern, for each point of the pattern's result. `map` gives it;
/// or, where the element is gathered, `indices` do.
struct Place {
  AffineMap map;
  SmallVector<Value> indices;
};

/// Writes a pattern as integer accumulations and one elementwise operation on their results.
class CompositeLowering {
public:
  explicit CompositeLowering(nn::CompositeOp composite)
      : composite(composite), loc(composite.getLoc()), outer(composite), body(loc),
        sums(body, outer, loc, composite.getType().getRank()) {}

  Value lower() {
    for (auto op : composite.getOps<nn::AccumulatingOpInterface>())
      accumulations[op] = buildIntegerAccumulation(outer, op);
    Value root = yieldedBy(*composite.getBody());
    auto quantize = root.getDefiningOp<nn::QuantizeOp>();
    Place everywhere{outer.getMultiDimIdentityMap(composite.getType().getRank()), {}};
    Value result = quantize ? sums.quantize(elementOf(quantize.getInput(), everywhere),
                                            Parameters::of(quantize))
                            : sums.compute(elementOf(root, everywhere));
    return body.finishGeneric(outer, result, root).getResult(0);
  }

private:
  Value indexAt(const Place &place, unsigned axis) {
    if (!place.map)
      return place.indices[axis];
    if (auto dim = dyn_cast<AffineDimExpr>(place.map.getResult(axis)))
      return linalg::IndexOp::create(body, loc, dim.getPosition());
    return arith::ConstantIndexOp::create(body, loc, 0);
  }

  Place through(AffineMap map, const Place &place) {
    if (place.map)
      return {map.compose(place.map), {}};
    return {{}, llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) -> Value {
              auto dim = dyn_cast<AffineDimExpr>(expr);
              return dim ? place.indices[dim.getPosition()]
                         : arith::ConstantIndexOp::create(body, loc, 0);
            })};
  }

  Value read(Value tensor, const Place &place) {
    if (place.map || !isa<TensorType>(tensor.getType()))
      return body.read(tensor, place.map);
    return tensor::ExtractOp::create(body, loc, tensor, place.indices);
  }

  /// `check` has made sure that a gathered element needs no coefficient per channel.
  static Coefficient at(const Coefficient &coefficient, const Place &place) {
    return place.map ? coefficient.seenThrough(place.map) : coefficient;
  }

  /// A value that is not f32 is a sum of one term, which `compute` gives back as it is.
  ScaledSum elementOf(Value tensor, const Place &place) {
    if (!place.map)
      return computeElement(tensor, place);
    std::pair key{tensor, place.map};
    if (!known.contains(key)) {
      ScaledSum element = computeElement(tensor, place);
      known[key] = element;
    }
    return known[key];
  }

  ScaledSum computeElement(Value tensor, const Place &place) {
    if (place.map && getElementTypeOrSelf(tensor).isF32())
      if (std::optional<Coefficient> constant = Coefficient::ofTensor(tensor, place.map))
        return {{}, *constant};
    Operation *op = tensor.getDefiningOp();
    if (!op || op->getParentOp() != composite)
      return scalarOf(read(tensor, place));
    if (auto generic = dyn_cast<linalg::GenericOp>(op))
      return applyBody(generic, place);
    if (auto dequantize = dyn_cast<nn::DequantizeOp>(op)) {
      Parameters p = Parameters::of(dequantize);
      return sums.dequantize(read(dequantize.getInput(), place), p.isUnsigned,
                             at(Coefficient::ofZeroPoints(p.axis, p.zeroPoints), place),
                             at(Coefficient::ofScales(p.axis, p.scales), place));
    }
    const IntegerAccumulation &accumulation = accumulations[op];
    ScaledSum sum =
        sums.dequantize(read(accumulation.sums, place), false, 0, at(accumulation.scale, place));
    sum.offset = at(accumulation.offset, place);
    return sum;
  }

  ScaledSum scalarOf(Value scalar) {
    if (std::optional<double> constant = floatConstant(scalar);
        constant && scalar.getType().isF32())
      return {{}, *constant};
    return ScaledSum::of(scalar);
  }

  ScaledSum applyBody(linalg::GenericOp generic, const Place &place) {
    DenseMap<Value, ScaledSum> values;
    for (OpOperand *input : generic.getDpsInputOperands())
      values[generic.getMatchingBlockArgument(input)] =
          elementOf(input->get(), through(generic.getMatchingIndexingMap(input), place));
    auto valueOf = [&](Value scalar) {
      return values.contains(scalar) ? values[scalar] : scalarOf(body.read(scalar, {}));
    };
    for (Operation &op : generic.getBody()->without_terminator()) {
      std::optional<ScaledSum> result;
      if (auto index = dyn_cast<linalg::IndexOp>(op)) {
        result = ScaledSum::of(indexAt(place, index.getDim()));
      } else if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
        auto indices = llvm::map_to_vector(extract.getIndices(),
                                           [&](Value i) { return sums.compute(valueOf(i)); });
        result = elementOf(extract.getTensor(), {{}, indices});
      } else if (op.getNumOperands() > 0 && op.getOperand(0).getType().isF32()) {
        result = sums.apply(&op, valueOf(op.getOperand(0)), valueOf(op.getOperands().back()));
      }
      if (result) {
        values[op.getResult(0)] = *result;
        continue;
      }
      IRMapping operands;
      for (Value operand : op.getOperands())
        operands.map(operand, sums.compute(valueOf(operand)));
      for (auto [old, copy] : llvm::zip(op.getResults(), body.clone(op, operands)->getResults()))
        values[old] = scalarOf(copy);
    }
    return valueOf(yieldedBy(*generic.getBody()));
  }

  nn::CompositeOp composite;
  Location loc;
  OpBuilder outer;
  BodyBuilder body;
  ScaledSumBuilder sums;
  DenseMap<Operation *, IntegerAccumulation> accumulations;
  DenseMap<std::pair<Value, AffineMap>, ScaledSum> known;
};

/// Each gathered element is computed on its own, so gathers of gathers multiply.
constexpr int64_t kMostGatheredElements = 64;

/// How many elements of integer tensors one element of `tensor` is computed from by gathering.
/// Null if one of them has a scale per channel, which only a map can pick.
std::optional<int64_t> countGathered(nn::CompositeOp composite, Value tensor, bool isGathered,
                                     DenseSet<Value> &visited) {
  Operation *op = tensor.getDefiningOp();
  if (!op || op->getParentOp() != composite || (!isGathered && !visited.insert(tensor).second))
    return 0;
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic) {
    auto dequantize = dyn_cast<nn::DequantizeOp>(op);
    if (isGathered && (!dequantize || Parameters::of(dequantize).axis))
      return std::nullopt;
    return isGathered ? 1 : 0;
  }
  SmallVector<std::pair<Value, bool>> reads;
  for (Value input : generic.getInputs())
    reads.emplace_back(input, isGathered);
  for (auto extract : generic.getOps<tensor::ExtractOp>())
    reads.emplace_back(extract.getTensor(), true);
  int64_t total = 0;
  for (auto [source, gathers] : reads) {
    std::optional<int64_t> count = countGathered(composite, source, gathers, visited);
    if (!count || total + *count > kMostGatheredElements)
      return std::nullopt;
    total += *count;
  }
  return total;
}

std::optional<Decline> check(nn::CompositeOp composite) {
  for (auto op : composite.getOps<nn::AccumulatingOpInterface>())
    if (std::optional<std::string> reason = whyNotInteger(op))
      return Decline{op.getLoc(), *reason};
  DenseSet<Value> visited;
  auto quantize = yieldedBy(*composite.getBody()).getDefiningOp<nn::QuantizeOp>();
  if (quantize && !countGathered(composite, quantize.getInput(), false, visited))
    return Decline{quantize.getInput().getLoc(),
                   "it gathers too many elements, or from a tensor that has no single scale"};
  return std::nullopt;
}

struct LowerQdq : impl::LowerQdqPassBase<LowerQdq> {
  void runOnOperation() override {
    editGraph(getOperation(), [&](Operation *op) {
      auto composite = dyn_cast<nn::CompositeOp>(op);
      if (!composite || !composite.getPattern().starts_with("qdq."))
        return;
      if (std::optional<Decline> decline = check(composite)) {
        recordDecline(op, decline->loc, decline->reason);
        IRRewriter rewriter(op);
        return composite.inlineBody(rewriter);
      }
      Value lowered = CompositeLowering(composite).lower();
      replaceLayer(op, lowered);
    });
  }
};

} // namespace
} // namespace ferrule
