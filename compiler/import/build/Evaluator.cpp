#include "import/build/Evaluator.h"

#include "import/build/Limits.h"
#include "ir/Constants.h"
#include "ir/Sequential.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

constexpr int64_t kFreeSteps = 1024;

using Elements = std::vector<Element>;
using Index = SmallVector<int64_t>;

ArrayRef<int64_t> shapeOf(Value tensor) { return cast<ShapedType>(tensor.getType()).getShape(); }

int64_t offsetIn(Value tensor, ArrayRef<int64_t> index) {
  int64_t offset = 0;
  for (auto [size, i] : llvm::zip(shapeOf(tensor), index))
    offset = offset * size + i;
  return offset;
}

/// Visits each index of `shape` in row-major order until `visit` returns false.
bool forEachIndex(ArrayRef<int64_t> shape, function_ref<bool(const Index &)> visit) {
  Index strides = computeStrides(shape);
  for (int64_t i = 0, count = ShapedType::getNumElements(shape); i < count; ++i)
    if (!visit(delinearize(i, strides)))
      return false;
  return true;
}

std::optional<Dim> toSize(const Element &element) {
  if (const auto *size = std::get_if<Dim>(&element))
    return *size;
  auto integer = dyn_cast<IntegerAttr>(std::get<Attribute>(element));
  return integer ? std::optional<Dim>(integer.getValue().getSExtValue()) : std::nullopt;
}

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

