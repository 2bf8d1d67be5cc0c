#include "evaluate/ScalarProgram.h"

#include "analysis/Interval.h"
#include "ir/FixedPoint.h"
#include "ir/NN.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace ferrule {
namespace {

using Function = ScalarStep::Function;
using Operands = ScalarStep::Operands;
using RealFunction = double (*)(double, double);
using IntegerFunction = int64_t (*)(int64_t, int64_t);
using UnsignedFunction = uint64_t (*)(uint64_t, uint64_t);

double maximum(double a, double b) {
  return llvm::maximum(APFloat(a), APFloat(b)).convertToDouble();
}

double (*libraryFunction(StringRef name))(double) {
  return StringSwitch<double (*)(double)>(name)
      .Case("math.absf", std::fabs)
      .Case("math.acos", std::acos)
      .Case("math.acosh", std::acosh)
      .Case("math.asin", std::asin)
      .Case("math.asinh", std::asinh)
      .Case("math.atan", std::atan)
      .Case("math.atanh", std::atanh)
      .Case("math.ceil", std::ceil)
      .Case("math.cos", std::cos)
      .Case("math.cosh", std::cosh)
      .Case("math.erf", std::erf)
      .Case("math.erfc", std::erfc)
      .Case("math.exp", std::exp)
      .Case("math.exp2", std::exp2)
      .Case("math.expm1", std::expm1)
      .Case("math.floor", std::floor)
      .Case("math.log", std::log)
      .Case("math.log1p", std::log1p)
      .Case("math.log2", std::log2)
      .Case("math.round", std::round)
      .Case("math.roundeven", std::nearbyint)
      .Case("math.sin", std::sin)
      .Case("math.sinh", std::sinh)
      .Case("math.sqrt", std::sqrt)
      .Case("math.tan", std::tan)
      .Case("math.tanh", std::tanh)
      .Case("math.trunc", std::trunc)
      .Default(nullptr);
}

RealFunction realFunction(StringRef name) {
  return StringSwitch<RealFunction>(name)
      .Case("arith.addf", [](double a, double b) { return a + b; })
      .Case("arith.subf", [](double a, double b) { return a - b; })
      .Case("arith.mulf", [](double a, double b) { return a * b; })
      .Case("arith.divf", [](double a, double b) { return a / b; })
      .Case("arith.negf", [](double a, double) { return -a; })
      .Cases({"arith.extf", "arith.truncf"}, [](double a, double) { return a; })
      .Case("arith.remf", std::fmod)
      .Case("arith.maximumf", maximum)
      .Case("arith.minimumf", [](double a, double b) { return -maximum(-a, -b); })
      .Case("arith.maxnumf", std::fmax)
      .Case("arith.minnumf", std::fmin)
      .Case("math.atan2", std::atan2)
      .Case("math.copysign", std::copysign)
      .Case("math.powf", std::pow)
      .Case("math.rsqrt", [](double a, double) { return 1 / std::sqrt(a); })
      .Default(nullptr);
}

/// Division by zero has no defined result, but must not stop the compiler.
template <IntegerFunction Divide> int64_t divideSafely(int64_t a, int64_t b) {
  return b == 0 || (b == -1 && a == INT64_MIN) ? 0 : Divide(a, b);
}

IntegerFunction signedFunction(StringRef name) {
  return StringSwitch<IntegerFunction>(name)
      .Cases({"arith.extsi", "arith.trunci", "arith.index_cast"},
             [](int64_t a, int64_t) { return a; })
      .Case("arith.maxsi", [](int64_t a, int64_t b) { return std::max(a, b); })
      .Case("arith.minsi", [](int64_t a, int64_t b) { return std::min(a, b); })
      .Case("arith.shrsi", [](int64_t a, int64_t b) { return a >> (b & 63); })
      .Case("arith.divsi", divideSafely<[](int64_t a, int64_t b) { return a / b; }>)
      .Case("arith.remsi", divideSafely<[](int64_t a, int64_t b) { return a % b; }>)
      .Case("arith.floordivsi", divideSafely<llvm::divideFloorSigned<int64_t, int64_t>>)
      .Case("arith.ceildivsi", divideSafely<llvm::divideCeilSigned<int64_t, int64_t>>)
      .Case("math.absi",
            [](int64_t a, int64_t) { return static_cast<int64_t>(llvm::AbsoluteValue(a)); })
      .Default(nullptr);
}

UnsignedFunction unsignedFunction(StringRef name) {
  return StringSwitch<UnsignedFunction>(name)
      .Cases({"arith.extui", "arith.index_castui"}, [](uint64_t a, uint64_t) { return a; })
      .Case("arith.addi", [](uint64_t a, uint64_t b) { return a + b; })
      .Case("arith.subi", [](uint64_t a, uint64_t b) { return a - b; })
      .Case("arith.muli", [](uint64_t a, uint64_t b) { return a * b; })
      .Case("arith.andi", [](uint64_t a, uint64_t b) { return a & b; })
      .Case("arith.ori", [](uint64_t a, uint64_t b) { return a | b; })
      .Case("arith.xori", [](uint64_t a, uint64_t b) { return a ^ b; })
      .Case("arith.maxui", [](uint64_t a, uint64_t b) { return std::max(a, b); })
      .Case("arith.minui", [](uint64_t a, uint64_t b) { return std::min(a, b); })
      .Case("arith.shli", [](uint64_t a, uint64_t b) { return a << (b & 63); })
      .Case("arith.shrui", [](uint64_t a, uint64_t b) { return a >> (b & 63); })
      .Case("arith.divui", [](uint64_t a, uint64_t b) { return b == 0 ? 0 : a / b; })
      .Case("arith.remui", [](uint64_t a, uint64_t b) { return b == 0 ? 0 : a % b; })
      .Default(nullptr);
}

/// The bits that a value of `type` occupies in a `Element`; all of them for a float.
uint64_t maskOf(Type type) {
  return type.isInteger() ? llvm::maxUIntN(type.getIntOrFloatBitWidth()) : UINT64_MAX;
}

/// Converts straight to `type`, since going by way of double would round twice.
template <typename Integer> Element toReal(Integer value, Type type) {
  return {.real = type.isF32() ? static_cast<float>(value) : static_cast<double>(value)};
}

Element toInteger(double value, bool isUnsigned) {
  llvm::APSInt integer(64, isUnsigned);
  bool isExact = false;
  APFloat(value).convertToInteger(integer, APFloat::rmTowardZero, &isExact);
  return {.integer = integer.getSExtValue()};
}

/// A function of the first and the last operand, which are the same for a unary operation.
template <typename Binary> Function onEnds(Binary function) {
  return [=](Operands in, int64_t i) { return function(in.front()[i], in.back()[i]); };
}

/// For the operations in the tables above, which have no attributes.
Function tabulatedFunction(Operation *op) {
  StringRef name = op->getName().getStringRef();
  uint64_t mask = maskOf(op->getOperand(0).getType());
  if (auto *f = libraryFunction(name))
    return onEnds([=](Element a, Element) { return Element{.real = f(a.real)}; });
  if (RealFunction f = realFunction(name))
    return onEnds([=](Element a, Element b) { return Element{.real = f(a.real, b.real)}; });
  if (IntegerFunction f = signedFunction(name))
    return onEnds(
        [=](Element a, Element b) { return Element{.integer = f(a.integer, b.integer)}; });
  if (UnsignedFunction f = unsignedFunction(name))
    return onEnds([=](Element a, Element b) {
      return Element{.integer = static_cast<int64_t>(f(a.integer & mask, b.integer & mask))};
    });
  return {};
}

Function affineFunction(AffineMap map) {
  return [map](Operands in, int64_t i) {
    auto operand = [&](unsigned position) { return in[position][i].integer; };
    auto combine = [](AffineExprKind kind, int64_t a, int64_t b) {
      return applyAffine(kind, a, b).value_or(0);
    };
    return Element{.integer = interpretAffine(map.getResult(0), map.getNumDims(), std::identity(),
                                              operand, combine)};
  };
}

Function extractFunction(tensor::ExtractOp op, Environment &environment) {
  std::optional<KnownTensor> known = environment.find(op.getTensor());
  if (!known || known->size() == 0)
    return {};
  return [tensor = std::move(*known), shape = op.getTensor().getType().getShape()](Operands in,
                                                                                   int64_t i) {
    int64_t offset = 0;
    for (auto [size, index] : llvm::zip(shape, in))
      offset = offset * size + std::clamp<int64_t>(index[i].integer, 0, size - 1);
    return tensor[offset];
  };
}

Function functionOf(Operation *op, Environment &environment) {
  Type from = op->getOperand(0).getType();
  Type to = op->getResult(0).getType();
  uint64_t mask = maskOf(from);
  return TypeSwitch<Operation *, Function>(op)
      .Case([&](arith::SIToFPOp) {
        return onEnds([=](Element a, Element) { return toReal(a.integer, to); });
      })
      .Case([&](arith::UIToFPOp) {
        return onEnds([=](Element a, Element) { return toReal(a.integer & mask, to); });
      })
      .Case<arith::FPToSIOp, arith::FPToUIOp>([&](Operation *) {
        bool isUnsigned = isa<arith::FPToUIOp>(op);
        return onEnds([=](Element a, Element) { return toInteger(a.real, isUnsigned); });
      })
      .Case([&](arith::BitcastOp) {
        return onEnds([source = ElementCodec(from), target = ElementCodec(to)](Element a, Element) {
          std::array<char, sizeof(Element)> bytes{};
          source.store(bytes.data(), 0, a);
          return target.load(bytes.data(), 0);
        });
      })
      .Case([&](arith::CmpFOp compare) {
        return onEnds([predicate = compare.getPredicate()](Element a, Element b) {
          return Element{.integer =
                             arith::applyCmpPredicate(predicate, APFloat(a.real), APFloat(b.real))};
        });
      })
      // Sign extension keeps the unsigned order too.
      .Case([&](arith::CmpIOp compare) {
        return onEnds([predicate = compare.getPredicate()](Element a, Element b) {
          return Element{.integer = arith::applyCmpPredicate(predicate, APInt(64, a.integer),
                                                             APInt(64, b.integer))};
        });
      })
      .Case([](arith::SelectOp) {
        return [](Operands in, int64_t i) { return in[in[0][i].integer ? 1 : 2][i]; };
      })
      .Case([&](nn::RoundSaturateOp round) {
        return onEnds([saturation = round.getSaturation()](Element a, Element) {
          return Element{.integer = saturation.apply(static_cast<float>(a.real))};
        });
      })
      .Case([&](nn::RescaleOp rescale) {
        return [bounds = rescale.getSaturation(),
                apply = from.isInteger(64) ? rescaleWide : rescaleNarrow](Operands in, int64_t i) {
          int64_t scaled = apply(in[0][i].integer, in[1][i].integer, in[2][i].integer);
          return Element{.integer = std::clamp(scaled + bounds.zeroPoint, bounds.min, bounds.max)};
        };
      })
      .Case([&](nn::LookupOp lookup) {
        return onEnds([table = lookup.getTable()](Element a, Element) {
          return Element{.integer = static_cast<uint8_t>(table[a.integer & UINT8_MAX])};
        });
      })
      .Case([](affine::AffineApplyOp apply) { return affineFunction(apply.getMap()); })
      .Case([&](tensor::ExtractOp extract) { return extractFunction(extract, environment); })
      .Default(tabulatedFunction);
}

/// `cast` takes a float to a narrower float or to an integer.
bool castLosesValue(Operation *cast, double operand, Element result) {
  if (isa<arith::TruncFOp>(cast))
    return result.real != operand && !std::isnan(operand);
  uint64_t bits = result.integer & maskOf(cast->getResult(0).getType());
  return std::trunc(operand) != (isa<arith::FPToUIOp>(cast) ? static_cast<double>(bits)
                                                            : static_cast<double>(result.integer));
}

std::optional<Element> knownScalar(Value scalar, Environment &environment) {
  if (std::optional<KnownTensor> known = environment.find(scalar))
    return (*known)[0];
  if (FloatAttr real; matchPattern(scalar, m_Constant(&real)))
    return Element{.real = real.getValueAsDouble()};
  if (IntegerAttr integer; matchPattern(scalar, m_Constant(&integer)))
    return Element{.integer = integer.getValue().getSExtValue()};
  return std::nullopt;
}

} // namespace

