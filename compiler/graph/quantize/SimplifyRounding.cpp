#include "evaluate/ScalarProgram.h"
#include "graph/quantize/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_SIMPLIFYROUNDINGPASS
#include "graph/quantize/Passes.h.inc"

namespace {

constexpr int64_t kTableSize = 256;
static_assert(ScalarProgram::kLanes >= kTableSize);

/// What a lookup costs, in simple operations: as much as one change of scale.
constexpr int kLookupCost = 4;

void eraseDeadScalars(Block &body) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

/// For each scalar that is a function of one byte, the earliest such byte.
DenseMap<Value, Value> findRoots(Block &body) {
  DenseMap<Value, Value> roots;
  DenseSet<Value> constants;
  for (Value argument : body.getArguments())
    if (argument.getType().isInteger(8))
      roots[argument] = argument;
  for (Operation &op : body) {
    if (op.getNumResults() != 1)
      continue;
    Value result = op.getResult(0);
    SetVector<Value> found;
    for (Value operand : op.getOperands())
      if (!constants.contains(operand) && !matchPattern(operand, m_Constant()))
        found.insert(roots.lookup(operand));
    if (found.empty() && (op.getNumOperands() > 0 || op.hasTrait<OpTrait::ConstantLike>()))
      constants.insert(result);
    else if (found.size() == 1 && found.front())
      roots[result] = found.front();
    else if (result.getType().isInteger(8))
      roots[result] = result;
  }
  return roots;
}

int costBetween(Value root, Value result, const DenseMap<Value, Value> &roots) {
  SetVector<Value> chain;
  chain.insert(result);
  int cost = 0;
  for (size_t next = 0; next < chain.size(); ++next) {
    Operation *op = chain[next].getDefiningOp();
    bool isSlow = isa<arith::DivFOp, nn::LookupOp>(op) || isa<math::MathDialect>(op->getDialect());
    cost += isSlow ? kLookupCost : 1;
    for (Value operand : op->getOperands())
      if (operand != root && roots.contains(operand))
        chain.insert(operand);
  }
  return cost;
}

/// Replaces each costly function from a byte to a byte with its table.
void tabulate(Block &body) {
  DenseMap<Value, Value> roots = findRoots(body);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body))) {
    if (isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    Value result = op.getNumResults() == 1 ? op.getResult(0) : Value();
    Value root = roots.lookup(result);
    if (!root || root == result || !result.getType().isInteger(8))
      continue;
    Environment constants;
    ScalarProgram program(constants);
    ScalarProgram::Lanes &inputs = program.addInput(root);
    const ScalarProgram::Lanes *outputs = program.addResult(result);
    if (!outputs)
      continue;
    for (int64_t i = 0; i < kTableSize; ++i)
      inputs[i].integer = llvm::SignExtend64<8>(i);
    program.run(kTableSize);
    SmallVector<int8_t> table;
    bool isIdentity = true;
    for (int64_t i = 0; i < kTableSize; ++i) {
      table.push_back(static_cast<int8_t>((*outputs)[i].integer));
      isIdentity &= (*outputs)[i].integer == inputs[i].integer;
    }
    if (!isIdentity && costBetween(root, result, roots) <= kLookupCost)
      continue;
    OpBuilder builder(&op);
    result.replaceAllUsesWith(
        isIdentity ? root
                   : nn::LookupOp::create(builder, op.getLoc(), root.getType(), root, table));
    op.erase();
  }
}

/// Where a rounded value only goes back to f32, it need not be narrowed, nor have its zero point
/// added and subtracted again.
void keepInWideLanes(nn::RoundSaturateOp round) {
  Operation *convert = soleUser(round);
  nn::Saturation bounds = round.getSaturation();
  if (!isa_and_nonnull<arith::SIToFPOp, arith::UIToFPOp>(convert) ||
      !convert->getResult(0).getType().isF32())
    return;
  auto type = nn::Saturation::toType(round.getType().getIntOrFloatBitWidth(),
                                     isa<arith::UIToFPOp>(convert), 0);
  if (bounds.min < type.min || bounds.max > type.max)
    return;
  Value real = convert->getResult(0);
  auto subtract = dyn_cast_or_null<arith::SubFOp>(soleUser(real));
  if (subtract && floatConstant(subtract.getRhs()) == static_cast<double>(bounds.zeroPoint)) {
    bounds = {0, bounds.min - bounds.zeroPoint, bounds.max - bounds.zeroPoint};
    real = subtract;
  }
  OpBuilder builder(round);
  Location loc = round.getLoc();
  Value wide =
      nn::RoundSaturateOp::create(builder, loc, builder.getI32Type(), round.getValue(), bounds);
  real.replaceAllUsesWith(arith::SIToFPOp::create(builder, loc, real.getType(), wide));
}

