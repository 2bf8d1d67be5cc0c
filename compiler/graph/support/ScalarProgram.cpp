#include "graph/support/ScalarProgram.h"

#include "graph/support/Editing.h"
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

/// The bits that a value of `type` occupies in a `Scalar`; all of them for a float.
uint64_t maskOf(Type type) {
  return type.isInteger() ? llvm::maxUIntN(type.getIntOrFloatBitWidth()) : UINT64_MAX;
}

/// Converts straight to `type`, since going by way of double would round twice.
template <typename Integer> Scalar toReal(Integer value, Type type) {
  return {.real = type.isF32() ? static_cast<float>(value) : static_cast<double>(value)};
}

Scalar toInteger(double value, bool isUnsigned) {
  llvm::APSInt integer(64, isUnsigned);
  bool isExact = false;
  APFloat(value).convertToInteger(integer, APFloat::rmTowardZero, &isExact);
  return {.integer = integer.getSExtValue()};
}

int64_t evaluateAffine(AffineExpr expr, unsigned numDims, function_ref<int64_t(unsigned)> operand) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return operand(dim.getPosition());
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return operand(numDims + symbol.getPosition());
  int64_t a = evaluateAffine(cast<AffineBinaryOpExpr>(expr).getLHS(), numDims, operand);
  int64_t b = evaluateAffine(cast<AffineBinaryOpExpr>(expr).getRHS(), numDims, operand);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return a + b;
  case AffineExprKind::Mul:
    return a * b;
  case AffineExprKind::Mod:
    return b > 0 ? llvm::mod(a, b) : 0;
  case AffineExprKind::FloorDiv:
    return b > 0 ? llvm::divideFloorSigned(a, b) : 0;
  default:
    return b > 0 ? llvm::divideCeilSigned(a, b) : 0;
  }
}

} // namespace