ScalarStep::ScalarStep(Operation *op, Function function, Environment &environment)
    : op(op), function(std::move(function)), codec(op->getResult(0).getType()),
      environment(&environment) {}

std::optional<ScalarStep> ScalarStep::of(Operation *op, Environment &environment) {
  if (op->getNumResults() != 1 || op->getNumOperands() == 0 || op->getNumRegions() != 0 ||
      !op->getResult(0).getType().isIntOrIndexOrFloat())
    return std::nullopt;
  Function function = functionOf(op, environment);
  return function ? std::optional(ScalarStep(op, std::move(function), environment)) : std::nullopt;
}

ValueRange ScalarStep::inputs() const {
  return op->getOperands().drop_front(isa<tensor::ExtractOp>(op) ? 1 : 0);
}

bool ScalarStep::run(Operands operands, Element *results, int64_t count) const {
  // A select passes a symbol on as it does a number.
  Operands computedWith = isa<arith::SelectOp>(op) ? operands.take_front() : operands;
  bool checksCast = isa<arith::TruncFOp, arith::FPToSIOp, arith::FPToUIOp>(op) &&
                    !environment->allowsLossyCasts();
  for (int64_t i = 0; i < count; ++i) {
    if (llvm::none_of(computedWith, [&](const Element *x) { return x[i].symbol; })) {
      results[i] = codec.narrow(function(operands, i));
      if (checksCast && castLosesValue(op, operands[0][i].real, results[i]))
        return false;
      continue;
    }
    std::optional<Element> result = environment->applyToSymbols(
        op, llvm::map_to_vector<2>(operands, [&](const Element *x) { return x[i]; }));
    if (!result)
      return false;
    results[i] = codec.narrow(*result);
  }
  return true;
}

