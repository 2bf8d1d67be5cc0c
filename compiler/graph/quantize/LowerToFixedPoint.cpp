#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "graph/quantize/Passes.h"
#include "graph/quantize/ScaledSum.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "ir/FixedPoint.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

#include <cmath>

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERTOFIXEDPOINTPASS
#include "graph/quantize/Passes.h.inc"

namespace {

/// In units of the result. Below a half, the result is within one unit of the exact one.
constexpr double kLargestError = 0.25;
constexpr unsigned kWidestBoundedBits = 16;

struct Precision {
  unsigned bits;
  /// The sum stays below two to this power. Constants pass through doubles, which hold 53 bits.
  int sumBits;
  /// What an accumulator is narrowed to.
  int keptBits;
};
constexpr Precision kPrecisions[] = {{32, 31, 15}, {64, 52, 26}};

/// The largest magnitude of the integer that `convert` reads; null for an accumulator.
std::optional<double> magnitudeOf(Operation *convert) {
  Value integer = convert->getOperand(0);
  unsigned bits = integer.getType().getIntOrFloatBitWidth();
  if (bits <= kWidestBoundedBits)
    return std::ldexp(1, static_cast<int>(bits) - (isa<arith::SIToFPOp>(convert) ? 1 : 0));
  auto round = integer.getDefiningOp<nn::RoundSaturateOp>();
  return round ? std::optional<double>(std::max(-round.getMin(), round.getMax())) : std::nullopt;
}

std::optional<double> magnitudeOf(const ScaledSum::Term &term) {
  double product = 1;
  for (Value factor : term.factors) {
    std::optional<double> magnitude = magnitudeOf(factor.getDefiningOp());
    if (!magnitude)
      return std::nullopt;
    product *= *magnitude;
  }
  return product;
}

/// `(sum(multipliers[t] * term[t]) + addend) >> shift`, with one value of each for each channel.
/// The accumulator, if there is one, enters as `clamp(x >> dropped, -limit, limit)`.
struct FixedPoint {
  using Values = SmallVector<double>;
  unsigned bits;
  int shift = 0;
  SmallVector<Values> multipliers;
  Values addend, dropped, limit;
};

/// How an accumulator is narrowed for one channel.
struct Narrowing {
  /// Beyond `reach` units the result saturates, so larger accumulators need not be told apart.
  Narrowing(Operation *convert, double realScale, double reach, Precision precision) {
    int width = static_cast<int>(convert->getOperand(0).getType().getIntOrFloatBitWidth());
    double steps = std::min(reach / std::fabs(realScale), std::ldexp(1, width - 1));
    dropped = std::max(0, static_cast<int>(std::ceil(std::log2(steps))) - precision.keptBits);
    limit = std::ceil(std::ldexp(steps, -dropped)) + 1;
    scale = std::ldexp(realScale, dropped);
    meanLoss = realScale * (std::ldexp(1, dropped) - 1) / 2;
  }

  int dropped;
  double limit, scale;
  /// What the dropped bits are worth on average, in units of the result.
  double meanLoss;
};

std::optional<FixedPoint> approximate(const ScaledSum &form, const nn::Saturation &bounds,
                                      int64_t channels, Precision precision) {
  auto isWide = [](const ScaledSum::Term &term) { return !magnitudeOf(term); };
  const auto *wide = llvm::find_if(form.terms, isWide);
  Operation *accumulator = wide != form.terms.end() ? wide->factors[0].getDefiningOp() : nullptr;
  if (accumulator && (llvm::count_if(form.terms, isWide) > 1 || wide->factors.size() > 1 ||
                      isa<arith::UIToFPOp>(accumulator)))
    return std::nullopt;

  FixedPoint fixed{precision.bits};
  fixed.multipliers.resize(form.terms.size());
  auto outputReach = static_cast<double>(
      std::max(std::abs(bounds.min - bounds.zeroPoint), std::abs(bounds.max - bounds.zeroPoint)));
  double largestSum = 0;
  double largestOperands = 1;
  double droppedError = 0;
  for (int64_t c = 0; c < channels; ++c) {
    double offset = form.offset[c];
    double sum = std::fabs(offset) + 1;
    double operands = 1;
    for (auto [term, multipliers] : llvm::zip(form.terms, fixed.multipliers)) {
      multipliers.push_back(term.scale[c]);
      sum += std::fabs(term.scale[c]) * magnitudeOf(term).value_or(0);
      operands += magnitudeOf(term).value_or(0);
    }
    if (accumulator) {
      Narrowing narrowed(accumulator, wide->scale[c], outputReach + sum, precision);
      fixed.multipliers[wide - form.terms.begin()].back() = narrowed.scale;
      fixed.dropped.push_back(narrowed.dropped);
      fixed.limit.push_back(narrowed.limit);
      offset += narrowed.meanLoss;
      sum += (narrowed.limit + 1) * std::fabs(narrowed.scale);
      operands += narrowed.limit;
      droppedError = std::max(droppedError, std::fabs(narrowed.meanLoss));
    }
    fixed.addend.push_back(offset + 0.5);
    largestSum = std::max(largestSum, sum);
    largestOperands = std::max(largestOperands, operands);
  }
  fixed.shift = precision.sumBits - static_cast<int>(std::ceil(std::log2(largestSum + 1)));
  if (droppedError + std::ldexp(largestOperands, -fixed.shift - 1) > kLargestError)
    return std::nullopt;
  auto toSteps = [&](FixedPoint::Values &values) {
    for (double &value : values)
      value = std::nearbyint(std::ldexp(value, fixed.shift));
  };
  llvm::for_each(fixed.multipliers, toSteps);
  toSteps(fixed.addend);
  return fixed;
}

/// Builds a copy of a layer's body in which the roundings are integer arithmetic.
class BodyLowering {
public:
  BodyLowering(Operation *layer, bool asTflite, bool floatVectors)
      : asTflite(asTflite), floatVectors(floatVectors), layer(layer),
        type(tensorType(layer->getResult(0))), loc(layer->getLoc()), outer(layer), body(loc) {}

