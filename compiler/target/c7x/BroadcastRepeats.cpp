#include "analysis/Decisions.h"
#include "graph/support/ConstantArrays.h"
#include "ir/Constants.h"
#include "target/c7x/Formulas.h"
#include "target/c7x/Passes.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_BROADCASTREPEATSPASS
#include "target/c7x/Passes.h.inc"

namespace {

/// How often `subscript` repeats each of `size` positions as loop `axis` of `gather` runs, or null
/// if it does anything else.
std::optional<int64_t> repeatsOf(linalg::GenericOp gather, Value subscript, unsigned axis,
                                 int64_t size) {
  int64_t count = tensorType(gather.getResult(0)).getDimSize(axis);
  if (auto index = subscript.getDefiningOp<linalg::IndexOp>())
    return index.getDim() == axis && count == size ? std::optional(1) : std::nullopt;
  if (count == 1 && size == 1)
    return 1;
  while (isa_and_present<arith::IndexCastOp, arith::ExtSIOp>(subscript.getDefiningOp()))
    subscript = subscript.getDefiningOp()->getOperand(0);
  auto argument = dyn_cast<BlockArgument>(subscript);
  if (!argument || argument.getOwner() != gather.getBody() || size <= 0 || count < size ||
      count % size != 0)
    return std::nullopt;
  OpOperand *table = gather.getMatchingOpOperand(argument);
  AffineMap map = gather.getMatchingIndexingMap(table);
  if (!isConstant(table->get()) || map.getNumResults() != 1 ||
      map.getResult(0) != getAffineDimExpr(axis, gather.getContext()))
    return std::nullopt;
  int64_t repeats = count / size, position = 0;
  bool repeatsInOrder = llvm::all_of(numbersOf(table->get()), [&](double source) {
    return static_cast<int64_t>(source) == position++ / repeats;
  });
  return repeatsInOrder ? std::optional(repeats) : std::nullopt;
}

/// `source` with a new dimension of `repeats[i]` after each dimension `i`, and merged with it.
Value repeat(ImplicitLocOpBuilder &b, Value source, ArrayRef<int64_t> repeats) {
  SmallVector<OpFoldResult> sizes;
  SmallVector<unsigned> read;
  SmallVector<ReassociationIndices> groups;
  for (auto [size, count] : llvm::zip(sizesOf(b, b.getLoc(), source), repeats)) {
    read.push_back(sizes.size());
    groups.push_back({std::ssize(sizes)});
    sizes.push_back(size);
    if (count > 1) {
      groups.back().push_back(std::ssize(sizes));
      sizes.push_back(b.getIndexAttr(count));
    }
  }
  Value like = tensor::EmptyOp::create(b, sizes, getElementTypeOrSelf(source));
  BodyBuilder body(b.getLoc());
  Value element =
      body.read(source, AffineMap::getMultiDimMapWithTargets(sizes.size(), read, b.getContext()));
  return tensor::CollapseShapeOp::create(b, body.finishGeneric(b, element, like).getResult(0),
                                         groups);
}

void broadcastRepeats(linalg::GenericOp gather) {
  auto reads = llvm::to_vector(gather.getOps<tensor::ExtractOp>());
  if (reads.size() != 1 || reads[0].getIndices().size() != gather.getNumLoops())
    return;
  tensor::ExtractOp read = reads[0];
  SmallVector<int64_t> repeats;
  for (auto [axis, subscript] : llvm::enumerate(read.getIndices())) {
    std::optional<int64_t> count =
        repeatsOf(gather, subscript, axis, tensorType(read.getTensor()).getDimSize(axis));
    if (!count)
      return;
    repeats.push_back(*count);
  }
  if (llvm::product_of(repeats) == 1)
    return;
  ImplicitLocOpBuilder b(gather.getLoc(), gather);
  noteDecision(b.getLoc(), "repeats its elements by a broadcast, with no table of indices");
  Value repeated = repeat(b, read.getTensor(), repeats);
  Value result = repeated;
  if (yieldedBy(*gather.getBody()) != read.getResult()) {
    // The rest of the body works on the repeated elements.
    BodyBuilder body(b.getLoc());
    AffineMap identity = b.getMultiDimIdentityMap(gather.getNumLoops());
    Value yielded = body.inlineGeneric(gather, identity);
    auto copy = *body.getInsertionBlock()->getOps<tensor::ExtractOp>().begin();
    copy.replaceAllUsesWith(body.read(repeated, identity));
    result = body.finishGeneric(b, yielded, gather.getResult(0)).getResult(0);
  }
  replaceLayer(gather, result);
}

struct BroadcastRepeats : impl::BroadcastRepeatsPassBase<BroadcastRepeats> {
  void runOnOperation() override {
    editGraph(getOperation(), [](Operation *op) {
      if (linalg::GenericOp gather = asParallel(op))
        broadcastRepeats(gather);
    });
  }
};

} // namespace
} // namespace ferrule
