#include "analysis/Sources.h"
#include "graph/quantize/Passes.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "ir/Projection.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_MATCHQDQPASS
#include "graph/quantize/Passes.h.inc"

namespace {

/// A pattern becomes one scalar body, so its size is limited.
constexpr size_t kMostOperations = 64;

/// The float operations between some dequantizes and one root.
class Pattern {
public:
  explicit Pattern(Operation *root) : root(root) {}

  /// Adds what computes `value`. Fails if that leads to a float tensor from elsewhere.
  bool addProducers(Value value) {
    if (!isa<TensorType>(value.getType()) || !isa<FloatType>(getElementTypeOrSelf(value)) ||
        isConstant(value) || uniformElement(value))
      return true;
    Operation *op = value.getDefiningOp();
    if (ops.contains(op) || addDequantize(value) || addAccumulation(op))
      return true;
    linalg::GenericOp generic = asParallel(op);
    if (!generic || ops.size() >= kMostOperations || op->getBlock() != root->getBlock() ||
        !llvm::all_of(generic.getIndexingMapsArray(), isProjection))
      return false;
    ops.insert(op);
    for (Operation &scalar : *generic.getBody()) {
      auto read = dyn_cast<tensor::ExtractOp>(scalar);
      if (scalar.getNumRegions() != 0 || (read && !addProducers(read.getTensor())))
        return false;
    }
    return llvm::all_of(generic.getInputs(), [&](Value input) { return addProducers(input); });
  }

  /// Adds a convolution, matmul or sum whose factors are all dequantised.
  bool addAccumulation(Operation *op) {
    auto accumulating = dyn_cast_or_null<nn::AccumulatingOpInterface>(op);
    if (!accumulating || !accumulating.getEpilogue().empty() || op->getBlock() != root->getBlock())
      return false;
    auto pool = dyn_cast<nn::PoolOp>(op);
    OperandRange factors = op->getOperands().take_front(pool ? 1 : 2);
    if ((pool && pool.getKind() != nn::PoolKind::Sum) ||
        !llvm::all_of(factors, [](Value v) { return v.getDefiningOp<nn::DequantizeOp>(); }))
      return false;
    for (Value operand : op->getOperands())
      addDequantize(operand);
    ops.insert(op);
    accumulations.push_back(op);
    return true;
  }

  /// Whether there are integers to start from, and no accumulation would have to be repeated for a
  /// reader outside the pattern. Repeating elementwise operations is cheap.
  [[nodiscard]] bool isComplete() const {
    SetVector<Operation *> dependent(accumulations.begin(), accumulations.end());
    for (size_t next = 0; next < dependent.size(); ++next) {
      for (Operation *user : dependent[next]->getUsers()) {
        user = root->getBlock()->findAncestorOpInBlock(*user);
        if (user != root && !ops.contains(user))
          return false;
        if (user != root)
          dependent.insert(user);
      }
    }
    return llvm::any_of(ops, llvm::IsaPred<nn::DequantizeOp>);
  }

  /// Replaces the root with a composite that holds copies of the operations.
  void outline() {
    ops.remove(root);
    SmallVector<Operation *> ordered(ops.begin(), ops.end());
    llvm::sort(ordered, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    ordered.push_back(root);
    Operation *main = accumulations.empty()
                          ? *llvm::find_if_not(ordered, llvm::IsaPred<nn::DequantizeOp>)
                          : accumulations.front();
    SmallVector<Location> sources{main->getLoc()};
    for (Operation *op : ordered)
      sources.push_back(op->getLoc());

    OpBuilder builder(root);
    StringRef kind = accumulations.empty() ? "elementwise" : main->getName().stripDialect();
    auto composite = nn::CompositeOp::create(builder, fuseSources(sources),
                                             root->getResult(0).getType(), ("qdq." + kind).str());
    builder.createBlock(&composite.getRegion());
    IRMapping copies;
    for (Operation *op : ordered)
      builder.clone(*op, copies);
    nn::YieldOp::create(builder, root->getLoc(), copies.lookup(root->getResult(0)));
    replaceLayer(root, composite);
  }

private:
  bool addDequantize(Value value) {
    auto dequantize = value.getDefiningOp<nn::DequantizeOp>();
    if (!dequantize || dequantize->getBlock() != root->getBlock())
      return false;
    ops.insert(dequantize);
    return true;
  }

  Operation *root;
  SetVector<Operation *> ops;
  SmallVector<Operation *> accumulations;
};

struct MatchQdq : impl::MatchQdqPassBase<MatchQdq> {
  void runOnOperation() override {
    editGraph(getOperation(), [](Operation *op) {
      auto quantize = dyn_cast<nn::QuantizeOp>(op);
      Pattern pattern(op);
      if (quantize && pattern.addProducers(quantize.getInput()) && pattern.isComplete())
        pattern.outline();
    });
    // A product of integers is worth keeping integer even where its result is wanted as floats.
    editGraph(getOperation(), [](Operation *op) {
      Pattern pattern(op);
      if (isa<nn::ConvOp, nn::MatmulOp>(op) && pattern.addAccumulation(op))
        pattern.outline();
    });
  }
};

} // namespace
} // namespace ferrule