  void run() {
    Block &source = layer->getRegion(0).front();
    auto accumulating = dyn_cast<nn::AccumulatingOpInterface>(layer);
    if (accumulating)
      mapping.map(source.getArgument(0), body.addAccumulator(accumulating.getAccumulatorType()));
    for (const BodyInput &input : bodyInputs(layer))
      mapping.map(input.argument, body.read(input.tensor, input.map));
    for (Operation &op : source.without_terminator()) {
      auto round = dyn_cast<nn::RoundSaturateOp>(op);
      if (Value lowered = round ? lower(round) : Value())
        mapping.map(round.getResult(), lowered);
      else
        body.clone(op, mapping);
    }
    Value result = mapping.lookupOrDefault(yieldedBy(source));
    if (accumulating)
      body.finishEpilogue(accumulating, result);
    else
      replaceLayer(layer, body.finishGeneric(outer, result, layer->getResult(0)).getResult(0));
  }

private:
  Value lower(nn::RoundSaturateOp round) {
    if (std::optional<ScaledSum> form = ScaledSum::ofIntegers(round.getValue())) {
      axis = form->axis();
      int64_t channels = axis ? type.getDimSize(*axis) : 1;
      if (Value rescaled = asTflite && channels > 0 ? rescale(*form, channels, round) : Value())
        return rescaled;
      for (Precision precision : kPrecisions) {
        if (precision.bits > 32 && floatVectors && (readsFloats() || hasHalfwords())) {
          noteDecision(loc, "rounds in float vectors, since 64-bit fixed point would be scalar");
          return multiplyByReciprocal(round);
        }
        if (auto fixed = approximate(*form, round.getSaturation(), channels, precision);
            fixed && channels > 0)
          return emit(*form, *fixed, round);
      }
    }
    if (!readsFloats())
      recordDecline(layer, loc, "rounds in float: its arithmetic has no fixed-point form");
    return floatVectors ? multiplyByReciprocal(round) : Value();
  }

  /// Null unless `round` takes a quotient by a constant.
  Value multiplyByReciprocal(nn::RoundSaturateOp round) {
    auto quotient = round.getValue().getDefiningOp<arith::DivFOp>();
    std::optional<double> scale = quotient ? floatConstant(quotient.getRhs()) : std::nullopt;
    if (!scale || !quotient.getType().isF32() || !std::isnormal(static_cast<float>(1 / *scale)))
      return {};
    Value reciprocal =
        arith::ConstantOp::create(body, loc, body.getF32FloatAttr(static_cast<float>(1 / *scale)));
    Value steps =
        arith::MulFOp::create(body, loc, mapping.lookupOrDefault(quotient.getLhs()), reciprocal);
    return nn::RoundSaturateOp::create(body, loc, round.getType(), steps, round.getSaturation());
  }