ScalarProgram::Function ScalarProgram::functionOf(Operation *op) {
  if (op->getNumResults() != 1 || op->getNumOperands() == 0 || op->getNumRegions() != 0)
    return {};
  StringRef name = op->getName().getStringRef();
  Type from = op->getOperand(0).getType();
  Type to = op->getResult(0).getType();
  uint64_t mask = maskOf(from);
  // A function of the first and the last operand, which are the same for a unary operation.
  auto onEnds = [](auto function) -> Function {
    return [=](Operands in, int64_t i) { return function((*in.front())[i], (*in.back())[i]); };
  };
  if (auto *f = libraryFunction(name))
    return onEnds([=](Scalar a, Scalar) { return Scalar{.real = f(a.real)}; });
  if (RealFunction f = realFunction(name))
    return onEnds([=](Scalar a, Scalar b) { return Scalar{.real = f(a.real, b.real)}; });
  if (IntegerFunction f = signedFunction(name))
    return onEnds([=](Scalar a, Scalar b) { return Scalar{.integer = f(a.integer, b.integer)}; });
  if (UnsignedFunction f = unsignedFunction(name))
    return onEnds([=](Scalar a, Scalar b) {
      return Scalar{.integer = static_cast<int64_t>(f(a.integer & mask, b.integer & mask))};
    });

  return TypeSwitch<Operation *, Function>(op)
      .Case([&](arith::SIToFPOp) {
        return onEnds([=](Scalar a, Scalar) { return toReal(a.integer, to); });
      })
      .Case([&](arith::UIToFPOp) {
        return onEnds([=](Scalar a, Scalar) { return toReal(a.integer & mask, to); });
      })
      .Case<arith::FPToSIOp, arith::FPToUIOp>([&](Operation *) {
        bool isUnsigned = isa<arith::FPToUIOp>(op);
        return onEnds([=](Scalar a, Scalar) { return toInteger(a.real, isUnsigned); });
      })
      .Case([&](arith::BitcastOp) {
        return onEnds([source = ElementCodec(from), target = ElementCodec(to)](Scalar a, Scalar) {
          std::array<char, sizeof(Scalar)> bytes{};
          source.store(bytes.data(), 0, a);
          return target.load(bytes.data(), 0);
        });
      })
      .Case([&](arith::CmpFOp compare) {
        return onEnds([predicate = compare.getPredicate()](Scalar a, Scalar b) {
          return Scalar{.integer =
                            arith::applyCmpPredicate(predicate, APFloat(a.real), APFloat(b.real))};
        });
      })
      // Sign extension keeps the unsigned order too.
      .Case([&](arith::CmpIOp compare) {
        return onEnds([predicate = compare.getPredicate()](Scalar a, Scalar b) {
          return Scalar{.integer = arith::applyCmpPredicate(predicate, APInt(64, a.integer),
                                                            APInt(64, b.integer))};
        });
      })
      .Case([](arith::SelectOp) {
        return [](Operands in, int64_t i) { return (*in[(*in[0])[i].integer ? 1 : 2])[i]; };
      })
      .Case([&](nn::RoundSaturateOp round) {
        return onEnds([saturation = round.getSaturation()](Scalar a, Scalar) {
          return Scalar{.integer = saturation.apply(static_cast<float>(a.real))};
        });
      })
      .Case([&](nn::LookupOp lookup) {
        return onEnds([table = lookup.getTable()](Scalar a, Scalar) {
          return Scalar{.integer = static_cast<uint8_t>(table[a.integer & UINT8_MAX])};
        });
      })
      .Case([](affine::AffineApplyOp apply) {
        return [map = apply.getMap()](Operands in, int64_t i) {
          return Scalar{.integer = evaluateAffine(map.getResult(0), map.getNumDims(),
                                                  [&](unsigned n) { return (*in[n])[i].integer; })};
        };
      })
      .Case([&](tensor::ExtractOp extract) -> Function {
        std::optional<ConstantData> data = ConstantData::of(extract.getTensor());
        if (!data || data->bytes().empty())
          return {};
        return [data = *data, codec = ElementCodec(to),
                shape = tensorType(extract.getTensor()).getShape()](Operands in, int64_t i) {
          int64_t offset = 0;
          for (auto [size, index] : llvm::zip(shape, in))
            offset = offset * size + std::clamp<int64_t>((*index)[i].integer, 0, size - 1);
          return codec.load(data.bytes().data(), offset);
        };
      })
      .Default(Function());
}

ScalarProgram::Lanes &ScalarProgram::addInput(Value scalar) {
  return *(lanesOf[scalar] = &storage.emplace_back());
}

const ScalarProgram::Lanes *ScalarProgram::addResult(Value scalar) {
  if (Lanes *known = lanesOf.lookup(scalar))
    return known;
  Operation *op = scalar.getDefiningOp();
  if (!op || !scalar.getType().isIntOrIndexOrFloat())
    return nullptr;
  if (Attribute constant; matchPattern(scalar, m_Constant(&constant))) {
    auto real = dyn_cast<FloatAttr>(constant);
    auto integer = dyn_cast<IntegerAttr>(constant);
    if (!real && !integer)
      return nullptr;
    Lanes &lanes = addInput(scalar);
    lanes.fill(real ? Scalar{.real = real.getValueAsDouble()}
                    : Scalar{.integer = integer.getValue().getSExtValue()});
    return &lanes;
  }
  Step step{functionOf(op), {}, nullptr, ElementCodec(scalar.getType())};
  if (!step.function)
    return nullptr;
  for (Value operand : op->getOperands().drop_front(isa<tensor::ExtractOp>(op) ? 1 : 0))
    if (!step.operands.emplace_back(addResult(operand)))
      return nullptr;
  step.result = &addInput(scalar);
  return steps.emplace_back(std::move(step)).result;
}

void ScalarProgram::run(int64_t count) {
  for (const Step &step : steps)
    for (int64_t i = 0; i < count; ++i)
      (*step.result)[i] = step.codec.narrow(step.function(step.operands, i));
}

} // namespace ferrule
