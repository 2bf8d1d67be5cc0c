#include "analysis/Elementary.h"
#include "ir/Loop.h"
#include "ir/WorkMarks.h"
#include "loop/tile/BodyVectorizer.h"
#include "loop/tile/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_VECTORIZELOOPPASS
#include "loop/tile/Passes.h.inc"

namespace {

/// Partial results of a reduction, each with a chain of dependent instructions of its own.
constexpr int64_t kChains = 4;
/// Gathering is no faster than scalar loads, so each gather needs this much work that is.
constexpr int64_t kLeastOpsPerGather = 4;
/// Iterations in a loop that is left to the C compiler: the bytes in the widest vector.
constexpr int64_t kBlockLength = 64;

/// A loop that carries one float or i32, and only combines it with a term in each iteration.
struct Reduction {
  Operation *combiner;
  Value term;
  vector::CombiningKind kind;

  static std::optional<Reduction> of(scf::ForOp loop) {
    if (loop.getNumResults() != 1 ||
        !(loop.getResult(0).getType().isF32() || loop.getResult(0).getType().isInteger(kLaneBits)))
      return std::nullopt;
    Value carried = loop.getRegionIterArgs().front();
    Operation *combiner = loop.getYieldedValues().front().getDefiningOp();
    if (!carried.hasOneUse() || *carried.user_begin() != combiner || !combiner->hasOneUse())
      return std::nullopt;
    using Kind = vector::CombiningKind;
    auto kind = TypeSwitch<Operation *, std::optional<Kind>>(combiner)
                    .Case<arith::AddFOp, arith::AddIOp>([](auto) { return Kind::ADD; })
                    .Case([](arith::MaxSIOp) { return Kind::MAXSI; })
                    .Case([](arith::MinSIOp) { return Kind::MINSI; })
                    .Case([](arith::MulFOp) { return Kind::MUL; })
                    .Case([](arith::MaximumFOp) { return Kind::MAXIMUMF; })
                    .Case([](arith::MinimumFOp) { return Kind::MINIMUMF; })
                    .Default(std::nullopt);
    if (!kind)
      return std::nullopt;
    return Reduction{combiner, combiner->getOperand(combiner->getOperand(0) == carried ? 1 : 0),
                     *kind};
  }

  Value identity(LoopBuilder &b, int64_t width) const {
    Attribute element = *arith::getNeutralElement(combiner);
    return arith::ConstantOp::create(
        b, DenseElementsAttr::get(VectorType::get(width, term.getType()), element));
  }

  Value combine(LoopBuilder &b, Value sofar, Value next) const {
    return clone(b, combiner, sofar.getType(), {sofar, next})->getResult(0);
  }
};

/// The iterations are independent, so a load from one place gives one value. It leaves only a loop
/// that is sure to run, since the place may otherwise not exist.
void hoistInvariants(scf::ForOp loop) {
  LoopBuilder b(loop);
  bool runs = b.isAtMost(b.index(loop.getLowerBound()) + 1, b.index(loop.getUpperBound()));
  moveLoopInvariantCode(
      loop.getLoopRegions(),
      [&](Value value, Region *) { return loop.isDefinedOutsideOfLoop(value); },
      [&](Operation *op, Region *) { return isPure(op) || (runs && isa<memref::LoadOp>(op)); },
      [&](Operation *op, Region *) { op->moveBefore(loop); });
}

class LoopVectorizer {
public:
  LoopVectorizer(scf::ForOp loop, const VectorUnit &unit, unsigned laneBits,
                 std::optional<Reduction> reduction)
      : b(loop), loop(loop), unit(unit), laneBits(laneBits),
        width(unit.lanes * kLaneBits / laneBits), reduction(reduction) {}

  /// Whether it has replaced the loop.
  bool run() {
    // Build aside, so that a body that turns out to have no vector form leaves no trace.
    auto draft = loop::ScopeOp::create(b, "");
    b.setInsertionPointToStart(draft.getBody());
    Index begin = b.index(loop.getLowerBound());
    Index total = b.index(loop.getUpperBound()) - begin;
    Index whole = total.floorDiv(width) * width;
    Carried partial;
    if (reduction)
      partial.push_back(reduction->identity(b, width));
    Index done = b.constant(0);
    if (needsChains(total)) {
      done = total.floorDiv(kChains * width) * (kChains * width);
      partial = emitChains(begin, begin + done, partial[0]);
    }
    if (equals(whole - done, width))
      partial = emitBody(begin + done, b.constant(width), partial);
    else if (!equals(whole - done, 0))
      partial = emitLoop(begin + done, begin + whole, partial);
    partial = emitRest(begin + whole, total % width, partial);
    if (reduction)
      partial[0] = reduction->combine(b, loop.getInitArgs().front(),
                                      vector::ReductionOp::create(b, reduction->kind, partial[0]));
    succeeded = succeeded && paysForGathers(draft, partial);
    if (succeeded) {
      loop->getBlock()->getOperations().splice(loop->getIterator(),
                                               draft.getBody()->getOperations());
      loop.replaceAllUsesWith(partial);
      loop.erase();
    }
    draft.erase();
    return succeeded;
  }

private:
  /// The partial results of a reduction, or nothing.
  using Carried = SmallVector<Value, 1>;

