#include "loop/tile/PackAtRunTime.h"

#include "ir/Loop.h"
#include "loop/support/CostModel.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace ferrule {
namespace {

View allocateBeforeLayer(LoopBuilder &b, Type element, ArrayRef<Index> sizes) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(b.getBlock()->getParent()->getParentOfType<loop::ScopeOp>());
  auto folded = llvm::map_to_vector(sizes, [&](Index size) { return b.fold(size); });
  auto alloc = memref::AllocOp::create(b, folded, element);
  setNameHint(alloc, "packed");
  return View::of(b, alloc);
}

/// Fills the `[channels, group]` of one step. `source` gives a slot's row of weights, and the slots
/// outside `[first, end)` get zeros.
void packStep(LoopBuilder &b, const View &step, Index channels, function_ref<View(Index)> source,
              Index first, Index end) {
  Type type = step.elementType();
  b.forLoop("n", b.constant(0), channels, 1, [&](Index n) {
    for (int64_t i = 0; i < constantOf(step.sizes[1]).value_or(0); ++i) {
      Index slot = b.constant(i);
      auto copy = [&] {
        Value weight = source(slot).load(b, n);
        step.store(b, convertScalarToDtype(b, b.getLoc(), weight, type, /*isUnsignedCast=*/false),
                   {n, slot});
      };
      auto clear = [&] {
        step.store(b, arith::ConstantOp::create(b, b.getZeroAttr(type)), {n, slot});
      };
      b.ifLess(slot, first, clear, [&] { b.ifLess(slot, end, copy, clear); });
    }
  });
}

} // namespace

bool canPackAtRunTime(LoopBuilder &b) {
  auto scope = b.getBlock()->getParent()->getParentOfType<loop::ScopeOp>();
  return scope && scope.getLayer() && !b.isInThread();
}

View packAtRunTime(LoopBuilder &b, const Target &target, const View &weights, size_t outerRank,
                   const Packing &packing) {
  Index zero = b.constant(0), group = b.constant(packing.group);
  ArrayRef<Index> inner = ArrayRef(weights.sizes).drop_front(outerRank);
  Index channels = inner[0], depth = inner[3];
  Indices sizes;
  for (size_t axis = 0; axis < outerRank; ++axis)
    sizes.push_back(equals(weights.strides[axis], 0) ? b.constant(1) : weights.sizes[axis]);
  sizes.append({inner[1], inner[2]});
  auto ranges = llvm::map_to_vector(sizes, [](Index size) { return LoopRange{"i", size}; });
  // An odd number of vectors to a step spreads a panel's steps over the sets of the cache.
  Index vectors = channels.ceilDiv(packing.width);
  if (target.blocksForCache)
    vectors = vectors.floorDiv(2) * 2 + 1;
  sizes.append({depth.ceilDiv(packing.group), vectors * packing.width, group});
  View packed = allocateBeforeLayer(b, packing.elementType, sizes);

  auto packMatrix = [&](ArrayRef<Index> at) {
    View from =
        weights.at(at.take_front(outerRank)).permute({1, 2, 3, 4, 0}).at(at.drop_front(outerRank));
    View to = packed.at(at);
    auto rowsFrom = [&](Index k) { return [=](Index slot) { return from.at({k + slot, zero}); }; };
    Index whole = depth.floorDiv(packing.group), rest = depth % packing.group;
    b.nest({{"step", whole}}, [&](ArrayRef<Index> step) {
      packStep(b, to.at(step), channels, rowsFrom(step[0] * group), zero, group);
    });
    b.ifLess(zero, rest, [&] {
      // As `loop::matmulSlot` says.
      Index count = packing.readsLastGroupBackwards ? b.min(depth, group) : rest;
      packStep(b, to.at(whole), channels, rowsFrom(depth - count), count - rest, count);
    });
  };
  auto elements = static_cast<double>(b.bounds(b.product(sizes)).value_or(Interval{}).max);
  double cycles = elements / static_cast<double>(packing.width);
  b.nest(ranges, packMatrix, isWorthThreads(target, cycles) ? ranges.size() : 0);

  for (size_t axis = 0; axis < outerRank; ++axis) {
    packed.sizes[axis] = weights.sizes[axis];
    if (equals(weights.strides[axis], 0))
      packed.strides[axis] = zero;
  }
  return packed;
}

} // namespace ferrule
