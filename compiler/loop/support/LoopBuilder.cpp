#include "loop/support/LoopBuilder.h"

#include "analysis/Bounds.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace ferrule {
namespace {

Index simplify(Index index) {
  unsigned symbols = 0;
  index.walk([&](AffineExpr part) {
    if (auto symbol = dyn_cast<AffineSymbolExpr>(part))
      symbols = std::max(symbols, symbol.getPosition() + 1);
  });
  return simplifyAffineExpr(index, 0, symbols);
}

/// A map of `results` over only the symbols that they use.
std::pair<AffineMap, SmallVector<Value>> compact(ArrayRef<Index> results, ArrayRef<Value> symbols) {
  MLIRContext *context = results.front().getContext();
  AffineMap map =
      AffineMap::get(0, symbols.size(), llvm::map_to_vector(results, simplify), context);
  SmallVector<Value> used;
  for (auto [position, symbol] : llvm::enumerate(symbols))
    if (map.isFunctionOfSymbol(position))
      used.push_back(symbol);
  return {compressUnusedSymbols(map), used};
}

} // namespace

std::optional<int64_t> constantOf(Index index) {
  auto constant = dyn_cast<AffineConstantExpr>(simplify(index));
  return constant ? std::optional(constant.getValue()) : std::nullopt;
}

Index LoopBuilder::index(OpFoldResult mixed) {
  if (std::optional<int64_t> known = getConstantIntValue(mixed))
    return constant(*known);
  auto value = cast<Value>(mixed);
  if (auto op = value.getDefiningOp<affine::AffineApplyOp>(); op && !mark::kName.isOn(op))
    return apply(op.getMap(), indices(getAsOpFoldResult(op.getOperands()))).front();
  if (!llvm::is_contained(symbols, value))
    symbols.push_back(value);
  return getAffineSymbolExpr(llvm::find(symbols, value) - symbols.begin());
}

Indices LoopBuilder::indices(ArrayRef<OpFoldResult> values) {
  return llvm::map_to_vector(values, [&](OpFoldResult value) { return index(value); });
}

Indices LoopBuilder::apply(AffineMap map, ArrayRef<Index> operands) {
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr result) {
    return result.replaceDimsAndSymbols(operands.take_front(map.getNumDims()),
                                        operands.drop_front(map.getNumDims()));
  });
}

OpFoldResult LoopBuilder::fold(Index index) {
  if (std::optional<int64_t> known = constantOf(index))
    return getIndexAttr(*known);
  auto [map, operands] = compact(index, symbols);
  if (isa<AffineSymbolExpr>(map.getResult(0)))
    return operands.front();
  return affine::AffineApplyOp::create(*this, map, operands).getResult();
}

Index LoopBuilder::let(StringRef name, Index computed) {
  Value result = value(computed);
  if (!llvm::is_contained(symbols, result) && !constantOf(computed))
    setNameHint(result.getDefiningOp(), name);
  return index(result);
}

Value LoopBuilder::value(Index index) {
  return getValueOrCreateConstantIndexOp(*this, getLoc(), fold(index));
}

SmallVector<Value> LoopBuilder::operandsOf(Index index) { return compact(index, symbols).second; }

std::optional<Interval> LoopBuilder::bounds(Index index) {
  return boundsOf(simplify(index), 0, symbols);
}

bool LoopBuilder::isAtMost(Index a, Index b) {
  std::optional<Interval> gap = bounds(b - a);
  return gap && gap->min >= 0;
}

template <typename Op> Index LoopBuilder::extreme(Index a, Index b) {
  auto [map, operands] = compact({a, b}, symbols);
  return index(Op::create(*this, map, operands).getResult());
}

Index LoopBuilder::min(Index a, Index b) {
  if (isAtMost(a, b))
    return a;
  return isAtMost(b, a) ? b : extreme<affine::AffineMinOp>(a, b);
}

Index LoopBuilder::max(Index a, Index b) {
  if (isAtMost(a, b))
    return b;
  return isAtMost(b, a) ? a : extreme<affine::AffineMaxOp>(a, b);
}

Index LoopBuilder::product(ArrayRef<Index> factors) {
  Index result = constant(1);
  for (Index factor : factors)
    result = result * factor;
  return result;
}

Value LoopBuilder::isLess(Index a, Index b) {
  Value left = value(a);
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::slt, left, value(b));
}

