#include "loop/support/LoopBuilder.h"
#include "loop/tile/Passes.h"
#include "target/Target.h"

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

constexpr unsigned kLaneBits = 32;

/// A scalar of the loop as a vector. An integer narrower than a lane has unspecified high bits,
/// unless a flag says that they extend it.
struct Lanes {
  Value vector;
  bool isZeroExtended = false, isSignExtended = false;
};

bool fitsInLane(Type type) {
  return type.isF32() || (type.isSignlessInteger() && type.getIntOrFloatBitWidth() <= kLaneBits);
}

bool readsUnsigned(Operation *op) {
  return isa<arith::ExtUIOp, arith::UIToFPOp, arith::MaxUIOp, arith::MinUIOp, nn::LookupOp>(op);
}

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

/// Builds `count` iterations of a loop's body, from `first`, as vector operations.
class BodyVectorizer {
public:
  BodyVectorizer(LoopBuilder &b, scf::ForOp loop, const VectorUnit &unit, unsigned laneBits,
                 Index first, Index count)
      : b(b), loop(loop), unit(unit), laneBits(laneBits), width(unit.lanes * kLaneBits / laneBits),
        first(first), count(count) {}

  /// Leaves out the combiner of a reduction, for `accumulate`.
  bool run(const std::optional<Reduction> &reduction) {
    return llvm::all_of(loop.getBody()->without_terminator(), [&](Operation &op) {
      b.setLoc(op.getLoc());
      return isa<affine::AffineApplyOp>(op) || (reduction && &op == reduction->combiner) ||
             (hasLaneTypes(op) && vectorize(&op));
    });
  }

  /// `partial` with the terms of these iterations.
  Value accumulate(const Reduction &reduction, Value partial) {
    Value terms = lanesOf(reduction.term).vector;
    if (!equals(count, width)) {
      Value isUsed = vector::CreateMaskOp::create(b, vectorOf(b.getI1Type()), b.value(count));
      terms = arith::SelectOp::create(b, isUsed, terms, reduction.identity(b, width));
    }
    return reduction.combine(b, partial, terms);
  }

private:
  static bool hasLaneTypes(Operation &op) {
    if (auto store = dyn_cast<memref::StoreOp>(op))
      return fitsInLane(store.getValue().getType()) && !store.getValue().getType().isInteger(1);
    return op.getNumResults() == 1 && fitsInLane(op.getResultTypes().front()) &&
           (isa<memref::LoadOp>(op) ? !op.getResultTypes().front().isInteger(1)
                                    : llvm::all_of(op.getOperandTypes(), fitsInLane));
  }

  [[nodiscard]] bool isNarrowed() const { return laneBits < kLaneBits; }

  VectorType vectorOf(Type scalar) {
    bool isKept = scalar.isF32() || scalar.isInteger(1);
    return VectorType::get(width, isKept ? scalar : b.getIntegerType(laneBits));
  }

  Value splat(int64_t value) {
    return arith::ConstantOp::create(
        b, DenseElementsAttr::get(vectorOf(b.getI32Type()), static_cast<int32_t>(value)));
  }

  Lanes broadcast(Value scalar) {
    VectorType type = vectorOf(scalar.getType());
    if (APInt bits; !isNarrowed() && !scalar.getType().isInteger(1) &&
                    matchPattern(scalar, m_ConstantInt(&bits)))
      return {splat(bits.getSExtValue()), !bits.isNegative(), true};
    if (Attribute constant; matchPattern(scalar, m_Constant(&constant)))
      return {arith::ConstantOp::create(b, DenseElementsAttr::get(type, constant))};
    if (scalar.getType() != type.getElementType())
      scalar = arith::ExtSIOp::create(b, type.getElementType(), scalar);
    return {vector::BroadcastOp::create(b, type, scalar), false, true};
  }

  Lanes lanesOf(Value scalar) {
    if (!lanes.contains(scalar))
      lanes[scalar] = broadcast(scalar);
    return lanes[scalar];
  }

