#include "loop/support/BlockedSum.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
namespace {

/// A block takes whole inner axes while they fit, by the sizes of this run.
Indices blockShape(LoopBuilder &b, ArrayRef<Index> extents, int64_t blockTerms) {
  Indices shape(extents.size());
  Index room = b.constant(blockTerms);
  for (auto [size, extent] : llvm::zip(llvm::reverse(shape), llvm::reverse(extents))) {
    size = b.max(b.min(extent, room), b.constant(1));
    room = room.floorDiv(size);
  }
  return shape;
}

} // namespace

void sumInBlocks(LoopBuilder &b, Value sums, ArrayRef<Index> extents, int64_t blockTerms,
                 function_ref<void(ArrayRef<Index>, ArrayRef<Index>)> sumBlock) {
  int64_t count = cast<MemRefType>(sums.getType()).getNumElements();
  auto slots = memref::AllocaOp::create(b, MemRefType::get({count}, b.getF64Type()));
  setNameHint(slots, "totals");
  View totals = View::of(b, slots);
  View partial = View::dense(b, sums, b.constant(count));
  auto forEachSum = [&](function_ref<void(ArrayRef<Index>)> body) {
    b.nest({{"n", b.constant(count)}}, body);
  };
  Value zero = arith::ConstantOp::create(b, b.getF64FloatAttr(0));
  forEachSum([&](ArrayRef<Index> n) { totals.store(b, zero, n); });

  Indices shape = blockShape(b, extents, blockTerms);
  SmallVector<LoopRange> ranges;
  for (auto [extent, size] : llvm::zip(extents, shape))
    ranges.push_back({"block", extent.ceilDiv(size)});
  b.nest(ranges, [&](ArrayRef<Index> block) {
    Indices begins, counts;
    for (auto [number, extent, size] : llvm::zip(block, extents, shape)) {
      begins.push_back(number * size);
      counts.push_back(equals(extent % size, 0) ? size : b.min(extent - begins.back(), size));
    }
    sumBlock(begins, counts);
    forEachSum([&](ArrayRef<Index> n) {
      Value term = arith::ExtFOp::create(b, b.getF64Type(), partial.load(b, n));
      totals.store(b, arith::AddFOp::create(b, totals.load(b, n), term), n);
    });
  });
  forEachSum([&](ArrayRef<Index> n) {
    partial.store(b, arith::TruncFOp::create(b, b.getF32Type(), totals.load(b, n)), n);
  });
}

} // namespace ferrule
