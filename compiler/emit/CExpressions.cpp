#include "emit/CExpressions.h"

#include "analysis/Bounds.h"
#include "analysis/Elementary.h"
#include "ir/Loop.h"
#include "ir/WorkMarks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <charconv>

using namespace mlir;
using llvm::formatv;

namespace ferrule {
namespace {

/// `$0`, `$1`... stand for operands, `#0`, `#1` for them as unsigned, `$T` for the result's type,
/// `$B` for the bits of its lanes and `$f` for the suffix of a libm function.
struct Spelling {
  StringLiteral op, scalar, vector = "";
};

// Integers wrap, so sums are made unsigned, where C defines that.
constexpr Spelling kSpellings[] = {
    {"arith.addf", "$0 + $1", "$0 + $1"},
    {"arith.subf", "$0 - $1", "$0 - $1"},
    {"arith.mulf", "$0 * $1", "$0 * $1"},
    {"arith.divf", "$0 / $1", "fr_div($0, $1)"},
    {"arith.negf", "-$0", "-$0"},
    {"arith.remf", "fmod$f($0, $1)", "fr_fmod($0, $1)"},
    {"arith.maximumf", "$0 > $1 || isnan($0) ? $0 : $1", "fr_max_f32($0, $1)"},
    {"arith.minimumf", "$0 < $1 || isnan($0) ? $0 : $1", "fr_min_f32($0, $1)"},
    {"arith.maxnumf", "fmax$f($0, $1)"},
    {"arith.minnumf", "fmin$f($0, $1)"},
    {"arith.addi", "($T)(#0 + #1)", "fr_add_i32($0, $1)"},
    {"arith.subi", "($T)(#0 - #1)", "fr_sub_i32($0, $1)"},
    {"arith.muli", "($T)(#0 * #1)", "fr_mul_i32($0, $1)"},
    {"arith.divsi", "($T)fr_divide($0, $1)"},
    {"arith.remsi", "($T)fr_remainder($0, $1)"},
    {"arith.floordivsi", "($T)fr_floor_divide($0, $1)"},
    {"arith.ceildivsi", "($T)fr_ceil_divide($0, $1)"},
    {"arith.divui", "($T)fr_divide_unsigned(#0, #1)"},
    {"arith.remui", "($T)fr_remainder_unsigned(#0, #1)"},
    {"arith.andi", "$0 & $1", "$0 & $1"},
    {"arith.ori", "$0 | $1", "$0 | $1"},
    {"arith.xori", "$0 ^ $1", "$0 ^ $1"},
    {"arith.shli", "($T)((uint64_t)#0 << (#1 & 63))", "fr_shl_i32($0, $1)"},
    {"arith.shrui", "($T)((uint64_t)#0 >> (#1 & 63))"},
    {"arith.shrsi", "($T)((int64_t)$0 >> (#1 & 63))", "$0 >> $1"},
    {"arith.maxsi", "$0 > $1 ? $0 : $1", "fr_max_i$B($0, $1)"},
    {"arith.minsi", "$0 < $1 ? $0 : $1", "fr_min_i$B($0, $1)"},
    {"arith.maxui", "#0 > #1 ? $0 : $1", "fr_max_u$B($0, $1)"},
    {"arith.minui", "#0 < #1 ? $0 : $1", "fr_min_u$B($0, $1)"},
    {"arith.extui", "($T)#0"},
    {"arith.extsi", "$0"},
    {"arith.trunci", "($T)$0"},
    {"arith.extf", "$0"},
    {"arith.truncf", "($T)$0"},
    {"arith.index_cast", "($T)$0"},
    {"arith.index_castui", "($T)#0"},
    {"arith.sitofp", "($T)$0", "fr_to_f32($0)"},
    {"arith.uitofp", "($T)#0"},
    {"arith.fptosi", "($T)fr_to_integer($0)", "fr_to_i32($0)"},
    {"arith.fptoui", "($T)fr_to_unsigned($0)"},
    {"math.absf", "fabs$f($0)", "fr_abs($0)"},
    {"math.absi", "($T)($0 < 0 ? 0 - #0 : #0)"},
    {"math.sqrt", "sqrt$f($0)", "fr_sqrt($0)"},
    {"math.rsqrt", "1 / sqrt$f($0)", "fr_div(fr_splat_f32(1.0f), fr_sqrt($0))"},
    {"math.floor", "floor$f($0)", "fr_floor($0)"},
    {"math.ceil", "ceil$f($0)", "fr_ceil($0)"},
    {"math.roundeven", "rint$f($0)", "fr_roundeven($0)"},
    {"math.exp", "exp$f($0)", "fr_exp($0)"},
    {"math.erf", "erf$f($0)", "fr_erf($0)"},
    {"math.tanh", "tanh$f($0)", "fr_tanh($0)"},
    {"math.powf", "pow$f($0, $1)", "fr_pow($0, $1)"},
    {"math.fpowi", "pow$f($0, ($T)$1)"},
    {"math.ipowi", "($T)fr_power($0, $1)"},
    {"math.fma", "fma$f($0, $1, $2)"},
    {"math.atan2", "atan2$f($0, $1)"},
    {"math.copysign", "copysign$f($0, $1)"},
    {"math.isnan", "isnan($0) != 0", "$0 != $0"},
    {"math.isinf", "isinf($0) != 0"},
    {"math.isfinite", "isfinite($0) != 0"},
};

/// `math` operations of one operand that libm has under the same name.
constexpr StringLiteral kLibmFunctions[] = {
    "acos",  "acosh", "asin",  "asinh", "atan", "atanh", "cbrt", "cos",  "cosh", "erfc", "exp2",
    "expm1", "log",   "log10", "log1p", "log2", "round", "sin",  "sinh", "tan",  "trunc"};

/// As in `fr_f32v`. A mask has 32-bit lanes.
std::string laneSuffix(Type type) {
  Type lane = getElementTypeOrSelf(type);
  if (lane.isInteger(8) || lane.isInteger(16))
    return "i" + std::to_string(lane.getIntOrFloatBitWidth());
  return lane.isF32() ? "f32" : "i32";
}

std::string asUnsigned(Value value, ValueText text) {
  Type type = value.getType();
  if (isa<VectorType>(type))
    return "FR_UNSIGNED(" + text(value) + ")";
  if (type.isIndex())
    return "(size_t)" + text(value);
  unsigned bits = std::max(8U, type.getIntOrFloatBitWidth());
  // A narrow unsigned type would be promoted to a signed int.
  return formatv("{0}(uint{1}_t){2}", bits < 32 ? "(uint32_t)" : "", bits, text(value));
}

std::string substitute(StringRef pattern, Operation *op, ValueText text) {
  std::string result;
  for (size_t i = 0; i < pattern.size(); ++i) {
    char marker = pattern[i];
    if (marker != '$' && marker != '#') {
      result += marker;
      continue;
    }
    char key = pattern[++i];
    if (key == 'T')
      result += cType(op->getResultTypes().front());
    else if (key == 'B')
      result += laneSuffix(op->getResultTypes().front()).substr(1);
    else if (key == 'f')
      result += op->getOperand(0).getType().isF32() ? "f" : "";
    else
      result += marker == '$' ? text(op->getOperand(key - '0'))
                              : asUnsigned(op->getOperand(key - '0'), text);
  }
  return result;
}

StringRef comparison(arith::CmpIPredicate predicate) {
  constexpr StringLiteral kPatterns[] = {"$0 == $1", "$0 != $1", "$0 < $1", "$0 <= $1",
                                         "$0 > $1",  "$0 >= $1", "#0 < #1", "#0 <= #1",
                                         "#0 > #1",  "#0 >= #1"};
  return kPatterns[llvm::to_underlying(predicate)];
}

/// Comparing with zero negates the 0 or 1 of a scalar and the 0 or -1 of a lane alike.
StringRef comparison(arith::CmpFPredicate predicate) {
  return llvm::StringSwitch<StringRef>(arith::stringifyCmpFPredicate(predicate))
      .Case("oeq", "$0 == $1")
      .Case("ogt", "$0 > $1")
      .Case("oge", "$0 >= $1")
      .Case("olt", "$0 < $1")
      .Case("ole", "$0 <= $1")
      .Case("one", "($0 < $1) | ($0 > $1)")
      .Case("ord", "($0 < $1) | ($0 >= $1)")
      .Case("ueq", "(($0 < $1) | ($0 > $1)) == 0")
      .Case("ugt", "($0 <= $1) == 0")
      .Case("uge", "($0 < $1) == 0")
      .Case("ult", "($0 >= $1) == 0")
      .Case("ule", "($0 > $1) == 0")
      .Case("une", "$0 != $1")
      .Case("uno", "(($0 < $1) | ($0 >= $1)) == 0")
      .Default("");
}

/// Against a bound that is not NaN, one instruction propagates the other operand's NaN.
std::string clampPattern(Operation *op, bool isVector) {
  bool isMax = isa<arith::MaximumFOp>(op);
  for (int bound : {1, 0}) {
    APFloat value(0.0F);
    if (!matchPattern(op->getOperand(bound), m_ConstantFloat(&value)) || value.isNaN())
      continue;
    if (isVector)
      return formatv("fr_at_{0}(${1}, ${2})", isMax ? "least" : "most", 1 - bound, bound);
    return formatv("${0} {1} ${2} ? ${2} : ${0}", 1 - bound, isMax ? "<" : ">", bound);
  }
  return "";
}

/// The operations whose C depends on more than their name.
std::string specialPattern(Operation *op, bool useLibm) {
  Type type = op->getResultTypes().front();
  bool isVector = isa<VectorType>(type);
  std::string lane = laneSuffix(type);
  bool fromBit = op->getNumOperands() > 0 && op->getOperand(0).getType().isInteger(1);
  return TypeSwitch<Operation *, std::string>(op)
      .Case<arith::CmpIOp, arith::CmpFOp>(
          [](auto cmp) { return comparison(cmp.getPredicate()).str(); })
      .Case<arith::MaximumFOp, arith::MinimumFOp>([&](auto) { return clampPattern(op, isVector); })
      .Case([&](arith::SelectOp select) -> std::string {
        bool isPerLane = isa<VectorType>(select.getCondition().getType());
        return isPerLane ? formatv("fr_select_{0}($0, $1, $2)", lane).str() : "$0 ? $1 : $2";
      })
      .Case([&](vector::BroadcastOp broadcast) -> std::string {
        return formatv("fr_splat_{0}({1}$0)", lane, fromBit ? "-" : "");
      })
      .Case([](vector::ReductionOp reduction) -> std::string {
        bool isReal = reduction.getType().isF32();
        if (reduction.getAcc() || !(isReal || reduction.getType().isInteger(32)))
          return "";
        return formatv("fr_reduce_{0}{1}($0)", vector::stringifyCombiningKind(reduction.getKind()),
                       isReal ? "" : "_i32");
      })
      .Case([&](arith::XOrIOp) { return isVector && lane != "i32" ? "fr_xor_i$B($0, $1)" : ""; })
      .Case([&](nn::RoundSaturateOp round) -> std::string {
        return formatv("{0}($0, {1}, {2}, {3})",
                       isVector ? "fr_round_saturate" : "($T)fr_round_saturate_scalar",
                       round.getZeroPoint(), round.getMin(), round.getMax());
      })
      .Case([&](nn::RescaleOp rescale) -> std::string {
        bool isWide = rescale.getValue().getType().isInteger(64);
        return formatv("fr_rescale{0}{1}($0, $1, $2, {2}, {3}, {4})",
                       isWide ? "_wide" : (rescale.getNormal() ? "_normal" : ""),
                       isVector ? "" : "_scalar", rescale.getZeroPoint(),
                       rescale.getMin() == INT32_MIN ? "INT32_MIN"
                                                     : std::to_string(rescale.getMin()),
                       rescale.getMax());
      })
      .Case<loop::DecodeFloatOp, loop::EncodeFloatOp>([&](auto conversion) -> std::string {
        return formatv("fr_{0}_{1}{2}({3})", isa<loop::DecodeFloatOp>(op) ? "from" : "to",
                       conversion.getFormat(), isVector ? "" : "_scalar",
                       conversion.getInput().getType().isF64() ? "fr_round_to_odd($0)" : "$0");
      })
      .Case<arith::ExtSIOp, arith::SIToFPOp>([&](auto) { return fromBit ? "($T)-$0" : ""; })
      .Case([&](arith::FPToSIOp cast) {
        bool hasLanes =
            cast.getIn().getType().isF32() && mark::kIndependent.isOn(op->getParentOp());
        return hasLanes ? "($T)fr_shift_to_integer($0)" : "";
      })
      .Case([&](arith::TruncIOp) { return type.isInteger(1) ? "$0 & 1" : ""; })
      .Case<arith::AddIOp, arith::SubIOp, arith::MulIOp>([&](auto) -> std::string {
        StringRef sign = isa<arith::AddIOp>(op) ? "+" : isa<arith::SubIOp>(op) ? "-" : "*";
        if (type.isInteger(1))
          return formatv("($0 {0} $1) & 1", sign);
        return type.isIndex() ? formatv("$0 {0} $1", sign).str() : "";
      })
      .Case([&](arith::BitcastOp) -> std::string {
        if (isVector || type.getIntOrFloatBitWidth() < 32)
          return "($T)$0";
        return formatv("fr_{0}_f{1}($0)", isa<FloatType>(type) ? "from_bits" : "bits_of",
                       type.getIntOrFloatBitWidth());
      })
      // Our own functions give the same bits on every target, which libm does not.
      .Case<math::ExpOp, math::ErfOp, math::TanhOp>([&](auto) -> std::string {
        if (!type.isF32() || useLibm)
          return "";
        return formatv("FR_ON_SCALAR(fr_{0}, $0)", op->getName().stripDialect());
      })
      .Default(std::string());
}

template <typename Real> std::string floatLiteral(Real value) {
  if (std::isnan(value))
    return "NAN";
  if (std::isinf(value))
    return value < 0 ? "(-INFINITY)" : "INFINITY";
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  if (text.find_first_of(".e") == std::string::npos)
    text += ".0";
  text += std::is_same_v<Real, float> ? "f" : "";
  return std::signbit(value) ? "(" + text + ")" : text;
}

class IndexPrinter {
public:
  IndexPrinter(unsigned numDims, ValueRange operands, ValueText text)
      : numDims(numDims), operands(operands), text(text) {}