  Value extended(Value scalar, bool isUnsigned) {
    Lanes known = lanesOf(scalar);
    unsigned bits = scalar.getType().getIntOrFloatBitWidth();
    if (bits == 1)
      return arith::SelectOp::create(b, known.vector, splat(isUnsigned ? 1 : -1), splat(0));
    if (bits == kLaneBits || (isUnsigned ? known.isZeroExtended : known.isSignExtended))
      return known.vector;
    if (isUnsigned)
      return arith::AndIOp::create(b, known.vector,
                                   splat(static_cast<int64_t>(llvm::maxUIntN(bits))));
    Value shift = splat(kLaneBits - bits);
    return arith::ShRSIOp::create(b, arith::ShLIOp::create(b, known.vector, shift), shift);
  }

  struct Access {
    Index offset;
    int64_t stride;
  };

  /// Null unless the index advances by a constant from one iteration to the next.
  std::optional<Access> analyze(ValueRange indices) {
    if (indices.size() != 1)
      return std::nullopt;
    Index index = b.index(indices.front());
    Index variable = b.index(loop.getInductionVar());
    std::optional<int64_t> stride = constantOf(index.replace(variable, variable + 1) - index);
    auto isAvailable = [&](Value value) {
      return value == loop.getInductionVar() || loop.isDefinedOutsideOfLoop(value);
    };
    if (!stride || !llvm::all_of(b.operandsOf(index), isAvailable))
      return std::nullopt;
    return Access{index.replace(variable, first), *stride};
  }

  /// A whole vector from the stack can come straight from the register that was stored there.
  bool hasRoomForVector(Value buffer, const Access &access) {
    auto slots = buffer.getDefiningOp<memref::AllocaOp>();
    return slots && access.stride == 1 && slots.getType().hasStaticShape() &&
           b.isAtMost(access.offset + width, b.constant(slots.getType().getNumElements()));
  }

  bool vectorize(memref::LoadOp load) {
    std::optional<Access> access = analyze(load.getIndices());
    if (!access || (isNarrowed() && access->stride != 0 && !unit.gathersInVectors(access->stride)))
      return false;
    Value offset = b.value(access->offset);
    if (access->stride == 0) {
      lanes[load] = broadcast(memref::LoadOp::create(b, load.getMemRef(), offset));
      return true;
    }
    bool isUnsigned = !isNarrowed() && llvm::any_of(load->getUsers(), readsUnsigned);
    Index loaded = hasRoomForVector(load.getMemRef(), *access) ? b.constant(width) : count;
    lanes[load] = {loop::LoadOp::create(b, vectorOf(load.getType()), load.getMemRef(), offset,
                                        b.value(loaded), access->stride, isUnsigned,
                                        /*engine=*/nullptr),
                   isUnsigned, !isUnsigned};
    return true;
  }

  bool vectorize(memref::StoreOp store) {
    std::optional<Access> access = analyze(store.getIndices());
    if (!access || access->stride == 0 || (isNarrowed() && !unit.scattersInVectors(access->stride)))
      return false;
    Value value = lanesOf(store.getValue()).vector;
    Value offset = b.value(access->offset);
    loop::StoreOp::create(b, value, store.getMemRef(), offset, b.value(count), access->stride);
    return true;
  }

