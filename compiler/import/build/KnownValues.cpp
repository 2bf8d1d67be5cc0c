#include "import/build/KnownValues.h"

#include "evaluate/Evaluate.h"
#include "import/build/Limits.h"
#include "ir/NN.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// Tiny operations are free, so shape arithmetic still works once tables have used up the budget.
constexpr int64_t kFreeSteps = 1024;

std::optional<Dim> quotient(const Dim &a, const Dim &b) {
  if (a.bounds().min >= 0 && b.constant().value_or(0) > 0)
    return a.floorDiv(*b.constant());
  return a.divideExactly(b);
}

/// 1 or 0, where the comparison comes out the same for every value of the symbols.
std::optional<Dim> decide(arith::CmpIPredicate predicate, const Dim &a, const Dim &b) {
  bool below = alwaysAtMost(a + 1, b);
  bool above = alwaysAtMost(b + 1, a);
  auto answer = [](bool always, bool never) {
    return always || never ? std::optional<Dim>(always) : std::nullopt;
  };
  switch (predicate) {
  case arith::CmpIPredicate::eq:
    return answer(a == b, below || above);
  case arith::CmpIPredicate::ne:
    return answer(below || above, a == b);
  case arith::CmpIPredicate::slt:
    return answer(below, alwaysAtMost(b, a));
  case arith::CmpIPredicate::sle:
    return answer(alwaysAtMost(a, b), above);
  default:
    return std::nullopt;
  }
}

Dim combineSizes(AffineExprKind kind, const Dim &a, const Dim &b) {
  switch (kind) {
  case AffineExprKind::Add:
    return a + b;
  case AffineExprKind::Mul:
    return a * b;
  case AffineExprKind::FloorDiv:
    return a.floorDiv(*b.constant());
  case AffineExprKind::CeilDiv:
    return a.ceilDiv(*b.constant());
  default:
    return a - a.floorDiv(*b.constant()) * b;
  }
}

Dim substitute(AffineMap map, ArrayRef<Dim> operands) {
  return interpretAffine(
      map.getResult(0), map.getNumDims(), std::identity(),
      [&](unsigned position) { return operands[position]; }, combineSizes);
}

std::optional<Dim> applyToSizes(Operation *op, ArrayRef<Dim> x) {
  // No --shape could settle this, so it is left to run time.
  if (isa<arith::MinSIOp, arith::MaxSIOp>(op) && (x[0] - x[1]).lastDataSize() &&
      !alwaysAtMost(x[0], x[1]) && !alwaysAtMost(x[1], x[0]))
    return std::nullopt;
  return TypeSwitch<Operation *, std::optional<Dim>>(op)
      .Case([&](affine::AffineApplyOp apply) { return substitute(apply.getMap(), x); })
      .Case<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>([&](auto) { return x[0]; })
      .Case([&](arith::AddIOp) { return x[0] + x[1]; })
      .Case([&](arith::SubIOp) { return x[0] - x[1]; })
      .Case([&](arith::MulIOp) { return x[0] * x[1]; })
      .Case([&](arith::DivSIOp) { return quotient(x[0], x[1]); })
      .Case([&](arith::RemSIOp) {
        std::optional<Dim> whole = quotient(x[0], x[1]);
        return whole ? std::optional(x[0] - *whole * x[1]) : std::nullopt;
      })
      .Case([&](arith::MinSIOp) { return smaller(x[0], x[1]); })
      .Case([&](arith::MaxSIOp) { return larger(x[0], x[1]); })
      .Case([&](arith::CmpIOp compare) { return decide(compare.getPredicate(), x[0], x[1]); })
      .Default(std::optional<Dim>());
}

/// The values from outside that `op` reads.
SmallVector<Value> dependenciesOf(Operation *op) {
  SetVector<Value> values(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), values);
  return SmallVector<Value>(values.getArrayRef());
}

bool isSmall(Type type) {
  auto shaped = dyn_cast<ShapedType>(type);
  return !shaped || (shaped.hasStaticShape() && shaped.getNumElements() <= kMaxEvaluatedElements);
}

} // namespace

Element KnownValues::symbolFor(const Dim &size) {
  symbols.push_back(size);
  return {.integer = 0, .symbol = std::ssize(symbols)};
}