  std::string sum(AffineExpr expr) {
    if (auto constant = dyn_cast<AffineConstantExpr>(expr))
      return std::to_string(constant.getValue());
    if (expr.getKind() != AffineExprKind::Add)
      return isNegative(expr) ? "-" + factor(-expr) : product(expr);
    auto add = cast<AffineBinaryOpExpr>(expr);
    if (isNegative(add.getRHS()))
      return sum(add.getLHS()) + " - " + product(-add.getRHS());
    return sum(add.getLHS()) + " + " + product(add.getRHS());
  }

private:
  static bool isNegative(AffineExpr expr) {
    if (expr.getKind() == AffineExprKind::Mul)
      expr = cast<AffineBinaryOpExpr>(expr).getRHS();
    auto constant = dyn_cast<AffineConstantExpr>(expr);
    return constant && constant.getValue() < 0;
  }

  std::string product(AffineExpr expr) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary || expr.getKind() == AffineExprKind::Add)
      return factor(expr);
    AffineExpr left = binary.getLHS();
    AffineExpr right = binary.getRHS();
    if (expr.getKind() == AffineExprKind::Mul)
      return product(left) + " * " + factor(right);
    // C's division rounds towards zero, which is down only for what is not negative.
    std::optional<Interval> bounds = boundsOf(left, numDims, operands);
    bool isMod = expr.getKind() == AffineExprKind::Mod;
    if (expr.getKind() == AffineExprKind::CeilDiv)
      return formatv("fr_ceil_index({0}, {1})", sum(left), sum(right));
    if (bounds && bounds->min >= 0)
      return product(left) + (isMod ? " % " : " / ") + factor(right);
    return formatv("fr_{0}_index({1}, {2})", isMod ? "mod" : "floor", sum(left), sum(right));
  }