  /// A long body, or a core that overlaps nothing, has no use for several.
  bool needsChains(Index total) {
    return reduction && reduction->term.getType().isF32() && unit.hasShuffles &&
           !b.isAtMost(total, b.constant(kChains * width - 1)) &&
           llvm::none_of(*loop.getBody(), [](Operation &op) {
             return isa<math::ExpOp, math::ErfOp, math::TanhOp>(op) || isElementaryFunction(&op);
           });
  }

  bool paysForGathers(loop::ScopeOp draft, ValueRange results) {
    SetVector<Operation *> needed;
    auto need = [&](ValueRange values) {
      for (Value value : values)
        if (Operation *op = value.getDefiningOp(); op && draft->isProperAncestor(op))
          needed.insert(op);
    };
    need(results);
    draft.walk([&](Operation *op) {
      if (isa<loop::StoreOp, scf::YieldOp>(op))
        need(op->getOperands());
    });
    int64_t balance = 0;
    for (size_t visited = 0; visited < needed.size();) {
      Operation *op = needed[visited++];
      need(op->getOperands());
      if (isa<vector::GatherOp>(op))
        balance -= kLeastOpsPerGather;
      else if (isa<math::MathDialect>(op->getDialect()))
        balance += kLeastOpsPerGather;
      else if (op->hasTrait<OpTrait::Elementwise>() &&
               isa<VectorType>(op->getResultTypes().front()))
        ++balance;
    }
    return balance >= 0;
  }

  Carried emitBody(Index first, Index count, Carried partial) {
    BodyVectorizer body(b, loop, unit, laneBits, first, count);
    succeeded = succeeded && body.run(reduction ? reduction->combiner : nullptr);
    b.setLoc(loop.getLoc());
    if (!succeeded || !reduction)
      return partial;
    Value terms = body.vectorOf(reduction->term);
    succeeded = static_cast<bool>(terms);
    if (!succeeded)
      return partial;
    if (!equals(count, width)) {
      Value isUsed = body.usedLanes();
      terms = arith::SelectOp::create(b, isUsed, terms, reduction->identity(b, width));
    }
    return {reduction->combine(b, partial[0], terms)};
  }

  Carried emitChains(Index begin, Index end, Value identity) {
    auto step = [&](Index n, ValueRange sofar) {
      Carried next;
      for (auto [i, chain] : llvm::enumerate(sofar))
        next.append(emitBody(n + static_cast<int64_t>(i) * width, b.constant(width), {chain}));
      return next;
    };
    Carried chains(
        b.carryingLoop("n", begin, end, kChains * width, Carried(kChains, identity), step)
            .getResults());
    for (size_t half = chains.size() / 2; half > 0; half /= 2)
      for (size_t i = 0; i < half; ++i)
        chains[i] = reduction->combine(b, chains[i], chains[i + half]);
    return {chains.front()};
  }

  Carried emitLoop(Index begin, Index end, const Carried &partial) {
    scf::ForOp main =
        b.carryingLoop("n", begin, end, width, partial, [&](Index n, ValueRange sofar) {
          return emitBody(n, b.constant(width), Carried(sofar));
        });
    main->setDiscardableAttrs(loop->getDiscardableAttrDictionary());
    return Carried(main.getResults());
  }

  Carried emitRest(Index first, Index count, Carried partial) {
    if (!reduction || constantOf(count)) {
      b.ifLess(b.constant(0), count, [&] { partial = emitBody(first, count, partial); });
      return partial;
    }
    auto branch = scf::IfOp::create(b, partial[0].getType(), b.isLess(b.constant(0), count),
                                    /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.thenBlock());
    scf::YieldOp::create(b, emitBody(first, count, partial));
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, partial);
    return Carried(branch.getResults());
  }

  LoopBuilder b;
  scf::ForOp loop;
  const VectorUnit &unit;
  unsigned laneBits;
  int64_t width;
  std::optional<Reduction> reduction;
  bool succeeded = true;
};

/// Whether the loop only moves, compares, flips and looks up integers of `bits`.
bool staysNarrow(scf::ForOp loop, unsigned bits) {
  return llvm::all_of(loop.getBody()->without_terminator(), [&](Operation &op) {
    if (auto store = dyn_cast<memref::StoreOp>(op))
      return store.getValue().getType().isInteger(bits);
    return isa<affine::AffineApplyOp>(op) ||
           (isa<memref::LoadOp, arith::MaxSIOp, arith::MinSIOp, arith::MaxUIOp, arith::MinUIOp,
                arith::XOrIOp, nn::LookupOp>(op) &&
            op.getResult(0).getType().isInteger(bits));
  });
}