Dim substitute(AffineExpr expr, ArrayRef<Dim> symbols) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Dim a = substitute(binary.getLHS(), symbols);
  Dim b = substitute(binary.getRHS(), symbols);
  switch (expr.getKind()) {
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

std::optional<Dim> applyToSizes(Operation *op, ArrayRef<Dim> x) {
  // No --shape could settle this, so it is left to run time.
  if (isa<arith::MinSIOp, arith::MaxSIOp>(op) && (x[0] - x[1]).lastDataSize() &&
      !alwaysAtMost(x[0], x[1]) && !alwaysAtMost(x[1], x[0]))
    return std::nullopt;
  return TypeSwitch<Operation *, std::optional<Dim>>(op)
      .Case([&](affine::AffineApplyOp apply) { return substitute(apply.getMap().getResult(0), x); })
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

/// Null where the integer type would wrap.
std::optional<Element> toElement(const Dim &size, Type type) {
  if (type.isInteger(1))
    return BoolAttr::get(type.getContext(), size.constant() != 0);
  unsigned bits = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  Interval bounds = size.bounds();
  if (!llvm::isIntN(bits, bounds.min) || !llvm::isIntN(bits, bounds.max))
    return std::nullopt;
  return bounds.min == bounds.max ? Element(IntegerAttr::get(type, bounds.min)) : Element(size);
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

/// Runs one operation, all of whose dependencies are known.
class Evaluator::Interpreter {
public:
  explicit Interpreter(Evaluator &evaluator) : evaluator(evaluator) {}

  std::optional<Elements> run(OpResult wanted) {
    Operation *op = wanted.getOwner();
    auto type = dyn_cast<ShapedType>(wanted.getType());
    if (!type) {
      std::optional<Element> result = runScalar(op);
      return result ? std::optional(Elements{*result}) : std::nullopt;
    }
    if (!spend(type.getNumElements()))
      return std::nullopt;
    return TypeSwitch<Operation *, std::optional<Elements>>(op)
        .Case([](arith::ConstantOp constant) { return elementsOf(constant.getValue()); })
        .Case([&](tensor::EmptyOp) {
          return Elements(type.getNumElements(),
                          mlir::Builder(op).getZeroAttr(type.getElementType()));
        })
        .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
            [&](auto reshape) { return tensor(reshape.getSrc()); })
        .Case<tensor::ExtractSliceOp, tensor::ConcatOp, tensor::PadOp, linalg::LinalgOp>(
            [&](auto typed) { return runTensor(typed); })
        .Case([&](nn::SequentialOp sequential) { return runSequential(sequential, wanted); })
        .Default(std::optional<Elements>());
  }

private:
  /// Tiny operations are free, so shape arithmetic still works once tables have used up the budget.
  bool spend(int64_t steps) {
    return steps <= kFreeSteps || (evaluator.steps += steps) <= kMaxEvaluationSteps;
  }

  const Elements &tensor(Value value) { return *evaluator.results.at(value); }

  Element scalar(Value value) {
    auto local = locals.find(value);
    return local != locals.end() ? local->second : tensor(value).front();
  }

  std::optional<Element> runScalar(Operation *op) {
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      return IntegerAttr::get(index.getType(), position[index.getDim()]);
    if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
      Index index;
      for (auto [subscript, size] : llvm::zip(extract.getIndices(), shapeOf(extract.getTensor()))) {
        index.push_back(toSize(scalar(subscript))->constant().value_or(-1));
        if (index.back() < 0 || index.back() >= size)
          return std::nullopt;
      }
      return tensor(extract.getTensor())[offsetIn(extract.getTensor(), index)];
    }
    SmallVector<Element> operands =
        llvm::map_to_vector(op->getOperands(), [&](Value operand) { return scalar(operand); });
    if (isa<arith::SelectOp>(op))
      return operands[toSize(operands[0])->constant() != 0 ? 1 : 2];
    if (llvm::all_of(operands, [](const Element &x) { return x.index() == 0; }))
      return fold(op);
    SmallVector<Dim> sizes =
        llvm::map_to_vector(operands, [](const Element &x) { return *toSize(x); });
    std::optional<Dim> result = applyToSizes(op, sizes);
    return result ? toElement(*result, op->getResult(0).getType()) : std::nullopt;
  }

  std::optional<Element> fold(Operation *op, bool mayRetry = true) {
    SmallVector<Attribute> operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      Element element = scalar(operand);
      return std::holds_alternative<Dim>(element) ? Attribute() : std::get<Attribute>(element);
    });
    SmallVector<OpFoldResult> folded;
    if (failed(op->fold(operands, folded)))
      return std::nullopt;
    // The folder may have only rewritten the operation in place.
    if (folded.empty())
      return mayRetry ? fold(op, false) : std::nullopt;
    if (auto value = dyn_cast<Value>(folded.front()))
      return scalar(value);
    auto number = cast<Attribute>(folded.front());
    return isa<IntegerAttr, FloatAttr>(number) ? std::optional<Element>(number) : std::nullopt;
  }

  std::optional<Elements> runTensor(linalg::LinalgOp op) {
    Index loops = op.getStaticLoopRanges();
    Block &body = *op.getBlock();
    double steps = static_cast<double>(body.getOperations().size());
    for (int64_t extent : loops)
      steps *= static_cast<double>(extent);
    if (steps > kMaxEvaluationSteps || !spend(static_cast<int64_t>(steps)))
      return std::nullopt;

    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    Value output = op.getDpsInits().front();
    Elements result = tensor(output);
    auto elementOf = [&](Value operand, AffineMap map) {
      return isa<ShapedType>(operand.getType())
                 ? offsetIn(operand, applyPermutationMap(map, ArrayRef(position)))
                 : 0;
    };
    bool isKnown = forEachIndex(loops, [&](const Index &index) {
      position = index;
      for (auto [input, map, argument] : llvm::zip(op.getDpsInputs(), maps, body.getArguments()))
        locals[argument] = tensor(input)[elementOf(input, map)];
      Element &target = result[elementOf(output, maps.back())];
      locals[body.getArguments().back()] = target;
      for (Operation &nested : body.without_terminator()) {
        std::optional<Element> value = runScalar(&nested);
        if (!value)
          return false;
        locals[nested.getResult(0)] = *value;
      }
      target = scalar(body.getTerminator()->getOperand(0));
      return true;
    });
    return isKnown ? std::optional(result) : std::nullopt;
  }

  std::optional<Elements> runTensor(tensor::ExtractSliceOp op) {
    if (!op.getOffsets().empty())
      return std::nullopt;
    Elements result;
    forEachIndex(op.getStaticSizes(), [&](Index index) {
      for (auto [i, start, step] : llvm::zip(index, op.getStaticOffsets(), op.getStaticStrides()))
        i = start + i * step;
      result.push_back(tensor(op.getSource())[offsetIn(op.getSource(), index)]);
      return true;
    });
    return result;
  }

  /// Copies `part` into the elements of `whole`, starting at `corner`.
  void insert(Value part, Value whole, ArrayRef<int64_t> corner, Elements &elements) {
    forEachIndex(shapeOf(part), [&](const Index &index) {
      Index target = index;
      for (auto [i, start] : llvm::zip(target, corner))
        i += start;
      elements[offsetIn(whole, target)] = tensor(part)[offsetIn(part, index)];
      return true;
    });
  }

  std::optional<Elements> runTensor(tensor::ConcatOp op) {
    Elements result(op.getType().getNumElements());
    Index corner(op.getRank());
    for (Value part : op.getInputs()) {
      insert(part, op, corner, result);
      corner[op.getDim()] += shapeOf(part)[op.getDim()];
    }
    return result;
  }

  std::optional<Elements> runTensor(tensor::PadOp op) {
    if (!op.getLow().empty())
      return std::nullopt;
    Elements result(op.getType().getNumElements(), scalar(op.getConstantPaddingValue()));
    insert(op.getSource(), op, op.getStaticLow(), result);
    return result;
  }

  std::optional<Elements> runSequential(nn::SequentialOp op, OpResult wanted) {
    Block &body = *op.getBody();
    for (auto [argument, operand] : llvm::zip(body.getArguments(), op->getOperands()))
      memory[argument] = tensor(operand);
    if (!runBlock(body))
      return std::nullopt;
    return memory[body.getArgument(op.getInputs().size() + wanted.getResultNumber())];
  }

  bool runBlock(Block &block) {
    auto count = static_cast<int64_t>(block.getOperations().size());
    stepsTaken += count;
    if (stepsTaken > kFreeSteps) {
      evaluator.steps += count;
      if (evaluator.steps > kMaxEvaluationSteps)
        return false;
    }
    return llvm::all_of(block, [&](Operation &op) { return runStatement(&op); });
  }

  std::optional<int64_t> knownInteger(Value value) { return toSize(scalar(value))->constant(); }

  /// Null where a subscript is not known.
  Element *cell(Value buffer, ValueRange subscripts) {
    Index index;
    for (auto [subscript, size] : llvm::zip(subscripts, shapeOf(buffer))) {
      index.push_back(knownInteger(subscript).value_or(-1));
      if (index.back() < 0 || index.back() >= size)
        return nullptr;
    }
    return &memory[buffer][offsetIn(buffer, index)];
  }

  bool runStatement(Operation *op) {
    return TypeSwitch<Operation *, bool>(op)
        .Case([](scf::YieldOp) { return true; })
        .Case([&](scf::IfOp branch) {
          return knownInteger(branch.getCondition()) == 0 || runBlock(*branch.thenBlock());
        })
        .Case([&](scf::ForOp loop) {
          std::optional<int64_t> first = knownInteger(loop.getLowerBound());
          std::optional<int64_t> last = knownInteger(loop.getUpperBound());
          if (!first || !last)
            return false;
          for (int64_t i = *first; i < *last; ++i) {
            locals[loop.getInductionVar()] = IntegerAttr::get(loop.getInductionVar().getType(), i);
            if (!runBlock(*loop.getBody()))
              return false;
          }
          return true;
        })
        .Case([&](memref::AllocaOp variable) {
          memory[variable].resize(1);
          return true;
        })
        .Case([&](memref::LoadOp load) {
          Element *element = cell(load.getMemRef(), load.getIndices());
          if (element)
            locals[load] = *element;
          return element != nullptr;
        })
        .Case([&](memref::StoreOp store) {
          Element *element = cell(store.getMemRef(), store.getIndices());
          if (element)
            *element = scalar(store.getValue());
          return element != nullptr;
        })
        .Default([&](Operation *) {
          std::optional<Element> value = op->getNumResults() == 1 ? runScalar(op) : std::nullopt;
          if (value)
            locals[op->getResult(0)] = *value;
          return value.has_value();
        });
  }

  Evaluator &evaluator;
  /// The buffers of an `nn.sequential`.
  DenseMap<Value, Elements> memory;
  int64_t stepsTaken = 0;
  /// The values inside a body, and its current iteration.
  DenseMap<Value, Element> locals;
  Index position;
};