  std::string factor(AffineExpr expr) {
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      return text(operands[dim.getPosition()]);
    if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
      return text(operands[numDims + symbol.getPosition()]);
    return isa<AffineConstantExpr>(expr) && !isNegative(expr) ? sum(expr) : "(" + sum(expr) + ")";
  }

  unsigned numDims;
  ValueRange operands;
  ValueText text;
};

} // namespace

std::string cType(Type type) {
  if (auto vector = dyn_cast<VectorType>(type)) {
    Type lane = vector.getElementType();
    bool exists = lane.isF32() || llvm::any_of(std::array{1, 8, 16, 32},
                                               [&](unsigned bits) { return lane.isInteger(bits); });
    return exists ? "fr_" + laneSuffix(lane) + "v" : "";
  }
  if (isa<loop::HandleType>(type))
    return "fr_handle";
  if (type.isIndex())
    return "ptrdiff_t";
  if (type.isF32() || type.isF64())
    return type.isF32() ? "float" : "double";
  if (type.isInteger(1))
    return "uint8_t";
  for (unsigned bits : {8, 16, 32, 64})
    if (type.isSignlessInteger(bits))
      return formatv("int{0}_t", bits);
  return "";
}

std::string accessSuffix(Value buffer, VectorType vector, bool isUnsigned) {
  if (vector.getElementTypeBitWidth() < 32)
    return laneSuffix(vector) + "v";
  Type element = getElementTypeOrSelf(buffer);
  unsigned bits = element.getIntOrFloatBitWidth();
  return formatv("{0}{1}", element.isF32() ? "f" : (isUnsigned && bits < 32 ? "u" : "i"), bits);
}