ScalarProgram::Lanes &ScalarProgram::addInput(Value scalar) {
  return *(lanesOf[scalar] = &storage.emplace_back());
}

const ScalarProgram::Lanes *ScalarProgram::addResult(Value scalar) {
  if (Lanes *known = lanesOf.lookup(scalar))
    return known;
  if (!scalar.getType().isIntOrIndexOrFloat())
    return nullptr;
  if (std::optional<Element> known = knownScalar(scalar, environment)) {
    Lanes &lanes = addInput(scalar);
    lanes.fill(*known);
    return &lanes;
  }
  Operation *op = scalar.getDefiningOp();
  std::optional<ScalarStep> step = op ? ScalarStep::of(op, environment) : std::nullopt;
  if (!step)
    return nullptr;
  SmallVector<const Element *> operands;
  for (Value input : step->inputs()) {
    const Lanes *lanes = addResult(input);
    if (!lanes)
      return nullptr;
    operands.push_back(lanes->data());
  }
  instructions.push_back({std::move(*step), operands, &addInput(scalar)});
  return instructions.back().result;
}

bool ScalarProgram::run(int64_t count) {
  return llvm::all_of(instructions, [&](const Instruction &next) {
    return next.step.run(next.operands, next.result->data(), count);
  });
}

std::optional<Element> evaluateScalar(Value scalar, Environment &environment) {
  ScalarProgram program(environment);
  const ScalarProgram::Lanes *result = program.addResult(scalar);
  return result && program.run(1) ? std::optional(result->front()) : std::nullopt;
}

} // namespace ferrule
