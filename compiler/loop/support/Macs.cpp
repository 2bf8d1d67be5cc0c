#include "loop/support/Macs.h"

#include "analysis/Signature.h"
#include "ir/NN.h"
#include "ir/WorkMarks.h"
#include "loop/support/View.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Whether `op` sums products of two different values, as a dot product does and a variance not.
bool sumsProducts(linalg::LinalgOp op) {
  if (op.getNumReductionLoops() == 0 || op.getNumDpsInits() != 1)
    return false;
  auto isRead = [&](Value factor) {
    while (isa_and_nonnull<CastOpInterface>(factor.getDefiningOp()))
      factor = factor.getDefiningOp()->getOperand(0);
    return isa<BlockArgument>(factor) || factor.getDefiningOp<memref::LoadOp>();
  };
  auto isProduct = [&](Value term) {
    Operation *product = term.getDefiningOp();
    return isa_and_nonnull<arith::MulFOp, arith::MulIOp>(product) &&
           !llvm::all_equal(product->getOperands()) && llvm::all_of(product->getOperands(), isRead);
  };
  return llvm::any_of(op.getRegionOutputArgs().front().getUsers(), [&](Operation *user) {
    return isa<arith::AddFOp, arith::AddIOp>(user) && llvm::any_of(user->getOperands(), isProduct);
  });
}

/// The extents of the loops that compute `op`, if it multiplies and sums.
std::optional<Indices> productLoops(LoopBuilder &b, Operation *op) {
  if (auto conv = dyn_cast<nn::ConvOp>(op)) {
    Indices loops = View::of(b, conv.getOutput()).sizes;
    llvm::append_range(loops, llvm::drop_begin(View::of(b, conv.getWeights()).sizes));
    return loops;
  }
  if (isa<nn::MatmulOp, nn::BlockMatmulOp>(op)) {
    Indices loops = View::of(b, cast<DestinationStyleOpInterface>(op).getDpsInits()[0]).sizes;
    loops.push_back(View::of(b, op->getOperand(0)).sizes.back());
    return loops;
  }
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured || !structured.hasPureBufferSemantics() || !sumsProducts(structured))
    return std::nullopt;
  Indices sizes;
  for (Value operand : op->getOperands())
    if (isa<MemRefType>(operand.getType()))
      sizes.append(View::of(b, operand).sizes);
  return b.apply(structured.getShapesToLoopsMap(), sizes);
}

} // namespace

int64_t macsOf(Operation *op) {
  LoopBuilder b(op);
  std::optional<Indices> loops = productLoops(b, op);
  if (!loops || mark::kAuxiliary.isOn(op))
    return 0;
  auto entry = op->getParentOfType<func::FuncOp>();
  double macs = 1;
  for (Index extent : *loops) {
    Interval range = b.bounds(extent).value_or(Interval{});
    std::optional<Signature> signature;
    if (range.min != range.max && Signature::isPresent(entry))
      signature = Signature::read(entry);
    int64_t count = signature && signature->hasUnboundedDims() ? range.min : range.max;
    macs *= static_cast<double>(std::max<int64_t>(count, 0));
  }
  if (auto conv = dyn_cast<nn::ConvOp>(op))
    macs /= static_cast<double>(llvm::product_of(conv.getInputDilations()));
  constexpr double kMostMacs = 0x1p56;
  return static_cast<int64_t>(std::min(macs, kMostMacs));
}

} // namespace ferrule
