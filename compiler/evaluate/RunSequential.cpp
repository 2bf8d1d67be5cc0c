#include "evaluate/RunSequential.h"

#include "evaluate/ScalarProgram.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Runs statements one at a time. A method gives false or null where a value is not known.
class StatementRun {
public:
  explicit StatementRun(Environment &environment) : environment(environment) {}

  std::optional<KnownTensor> run(nn::SequentialOp op, unsigned number) {
    Block &body = *op.getBody();
    for (auto [argument, operand] : llvm::zip(body.getArguments(), op->getOperands())) {
      std::optional<KnownTensor> initial = environment.find(operand);
      if (!initial)
        return std::nullopt;
      buffers.try_emplace(argument, initial->clone());
    }
    if (!runBlock(body))
      return std::nullopt;
    return buffers.at(body.getArgument(op.getInputs().size() + number));
  }

private:
  std::optional<Element> valueOf(Value scalar) {
    if (auto found = scalars.find(scalar); found != scalars.end())
      return found->second;
    std::optional<Element> fixed = evaluateScalar(scalar, environment);
    if (fixed)
      scalars[scalar] = *fixed;
    return fixed;
  }

  std::optional<int64_t> integerOf(Value scalar) {
    std::optional<Element> element = valueOf(scalar);
    return element && !element->symbol ? std::optional(element->integer) : std::nullopt;
  }

  /// The buffer and the offset in it that a load or a store names. Null outside the buffer.
  template <typename Access> std::pair<KnownTensor *, int64_t> locate(Access access) {
    auto buffer = buffers.find(access.getMemRef());
    int64_t offset = 0;
    for (auto [subscript, size] :
         llvm::zip(access.getIndices(), access.getMemRefType().getShape())) {
      int64_t i = integerOf(subscript).value_or(-1);
      if (i < 0 || i >= size)
        return {};
      offset = offset * size + i;
    }
    return {buffer != buffers.end() ? &buffer->second : nullptr, offset};
  }

  bool runBlock(Block &block) {
    auto count = static_cast<int64_t>(block.getOperations().size());
    stepsTaken += count;
    return environment.allowsSteps(count, stepsTaken) &&
           llvm::all_of(block, [&](Operation &op) { return runStatement(&op); });
  }

  bool runStatement(Operation *op) {
    return TypeSwitch<Operation *, bool>(op)
        .Case<scf::IfOp, scf::ForOp, memref::AllocaOp, memref::LoadOp, memref::StoreOp>(
            [&](auto statement) { return execute(statement); })
        // `valueOf` reads a constant where it is used.
        .Case<scf::YieldOp, arith::ConstantOp>([](Operation *) { return true; })
        .Default([&](Operation *) { return compute(op); });
  }

  bool execute(scf::IfOp branch) {
    std::optional<int64_t> condition = integerOf(branch.getCondition());
    Block *taken = condition == 0 ? branch.elseBlock() : branch.thenBlock();
    return condition && branch.getNumResults() == 0 && (!taken || runBlock(*taken));
  }

  bool execute(scf::ForOp loop) {
    std::optional<int64_t> first = integerOf(loop.getLowerBound());
    std::optional<int64_t> last = integerOf(loop.getUpperBound());
    if (!first || !last || integerOf(loop.getStep()) != 1 || loop.getNumResults() != 0)
      return false;
    for (int64_t i = *first; i < *last; ++i) {
      scalars[loop.getInductionVar()] = {.integer = i};
      if (!runBlock(*loop.getBody()))
        return false;
    }
    return true;
  }

  bool execute(memref::AllocaOp variable) {
    if (!variable.getType().hasStaticShape())
      return false;
    buffers.try_emplace(variable, variable.getType());
    return true;
  }

  bool execute(memref::LoadOp load) {
    auto [buffer, offset] = locate(load);
    if (buffer)
      scalars[load] = (*buffer)[offset];
    return buffer != nullptr;
  }

  bool execute(memref::StoreOp store) {
    auto [buffer, offset] = locate(store);
    std::optional<Element> value = valueOf(store.getValue());
    if (buffer && value)
      buffer->set(offset, *value);
    return buffer && value;
  }

  bool compute(Operation *op) {
    auto [entry, isNew] = steps.try_emplace(op);
    std::optional<ScalarStep> &step = entry->second;
    if (isNew)
      step = ScalarStep::of(op, environment);
    if (!step)
      return false;
    SmallVector<Element, 3> operands;
    for (Value input : step->inputs()) {
      std::optional<Element> value = valueOf(input);
      if (!value)
        return false;
      operands.push_back(*value);
    }
    SmallVector<const Element *, 3> lanes(llvm::make_pointer_range(operands));
    return step->run(lanes, &scalars[op->getResult(0)], 1);
  }

  Environment &environment;
  DenseMap<Value, KnownTensor> buffers;
  DenseMap<Value, Element> scalars;
  DenseMap<Operation *, std::optional<ScalarStep>> steps;
  int64_t stepsTaken = 0;
};

} // namespace

std::optional<KnownTensor> runSequential(nn::SequentialOp op, unsigned number,
                                         Environment &environment) {
  return StatementRun(environment).run(op, number);
}

} // namespace ferrule