std::string cConstant(Attribute constant) {
  if (auto splat = dyn_cast<SplatElementsAttr>(constant); splat && isa<VectorType>(splat.getType()))
    return formatv("fr_splat_{0}({1}{2})", laneSuffix(splat.getType()),
                   splat.getElementType().isInteger(1) ? "-" : "",
                   cConstant(splat.getSplatValue<Attribute>()));
  if (auto lanes = dyn_cast<DenseIntElementsAttr>(constant);
      lanes && isa<VectorType>(lanes.getType()) && lanes.getElementType().isInteger(32) &&
      llvm::equal(lanes.getValues<int32_t>(), llvm::seq(lanes.size())))
    return "fr_lane_numbers()";
  if (auto real = dyn_cast<FloatAttr>(constant))
    return real.getType().isF32() ? floatLiteral(real.getValue().convertToFloat())
                                  : floatLiteral(real.getValueAsDouble());
  auto integer = dyn_cast<IntegerAttr>(constant);
  if (!integer)
    return "";
  if (integer.getType().isInteger(1))
    return integer.getValue().isZero() ? "0" : "1";
  int64_t value = integer.getValue().getSExtValue();
  if (value == INT64_MIN)
    return "INT64_MIN";
  return value < 0 ? "(" + std::to_string(value) + ")" : std::to_string(value);
}

std::string cIndex(AffineExpr expr, unsigned numDims, ValueRange operands, ValueText text) {
  return IndexPrinter(numDims, operands, text).sum(expr);
}

std::string cArithmetic(Operation *op, ValueText text, bool useLibm) {
  std::string pattern = specialPattern(op, useLibm);
  bool isVector = isa<VectorType>(op->getResultTypes().front());
  const Spelling *spelling = llvm::find_if(
      kSpellings, [&](const Spelling &entry) { return entry.op == op->getName().getStringRef(); });
  if (pattern.empty() && spelling != std::end(kSpellings))
    pattern = isVector ? spelling->vector : spelling->scalar;
  StringRef name = op->getName().stripDialect();
  if (pattern.empty() && !isVector && isa<math::MathDialect>(op->getDialect()) &&
      llvm::is_contained(kLibmFunctions, name))
    pattern = name.str() + "$f($0)";
  if (pattern.empty() && isVector && isElementaryFunction(op))
    pattern = "fr_" + name.str() + "($0)";
  return substitute(pattern, op, text);
}

} // namespace ferrule