  /// Null unless `form` only scales an i32 down, as a convolution's or a matmul's does.
  Value rescale(const ScaledSum &form, int64_t channels, nn::RoundSaturateOp round) {
    if (form.terms.size() != 1 || form.terms[0].factors.size() != 1)
      return {};
    auto convert = form.terms[0].factors[0].getDefiningOp<arith::SIToFPOp>();
    if (!convert || !convert.getIn().getType().isInteger(32))
      return {};
    SmallVector<double> fractions, shifts;
    for (int64_t c = 0; c < channels; ++c) {
      Multiplier by = Multiplier::of(form.terms[0].scale[c]);
      if (form.offset[c] != 0 || !by.isNormal())
        return {};
      fractions.push_back(by.fraction);
      shifts.push_back(by.rightShift());
    }
    noteDecision(loc, "rounds as TensorFlow Lite does");
    Type word = body.getI32Type();
    Value multiplier = constant(word, fractions);
    Value shift = arith::ExtSIOp::create(body, loc, word, constant(body.getI8Type(), shifts));
    Value result = nn::RescaleOp::create(body, loc, word, mapping.lookupOrDefault(convert.getIn()),
                                         multiplier, shift, round.getZeroPoint(), round.getMin(),
                                         round.getMax(), /*normal=*/true);
    return convertScalarToDtype(body, loc, result, round.getType(), /*isUnsignedCast=*/false);
  }

  /// An accumulator of 64 bits has no vector form either way.
  bool hasHalfwords() {
    return asParallel(layer) && llvm::any_of(layer->getOperands(), [](Value value) {
             return getElementTypeOrSelf(value).isInteger(kWidestBoundedBits);
           });
  }

  /// A layer that quantises floats has nothing to explain.
  bool readsFloats() {
    auto isFloatData = [](Value value) {
      return isa<FloatType>(getElementTypeOrSelf(value)) && !isConstantOrDequantized(value);
    };
    return llvm::any_of(layer->getOperands().drop_back(), isFloatData) ||
           llvm::any_of(layer->getRegion(0).getOps<tensor::ExtractOp>(),
                        [&](tensor::ExtractOp read) { return isFloatData(read.getTensor()); });
  }

  Value constant(Type element, ArrayRef<double> values) {
    if (llvm::all_equal(values))
      return arith::ConstantIntOp::create(body, loc, element, static_cast<int64_t>(values.front()));
    auto list = RankedTensorType::get({std::ssize(values)}, element);
    return body.read(createConstantOfNumbers(outer, loc, list, values),
                     AffineMap::get(type.getRank(), 0, body.getAffineDimExpr(*axis)));
  }

  Value clamp(Value x, ArrayRef<double> low, ArrayRef<double> high) {
    x = arith::MaxSIOp::create(body, loc, x, constant(x.getType(), low));
    return arith::MinSIOp::create(body, loc, x, constant(x.getType(), high));
  }

  Value operandOf(Operation *convert, const FixedPoint &fixed) {
    Value x = mapping.lookupOrDefault(convert->getOperand(0));
    if (!magnitudeOf(convert)) {
      if (llvm::any_of(fixed.dropped, [](double bits) { return bits != 0; }))
        x = arith::ShRSIOp::create(body, loc, x, constant(x.getType(), fixed.dropped));
      x = clamp(x, llvm::map_to_vector(fixed.limit, std::negate<>()), fixed.limit);
    }
    return convertScalarToDtype(body, loc, x, body.getIntegerType(fixed.bits),
                                isa<arith::UIToFPOp>(convert));
  }

  Value emit(const ScaledSum &form, const FixedPoint &fixed, nn::RoundSaturateOp round) {
    noteDecision(loc, llvm::formatv("rounds in {0}-bit fixed point, with a shift of {1}",
                                    fixed.bits, fixed.shift));
    Type wide = body.getIntegerType(fixed.bits);
    Value sum = constant(wide, fixed.addend);
    for (auto [term, multipliers] : llvm::zip(form.terms, fixed.multipliers)) {
      Value product = constant(wide, multipliers);
      for (Value factor : term.factors)
        product =
            arith::MulIOp::create(body, loc, operandOf(factor.getDefiningOp(), fixed), product);
      sum = arith::AddIOp::create(body, loc, product, sum);
    }
    sum = arith::ShRSIOp::create(body, loc, sum, constant(wide, fixed.shift));
    if (round.getZeroPoint() != 0)
      sum = arith::AddIOp::create(body, loc, sum, constant(wide, round.getZeroPoint()));
    return convertScalarToDtype(body, loc, clamp(sum, round.getMin(), round.getMax()),
                                round.getType(), /*isUnsignedCast=*/false);
  }

  bool asTflite, floatVectors;
  Operation *layer;
  RankedTensorType type;
  Location loc;
  OpBuilder outer;
  BodyBuilder body;
  IRMapping mapping;
  std::optional<int64_t> axis;
};

struct LowerToFixedPoint : impl::LowerToFixedPointPassBase<LowerToFixedPoint> {
  using Base::Base;

  void runOnOperation() override {
    editGraph(getOperation(), [&](Operation *op) {
      if ((asParallel(op) || isa<nn::AccumulatingOpInterface>(op)) && op->getNumResults() == 1 &&
          !op->getRegion(0).getOps<nn::RoundSaturateOp>().empty())
        BodyLowering(op, asTflite, floatVectors).run();
    });
  }
};

} // namespace
} // namespace ferrule