/// `Round`, `Clip` and `Cast`, with the first two in either order, are one `nn.round_saturate`. A
/// cast of NaN has no defined result, so that changes none.
void mergeIntoRounding(arith::FPToSIOp cast) {
  constexpr double kFarthestBound = 1 << 22;
  Value x = cast.getIn();
  bool rounds = false;
  std::optional<double> low, high;
  while (Operation *step = x.getDefiningOp()) {
    std::optional<double> &bound = isa<arith::MaximumFOp>(step) ? low : high;
    if (isa<math::RoundEvenOp>(step))
      rounds = true;
    else if (isa<arith::MaximumFOp, arith::MinimumFOp>(step) && !bound &&
             floatConstant(step->getOperand(1)))
      bound = floatConstant(step->getOperand(1));
    else
      break;
    x = step->getOperand(0);
  }
  auto isWhole = [&](double bound) {
    return std::fabs(bound) <= kFarthestBound && bound == std::trunc(bound);
  };
  if (!rounds || !low || !high || !isWhole(*low) || !isWhole(*high) || *low > *high ||
      !x.getType().isF32() || !cast.getType().isInteger(32))
    return;
  nn::Saturation bounds{0, static_cast<int64_t>(*low), static_cast<int64_t>(*high)};
  OpBuilder builder(cast);
  cast.replaceAllUsesWith(
      nn::RoundSaturateOp::create(builder, cast.getLoc(), cast.getType(), x, bounds).getResult());
}

/// Rounding keeps the order of numbers. So where a narrow float is clamped to bounds that its type
/// holds and is then rounded to that type again, the first rounding changes nothing.
void dropRoundingBeforeClamp(arith::TruncFOp last) {
  const llvm::fltSemantics &narrow = cast<FloatType>(last.getType()).getFloatSemantics();
  auto isHeld = [&](Value bound) {
    APFloat value(0.0F);
    bool losesInfo = false;
    return matchPattern(bound, m_ConstantFloat(&value)) && !value.isNaN() &&
           value.convert(narrow, APFloat::rmNearestTiesToEven, &losesInfo) == APFloat::opOK &&
           !losesInfo;
  };
  OpOperand *use = &last.getInMutable();
  for (Operation *step = use->get().getDefiningOp();
       isa_and_nonnull<arith::MaximumFOp, arith::MinimumFOp>(step) && step->hasOneUse() &&
       isHeld(step->getOperand(1));
       step = use->get().getDefiningOp())
    use = &step->getOpOperand(0);
  auto widen = use->get().getDefiningOp<arith::ExtFOp>();
  if (!widen)
    return;
  // Tensors hold narrow floats as integers.
  Value rounded = widen.getIn();
  while (auto bits = rounded.getDefiningOp<arith::BitcastOp>())
    rounded = bits.getIn();
  auto first = rounded.getDefiningOp<arith::TruncFOp>();
  // In a format with no infinity, what overflows becomes NaN, which a clamp then keeps.
  if (first && first.getType() == last.getType() && widen.getIn().getType() == last.getType() &&
      first.getIn().getType() == widen.getType() && APFloat::semanticsHasInf(narrow))
    use->set(first.getIn());
}

void simplifyBody(Operation *op) {
  if (!isa<linalg::GenericOp, nn::AccumulatingOpInterface>(op) || op->getRegion(0).empty())
    return;
  Block &body = op->getRegion(0).front();
  llvm::for_each(llvm::to_vector(body.getOps<arith::FPToSIOp>()), mergeIntoRounding);
  llvm::for_each(body.getOps<arith::TruncFOp>(), dropRoundingBeforeClamp);
  tabulate(body);
  for (auto round : llvm::to_vector(body.getOps<nn::RoundSaturateOp>()))
    keepInWideLanes(round);
  eraseDeadScalars(body);
}

struct SimplifyRounding : impl::SimplifyRoundingPassBase<SimplifyRounding> {
  void runOnOperation() override { editGraph(getOperation(), simplifyBody); }
};

} // namespace
} // namespace ferrule