scf::ForOp LoopBuilder::forLoop(StringRef name, Index begin, Index end, int64_t step,
                                function_ref<void(Index)> body) {
  return carryingLoop(name, begin, end, step, {}, [&](Index at, ValueRange) {
    body(at);
    return SmallVector<Value, 1>();
  });
}

scf::ForOp LoopBuilder::carryingLoop(StringRef name, Index begin, Index end, int64_t step,
                                     ValueRange initial,
                                     function_ref<SmallVector<Value, 1>(Index, ValueRange)> body) {
  Value lower = value(begin);
  Value upper = value(end);
  auto loop = scf::ForOp::create(*this, lower, upper, value(constant(step)), initial);
  setNameHint(loop, name);
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  SmallVector<Value, 1> next = body(index(loop.getInductionVar()), loop.getRegionIterArgs());
  if (!initial.empty())
    scf::YieldOp::create(*this, next);
  return loop;
}

void LoopBuilder::nest(ArrayRef<LoopRange> ranges, function_ref<void(ArrayRef<Index>)> body,
                       size_t parallel) {
  InsertionGuard guard(*this);
  Indices position(ranges.size(), constant(0));
  auto repeated = llvm::filter_to_vector(llvm::seq(ranges.size()),
                                         [&](size_t i) { return !equals(ranges[i].count, 1); });
  auto shared = ArrayRef(repeated).take_while([&](size_t i) { return i < parallel; });
  if (isInThread())
    shared = {};
  if (!shared.empty()) {
    auto counts = llvm::map_to_vector(shared, [&](size_t i) { return value(ranges[i].count); });
    SmallVector<Value> zeros(shared.size(), value(constant(0)));
    SmallVector<Value> ones(shared.size(), value(constant(1)));
    auto loop = scf::ParallelOp::create(*this, zeros, counts, ones);
    auto names = llvm::map_to_vector(shared, [&](size_t i) { return ranges[i].name; });
    mark::kCounterNames.set(loop, getStrArrayAttr(names));
    setInsertionPointToStart(loop.getBody());
    for (auto [i, variable] : llvm::zip(shared, loop.getInductionVars()))
      position[i] = index(variable);
  }
  for (size_t i : llvm::drop_begin(repeated, shared.size())) {
    scf::ForOp loop = forLoop(ranges[i].name, constant(0), ranges[i].count, 1,
                              [&](Index at) { position[i] = at; });
    setInsertionPointToStart(loop.getBody());
  }
  body(position);
}

void LoopBuilder::shareOut(Index count, function_ref<void(Index, Index)> body) {
  if (equals(count, 1))
    return body(constant(0), count);
  Block *block = loop::RangesOp::create(*this, value(count)).getBody();
  InsertionGuard guard(*this);
  setInsertionPointToStart(block);
  Index begin = index(block->getArgument(0));
  body(begin, index(block->getArgument(1)));
}

bool LoopBuilder::isInThread() {
  Region *region = getBlock()->getParent();
  return region->getParentOfType<loop::RangesOp>() || region->getParentOfType<scf::ParallelOp>();
}

void LoopBuilder::ifLess(Index a, Index b, function_ref<void()> then,
                         function_ref<void()> otherwise) {
  if (isAtMost(a + 1, b))
    then();
  else if (!isAtMost(b, a))
    ifThen(isLess(a, b), then, otherwise);
  else if (otherwise)
    otherwise();
}

void LoopBuilder::ifThen(Value condition, function_ref<void()> then,
                         function_ref<void()> otherwise) {
  auto branch = scf::IfOp::create(*this, condition, static_cast<bool>(otherwise));
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  then();
  if (!otherwise)
    return;
  setInsertionPointToStart(branch.elseBlock());
  otherwise();
}

Value LoopBuilder::inlineScalarBody(Block &body, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(body.getArguments(), arguments);
  for (Operation &op : body.without_terminator())
    clone(op, mapping);
  return mapping.lookupOrDefault(body.getTerminator()->getOperand(0));
}

void setNameHint(Operation *op, StringRef name) {
  mark::kName.set(op, StringAttr::get(op->getContext(), name));
}

void eraseDeadCode(Operation *root) {
  DenseSet<StringRef> referenced;
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
    else if (auto reference = dyn_cast<memref::GetGlobalOp>(op))
      referenced.insert(reference.getName());
  });
  if (auto module = dyn_cast<ModuleOp>(root))
    for (auto global : llvm::make_early_inc_range(module.getOps<memref::GlobalOp>()))
      if (global.isPrivate() && !referenced.contains(global.getSymName()))
        global.erase();
}

} // namespace ferrule