/// Whether the loop does nothing but replace bytes by their entries in a table.
bool onlyLooksUp(scf::ForOp loop) {
  return !loop.getOps<nn::LookupOp>().empty() && staysNarrow(loop, 8);
}

/// Whether a long loop does plain arithmetic on elements that lanes of 32 bits do not suit: those
/// of 64 bits, or nothing but truth values.
bool needsOtherLanes(scf::ForOp loop) {
  LoopBuilder b(loop);
  Index total = b.index(loop.getUpperBound()) - b.index(loop.getLowerBound());
  if (loop.getNumResults() != 0 || b.isAtMost(total, b.constant(2 * kBlockLength)))
    return false;
  Index variable = b.index(loop.getInductionVar());
  unsigned widest = 0;
  bool hasTruths = false;
  auto isAdjacent = [&](auto access) {
    widest = std::max(widest, access.getMemRefType().getElementTypeBitWidth());
    Index at = access.getIndices().size() == 1 ? b.index(access.getIndices().front()) : Index();
    return at && equals(at.replace(variable, variable + 1) - at, 1);
  };
  bool isPlain = llvm::all_of(loop.getBody()->without_terminator(), [&](Operation &op) {
    hasTruths |= isa<arith::CmpIOp>(op);
    return TypeSwitch<Operation *, bool>(&op)
        .Case<memref::LoadOp, memref::StoreOp>([&](auto access) {
          return access.getMemRefType().getElementType().isIntOrFloat() && isAdjacent(access);
        })
        .Case([](affine::AffineApplyOp) { return true; })
        .Default(isa<arith::ArithDialect>(op.getDialect()));
  });
  return isPlain && (widest > kLaneBits || (widest == 8 && hasTruths));
}

/// At -O2 a C compiler vectorises only a loop whose length it knows and whose iterations it knows
/// to be independent. `loop` keeps those that fill no block.
void splitIntoBlocks(scf::ForOp loop) {
  LoopBuilder b(loop);
  Index begin = b.index(loop.getLowerBound()), end = b.index(loop.getUpperBound());
  Index rest = begin + (end - begin).floorDiv(kBlockLength) * kBlockLength;
  b.forLoop("block", begin, rest, kBlockLength, [&](Index first) {
    mark::kIndependent.set(b.forLoop("n", b.constant(0), b.constant(kBlockLength), 1, [&](Index n) {
      IRMapping mapping;
      mapping.map(loop.getInductionVar(), b.value(first + n));
      for (Operation &op : loop.getBody()->without_terminator())
        b.clone(op, mapping);
    }));
  });
  if (equals(end - rest, 0))
    loop.erase();
  else
    loop.setLowerBound(b.value(rest));
}

void vectorize(scf::ForOp loop, const VectorUnit &unit) {
  if (!unit.looksUpInRegisters && onlyLooksUp(loop))
    return;
  std::optional<Reduction> reduction = Reduction::of(loop);
  // The tail of a sum takes a mask, and a serial core adds integers as fast in a plain loop.
  if (reduction && unit.serial && !reduction->term.getType().isF32())
    return;
  if ((loop.getNumResults() != 0 && !reduction) || getConstantIntValue(loop.getStep()) != 1 ||
      !loop.getInductionVar().getType().isIndex())
    return;
  hoistInvariants(loop);
  if (unit.hasShuffles && needsOtherLanes(loop))
    return splitIntoBlocks(loop);
  for (unsigned bits : {8, 16})
    if (unit.hasNarrowLanes && !reduction && staysNarrow(loop, bits) &&
        LoopVectorizer(loop, unit, bits, reduction).run())
      return;
  LoopVectorizer(loop, unit, kLaneBits, reduction).run();
}

/// Whether the loop's vector form would hold masks, which GCC 12 miscompiles for Helium.
bool computesMasks(scf::ForOp loop) {
  return llvm::any_of(*loop.getBody(), [](Operation &op) {
    return isa<arith::CmpFOp, arith::CmpIOp, arith::SelectOp, math::IsNaNOp, loop::EncodeFloatOp,
               loop::DecodeFloatOp>(op) ||
           isElementaryFunction(&op);
  });
}

struct VectorizeLoop : impl::VectorizeLoopPassBase<VectorizeLoop> {
  using Base::Base;

  void runOnOperation() override {
    const auto unit = Target::of(getOperation()).vector;
    int64_t width = enableVectorize ? unit.lanes : 1;
    getOperation().walk([&](scf::ForOp loop) {
      if (mark::kVectorize.takeFrom(loop) && width > 1 && !(unit.serial && computesMasks(loop)))
        vectorize(loop, unit);
    });
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