std::vector<Element> elementsOf(TypedAttr constant) {
  Type type = cast<ShapedType>(constant.getType()).getElementType();
  unsigned bits = type.getIntOrFloatBitWidth();
  ConstantData data = *ConstantData::of(constant);
  Elements elements;
  for (size_t offset = 0; offset < data.bytes().size(); offset += bits / 8) {
    uint64_t word = 0;
    std::memcpy(&word, &data.bytes()[offset], bits / 8);
    if (auto real = dyn_cast<FloatType>(type))
      elements.emplace_back(
          FloatAttr::get(type, APFloat(real.getFloatSemantics(), APInt(bits, word))));
    else
      elements.emplace_back(IntegerAttr::get(type, APInt(bits, word)));
  }
  return elements;
}

void Evaluator::bindSymbol(Value argument, const Dim &symbol) {
  results[argument] = Elements{symbol};
}

SmallVector<Value> Evaluator::unknownArguments(Value value) {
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

const std::vector<Element> *Evaluator::evaluate(Value root) {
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
    std::optional<Elements> result;
    if (waitingFor.empty()) {
      result = Interpreter(*this).run(cast<OpResult>(value));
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
  const std::optional<Elements> &result = results.at(root);
  return result ? &*result : nullptr;
}

} // namespace ferrule::importer