  /// The same operation on vectors; with `isUnsigned` set, on operands extended that way.
  Value widen(Operation *op, std::optional<bool> isUnsigned = std::nullopt) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return isUnsigned ? extended(operand, *isUnsigned) : lanesOf(operand).vector;
    });
    return clone(b, op, vectorOf(op->getResultTypes().front()), operands)->getResult(0);
  }

  /// Lanes are signed, so they hold an unsigned value only if it is narrower.
  static bool isNarrow(Value value) { return value.getType().getIntOrFloatBitWidth() < kLaneBits; }

  template <typename Signed> Lanes asSigned(Operation *op) {
    if (!isNarrow(op->getOperand(0)))
      return {};
    auto operands =
        llvm::map_to_vector(op->getOperands(), [&](Value v) { return extended(v, true); });
    return {Signed::create(b, vectorOf(op->getResultTypes().front()), operands), true};
  }

  Lanes vectorizeComparison(arith::CmpIOp op) {
    bool isUnsigned = op.getPredicate() >= arith::CmpIPredicate::ult;
    return isUnsigned ? Lanes() : Lanes{widen(op, false)};
  }

  Lanes vectorizeRounding(nn::RoundSaturateOp op) {
    unsigned bits = op.getType().getIntOrFloatBitWidth();
    return {widen(op), op.getMin() >= 0, op.getMax() <= llvm::maxIntN(bits)};
  }

  Lanes vectorizeArithmetic(Operation *op) {
    bool isMask = op->getResultTypes().front().isInteger(1);
    return TypeSwitch<Operation *, Lanes>(op)
        .Case<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, arith::NegFOp,
              arith::MaximumFOp, arith::MinimumFOp, arith::CmpFOp, arith::SelectOp, arith::AndIOp,
              arith::OrIOp, arith::XOrIOp, math::AbsFOp, math::SqrtOp, math::RsqrtOp, math::FloorOp,
              math::CeilOp, math::RoundEvenOp, math::ExpOp, math::ErfOp, math::TanhOp,
              math::IsNaNOp>([&](Operation *) { return Lanes{widen(op)}; })
        .Case<arith::AddIOp, arith::SubIOp, arith::MulIOp>(
            [&](Operation *) { return isMask ? Lanes() : Lanes{widen(op)}; })
        .Case<arith::MaxSIOp, arith::MinSIOp, arith::ShRSIOp, arith::SIToFPOp>(
            [&](Operation *) { return isMask ? Lanes() : Lanes{widen(op, false), false, true}; })
        .Case([&](arith::MaxUIOp) { return isMask ? Lanes() : asSigned<arith::MaxSIOp>(op); })
        .Case([&](arith::MinUIOp) { return isMask ? Lanes() : asSigned<arith::MinSIOp>(op); })
        .Case([&](arith::UIToFPOp) { return asSigned<arith::SIToFPOp>(op); })
        .Case([&](arith::ExtUIOp ext) { return Lanes{extended(ext.getIn(), true), true, true}; })
        .Case([&](arith::ExtSIOp ext) { return Lanes{extended(ext.getIn(), false), false, true}; })
        .Case([&](arith::TruncIOp cut) {
          return isMask ? Lanes() : Lanes{lanesOf(cut.getIn()).vector};
        })
        .Case([&](arith::CmpIOp compare) { return vectorizeComparison(compare); })
        .Case([&](nn::RoundSaturateOp round) { return vectorizeRounding(round); })
        .Case([&](nn::RescaleOp) { return Lanes{widen(op)}; })
        .Case<nn::LookupOp, loop::EncodeFloatOp>([&](auto) { return Lanes{widen(op), true}; })
        .Case([&](loop::DecodeFloatOp) { return Lanes{widen(op)}; })
        .Default(Lanes());
  }

  bool vectorize(Operation *op) {
    if (auto load = dyn_cast<memref::LoadOp>(op))
      return vectorize(load);
    if (auto store = dyn_cast<memref::StoreOp>(op))
      return vectorize(store);
    Lanes result = isNarrowed() ? Lanes{widen(op)} : vectorizeArithmetic(op);
    lanes[op->getResult(0)] = result;
    return static_cast<bool>(result.vector);
  }

  LoopBuilder &b;
  scf::ForOp loop;
  const VectorUnit &unit;
  unsigned laneBits;
  int64_t width;
  Index first, count;
  DenseMap<Value, Lanes> lanes;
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
    if (equals(whole, width))
      partial = emitBody(begin, b.constant(width), partial);
    else if (!equals(whole, 0))
      partial = emitLoop(begin, begin + whole, partial);
    partial = emitRest(begin + whole, total % width, partial);
    if (reduction)
      partial[0] = reduction->combine(b, loop.getInitArgs().front(),
                                      vector::ReductionOp::create(b, reduction->kind, partial[0]));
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

  Carried emitBody(Index first, Index count, Carried partial) {
    BodyVectorizer body(b, loop, unit, laneBits, first, count);
    succeeded &= body.run(reduction);
    b.setLoc(loop.getLoc());
    if (succeeded && reduction)
      partial[0] = body.accumulate(*reduction, partial[0]);
    return partial;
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

void vectorize(scf::ForOp loop, const VectorUnit &unit) {
  std::optional<Reduction> reduction = Reduction::of(loop);
  // The tail of a sum takes a mask, and a serial core adds integers as fast in a plain loop.
  if (reduction && unit.serial && !reduction->term.getType().isF32())
    return;
  if ((loop.getNumResults() != 0 && !reduction) || getConstantIntValue(loop.getStep()) != 1 ||
      !loop.getInductionVar().getType().isIndex())
    return;
  hoistInvariants(loop);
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
               loop::DecodeFloatOp>(op);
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
