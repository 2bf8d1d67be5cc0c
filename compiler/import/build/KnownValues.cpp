#include "import/build/KnownValues.h"

#include "evaluate/Evaluate.h"
#include "import/build/Limits.h"
#include "ir/NN.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// Tiny operations are free, so shape arithmetic still works once tables have used up the budget.
constexpr int64_t kFreeSteps = 1024;

/// Comparisons whose answer depends on the dimensions. A mask would make one for each element.
constexpr int64_t kMaxOpenComparisons = 1024;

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

Element KnownValues::symbolFor(const SizeValue &value) {
  symbols.push_back(value);
  return {.integer = 0, .symbol = std::ssize(symbols)};
}

Dim KnownValues::toSize(Element element) const {
  return element.symbol ? symbols[element.symbol - 1].numerator : Dim(element.integer);
}

void KnownValues::bindSymbol(Value argument, const Dim &symbol) {
  std::optional<int64_t> fixed = symbol.constant();
  bindings[argument]
      .emplace(argument.getType())
      .set(0, fixed ? Element{.integer = *fixed} : symbolFor({symbol}));
  results[argument] = bindings[argument];
}

void KnownValues::assuming(ArrayRef<Value> arguments, ArrayRef<Dim> sizes,
                           function_ref<void()> action) {
  auto isBoundAlike = [&](Value argument, const Dim &size) {
    Dim old = toSize((*bindings.at(argument))[0]);
    return (old - size).constant() == 0 && old.bounds().min == size.bounds().min &&
           old.bounds().max == size.bounds().max;
  };
  if (llvm::equal(arguments.take_front(sizes.size()), sizes, isBoundAlike))
    return action();
  llvm::SaveAndRestore keptBindings(bindings);
  llvm::SaveAndRestore keptResults(results, bindings);
  for (auto [argument, size] : llvm::zip(arguments, sizes))
    bindSymbol(argument, size);
  action();
}

std::optional<KnownTensor> KnownValues::find(Value value) {
  auto found = results.find(value);
  return found != results.end() ? found->second : Environment::find(value);
}

std::optional<Element> KnownValues::applyToSymbols(Operation *op, ArrayRef<Element> operands) {
  // Its operands here are the subscripts, and one that varies picks no one element.
  if (isa<tensor::ExtractOp>(op))
    return std::nullopt;
  SmallVector<SizeValue, 2> values;
  for (auto [x, type] : llvm::zip(operands, op->getOperandTypes())) {
    if (x.symbol)
      values.push_back(symbols[x.symbol - 1]);
    else if (isa<FloatType>(type))
      values.push_back(SizeValue::ofReal(x.real));
    else
      values.push_back({type.isInteger(1) ? x.integer & 1 : x.integer});
  }
  std::optional<SizeValue> result;
  try {
    result = applyToSizes(op, values);
  } catch (const Refusal &refusal) {
    // What no formula can express is left to run time.
    if (refusal.kind != Refusal::Kind::Outright)
      throw;
  }
  if (!result)
    return std::nullopt;
  Interval bounds = result->numerator.bounds();
  if (isa<FloatType>(op->getResult(0).getType()))
    return bounds.min == bounds.max && result->isExact() && result->imposeExactness()
               ? Element{.real = static_cast<double>(bounds.min) /
                                 static_cast<double>(result->denominator)}
               : symbolFor(*result);
  if (bounds.min == bounds.max)
    return Element{.integer = bounds.min};
  if (isa<arith::CmpIOp>(op) && ++openComparisons > kMaxOpenComparisons)
    return std::nullopt;
  return symbolFor(*result);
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

SmallVector<Value> KnownValues::gapsBehind(Value value) {
  constexpr size_t kMostVisited = 256;
  auto isShortList = [](Value list) {
    auto type = dyn_cast<ShapedType>(list.getType());
    return !isa<FloatType>(getElementTypeOrSelf(list)) &&
           (!type || (type.hasStaticShape() && type.getNumElements() <= 2 * kMaxRank));
  };
  auto isKnown = [&](Value other) { return of(other).has_value(); };
  SetVector<Value> visited, gaps;
  visited.insert(value);
  for (size_t i = 0; i < visited.size(); ++i) {
    Operation *op = visited[i].getDefiningOp();
    if (!op || !isShortList(visited[i]) || i == kMostVisited ||
        isa<scf::SCFDialect>(op->getDialect()))
      return {};
    bool isJoin = isa<tensor::ConcatOp>(op) && llvm::any_of(op->getOperands(), isKnown);
    for (Value dependency : dependenciesOf(op))
      if (!isKnown(dependency))
        (isJoin ? gaps : visited).insert(dependency);
  }
  return SmallVector<Value>(gaps.getArrayRef());
}

std::optional<Shape> KnownValues::supposing(Value value, ArrayRef<Value> gaps,
                                            ArrayRef<Shape> filling) {
  llvm::SaveAndRestore keptResults(results, bindings);
  for (auto [gap, sizes] : llvm::zip(gaps, filling)) {
    KnownTensor &elements = results[gap].emplace(gap.getType());
    for (int64_t i = 0; i < elements.size(); ++i) {
      std::optional<int64_t> fixed = sizes[i].constant();
      elements.set(i, fixed ? Element{.integer = *fixed} : symbolFor({sizes[i]}));
    }
  }
  std::optional<KnownTensor> found = of(value);
  if (!found)
    return std::nullopt;
  return llvm::map_to_vector<4>(llvm::seq(found->size()),
                                [&](int64_t i) { return toSize((*found)[i]); });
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