Dim KnownValues::toSize(Element element) const {
  return element.symbol ? symbols[element.symbol - 1] : Dim(element.integer);
}

void KnownValues::bindSymbol(Value argument, const Dim &symbol) {
  results[argument].emplace(argument.getType()).set(0, symbolFor(symbol));
}

std::optional<KnownTensor> KnownValues::find(Value value) {
  auto found = results.find(value);
  return found != results.end() ? found->second : Environment::find(value);
}

std::optional<Element> KnownValues::applyToSymbols(Operation *op, ArrayRef<Element> operands) {
  std::optional<Dim> size =
      applyToSizes(op, llvm::map_to_vector(operands, [&](Element x) { return toSize(x); }));
  if (!size)
    return std::nullopt;
  Type type = op->getResult(0).getType();
  Interval bounds = size->bounds();
  // A size does not wrap, as the integer would.
  if (!isa<arith::CmpIOp>(op) && !bounds.fitsIn(type.isIndex() ? 64 : type.getIntOrFloatBitWidth()))
    return std::nullopt;
  return bounds.min == bounds.max ? Element{.integer = bounds.min} : symbolFor(*size);
}

bool KnownValues::allowsSteps(int64_t more, int64_t total) {
  return total <= kFreeSteps || (steps += more) <= kMaxEvaluationSteps;
}

bool KnownValues::affords(OpResult result) {
  auto type = dyn_cast<ShapedType>(result.getType());
  if (type && !allowsSteps(type.getNumElements(), type.getNumElements()))
    return false;
  auto loops = dyn_cast<linalg::LinalgOp>(result.getOwner());
  if (!loops)
    return true;
  auto cost = static_cast<int64_t>(loops.getBlock()->getOperations().size());
  for (int64_t extent : loops.getStaticLoopRanges())
    if (llvm::MulOverflow(cost, extent, cost))
      return false;
  return cost <= kMaxEvaluationSteps && allowsSteps(cost, cost);
}

std::optional<KnownTensor> KnownValues::compute(OpResult result) {
  // Convolutions, matmuls and pools of constants are weights, which `fold-constants` computes.
  if (!affords(result) || isa<nn::AccumulatingOpInterface>(result.getOwner()))
    return std::nullopt;
  if (isa<tensor::EmptyOp>(result.getOwner()))
    return KnownTensor(result.getType());
  return evaluate(result, *this);
}

SmallVector<Value> KnownValues::unknownArguments(Value value) {
  // Shape arithmetic is short, and a model may have many refusals.
  constexpr size_t kMostVisited = 4096;
  SetVector<Value> unknown;
  unknown.insert(value);
  for (size_t i = 0; i < std::min(unknown.size(), kMostVisited); ++i)
    if (Operation *op = unknown[i].getDefiningOp())
      for (Value dependency : dependenciesOf(op))
        if (isa<TensorType>(dependency.getType()))
          unknown.insert(dependency);
  return llvm::filter_to_vector(unknown, llvm::IsaPred<BlockArgument>);
}

std::optional<KnownTensor> KnownValues::of(Value root) {
  // The stack is explicit because a chain of nodes can be longer than the call stack is deep.
  struct Pending {
    Value value;
    SmallVector<Value> waitingFor;
  };
  SmallVector<Pending> stack;
  auto visit = [&](Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || !isSmall(value.getType())) {
      results[value] = std::nullopt;
      return;
    }
    stack.push_back({value, llvm::to_vector(llvm::reverse(dependenciesOf(op)))});
  };
  if (!results.contains(root))
    visit(root);
  while (!stack.empty()) {
    auto &[value, waitingFor] = stack.back();
    std::optional<KnownTensor> result;
    if (waitingFor.empty()) {
      result = compute(cast<OpResult>(value));
    } else if (auto found = results.find(waitingFor.back()); found == results.end()) {
      visit(waitingFor.back());
      continue;
    } else if (found->second) {
      waitingFor.pop_back();
      continue;
    }
    results[value] = std::move(result);
    stack.pop_back();
  }
  return results.at(root);
}

} // namespace ferrule::importer
