#include "loop/tile/BodyVectorizer.h"

#include "analysis/Elementary.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
namespace {

unsigned bitsIn(Value value) {
  return value.getType().isIndex() ? IndexType::kInternalStorageBitWidth
                                   : value.getType().getIntOrFloatBitWidth();
}

bool readsUnsigned(Operation *op) {
  return isa<arith::ExtUIOp, arith::UIToFPOp, arith::MaxUIOp, arith::MinUIOp, nn::LookupOp>(op);
}

} // namespace

BodyVectorizer::BodyVectorizer(LoopBuilder &b, scf::ForOp loop, const VectorUnit &unit,
                               unsigned laneBits, Index first, Index count)
    : b(b), loop(loop), unit(unit), laneBits(laneBits), width(unit.lanes * kLaneBits / laneBits),
      first(first), count(count) {}

// A value with no vector form is null, which matters only if a store needs it. What no store needs
// is dead, and the pass erases it.
bool BodyVectorizer::run(Operation *skipped) {
  for (Operation &op : loop.getBody()->without_terminator()) {
    b.setLoc(op.getLoc());
    auto load = dyn_cast<memref::LoadOp>(op);
    if (auto store = dyn_cast<memref::StoreOp>(op)) {
      if (!vectorizeStore(store))
        return false;
      continue;
    }
    if (op.getNumResults() != 1 || op.getNumRegions() != 0 || !(load || isMemoryEffectFree(&op)))
      return false;
    if (&op == skipped || isa<affine::AffineApplyOp>(op))
      continue;
    Lanes result;
    if (llvm::all_of(op.getOperands(), [&](Value operand) { return isUniform(operand); })) {
      b.clone(op, uniform);
      continue;
    }
    if (load)
      result = vectorizeLoad(load);
    else if (suitsLanes(op.getResultTypes().front()))
      result = isNarrowed() ? Lanes{widen(&op)} : vectorizeArithmetic(&op);
    if (!uniform.contains(op.getResult(0)))
      lanes[op.getResult(0)] = result;
  }
  return true;
}

Value BodyVectorizer::usedLanes() {
  return vector::CreateMaskOp::create(b, typeFor(b.getI1Type()), b.value(count));
}

bool BodyVectorizer::suitsLanes(Type type) const {
  if (type.isIndex() || type.isSignlessInteger(64))
    return unit.hasShuffles;
  return type.isF32() || (type.isSignlessInteger() && type.getIntOrFloatBitWidth() <= kLaneBits);
}

/// An `affine.apply` is looked at only once something needs it, since most are just addresses.
bool BodyVectorizer::isUniform(Value value) {
  if (auto apply = value.getDefiningOp<affine::AffineApplyOp>();
      apply && !loop.isDefinedOutsideOfLoop(value) && !uniform.contains(value))
    if (Index index = raise(value); varyingIn(index).empty())
      uniform.map(value, b.value(index));
  return loop.isDefinedOutsideOfLoop(value) || uniform.contains(value);
}

VectorType BodyVectorizer::typeFor(Type scalar) {
  bool isKept = scalar.isF32() || scalar.isInteger(1);
  return VectorType::get(width, isKept ? scalar : b.getIntegerType(laneBits));
}

Value BodyVectorizer::splat(int64_t value) {
  return arith::ConstantOp::create(
      b, DenseElementsAttr::get(typeFor(b.getI32Type()), static_cast<int32_t>(value)));
}

BodyVectorizer::Lanes BodyVectorizer::broadcast(Value scalar) {
  VectorType type = typeFor(scalar.getType());
  if (APInt bits;
      !isNarrowed() && !scalar.getType().isInteger(1) && matchPattern(scalar, m_ConstantInt(&bits)))
    return {splat(bits.getSExtValue()), !bits.isNegative(), true};
  if (Attribute constant; matchPattern(scalar, m_Constant(&constant)))
    return {arith::ConstantOp::create(b, DenseElementsAttr::get(type, constant))};
  if (scalar.getType().isIndex())
    scalar = arith::IndexCastOp::create(b, type.getElementType(), scalar);
  else if (bitsIn(scalar) > laneBits)
    scalar = arith::TruncIOp::create(b, type.getElementType(), scalar);
  else if (scalar.getType() != type.getElementType())
    scalar = arith::ExtSIOp::create(b, type.getElementType(), scalar);
  return {vector::BroadcastOp::create(b, type, scalar), false, true};
}

BodyVectorizer::Lanes BodyVectorizer::lanesOf(Value scalar) {
  if (lanes.contains(scalar) || !suitsLanes(scalar.getType()))
    return lanes.lookup(scalar);
  Lanes made;
  if (isUniform(scalar)) {
    made = broadcast(uniform.lookupOrDefault(scalar));
  } else if (scalar == loop.getInductionVar()) {
    auto numbers = llvm::to_vector(llvm::seq(static_cast<int32_t>(width)));
    Value start = broadcast(b.value(first)).vector;
    made.vector =
        arith::AddIOp::create(b, start, arith::ConstantOp::create(b, b.getI32VectorAttr(numbers)));
  } else if (scalar.getDefiningOp<affine::AffineApplyOp>()) {
    made.vector = lanesOf(raise(scalar));
  }
  return lanes[scalar] = made;
}

Value BodyVectorizer::lanesOf(Index index) {
  SmallVector<Value> varying = varyingIn(index);
  if (varying.empty())
    return broadcast(b.value(index)).vector;
  auto binary = dyn_cast<AffineBinaryOpExpr>(index);
  if (!binary)
    return vectorOf(varying.front());
  Value left = lanesOf(binary.getLHS());
  Value right = lanesOf(binary.getRHS());
  if (left && right && index.getKind() == AffineExprKind::Add)
    return arith::AddIOp::create(b, left, right);
  if (left && right && index.getKind() == AffineExprKind::Mul)
    return arith::MulIOp::create(b, left, right);
  return {};
}

/// Lanes that hold the whole value of an integer; null if they cannot.
Value BodyVectorizer::extended(Value scalar, bool isUnsigned) {
  Lanes known = lanesOf(scalar);
  if (!known.vector)
    return {};
  unsigned bits = bitsIn(scalar);
  if (bits > kLaneBits)
    return rangeOf(scalar).fitsIn(kLaneBits) ? known.vector : Value();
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

/// `index` as an expression, through the sums and products that the loop's body makes.
Index BodyVectorizer::raise(Value index) {
  if (loop.isDefinedOutsideOfLoop(index) || uniform.contains(index))
    return b.index(uniform.lookupOrDefault(index));
  Operation *op = index.getDefiningOp();
  if (!isa_and_present<affine::AffineApplyOp, arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return b.index(index);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return raise(v); });
  if (auto apply = dyn_cast<affine::AffineApplyOp>(op))
    return b.apply(apply.getMap(), operands).front();
  if (isa<arith::MulIOp>(op))
    return operands[0] * operands[1];
  return isa<arith::AddIOp>(op) ? operands[0] + operands[1] : operands[0] - operands[1];
}

SmallVector<Value> BodyVectorizer::varyingIn(Index index) {
  return llvm::filter_to_vector(b.operandsOf(index),
                                [&](Value value) { return !loop.isDefinedOutsideOfLoop(value); });
}

/// Null unless the index advances by a constant from one iteration to the next.
std::optional<BodyVectorizer::Access> BodyVectorizer::analyze(Index index) {
  Index variable = b.index(loop.getInductionVar());
  std::optional<int64_t> stride = constantOf(index.replace(variable, variable + 1) - index);
  Index start = index.replace(variable, first);
  if (!stride || !varyingIn(start).empty())
    return std::nullopt;
  return Access{start, *stride};
}

/// A whole vector from the stack can come straight from the register that was stored there.
bool BodyVectorizer::hasRoomForVector(Value buffer, const Access &access) {
  auto slots = buffer.getDefiningOp<memref::AllocaOp>();
  return slots && access.stride == 1 && slots.getType().hasStaticShape() &&
         b.isAtMost(access.offset + width, b.constant(slots.getType().getNumElements()));
}

BodyVectorizer::Lanes BodyVectorizer::vectorizeLoad(memref::LoadOp load) {
  if (load.getIndices().size() != 1 || !loop.isDefinedOutsideOfLoop(load.getMemRef()))
    return {};
  Index index = raise(load.getIndices().front());
  std::optional<Access> access = analyze(index);
  if (!access)
    return gather(load, index);
  if (access->stride == 0) {
    Value same = memref::LoadOp::create(b, load.getMemRef(), b.value(access->offset));
    uniform.map(load.getResult(), same);
    return {};
  }
  if (!suitsLanes(load.getType()) || bitsIn(load) == 1 || bitsIn(load) > kLaneBits ||
      (isNarrowed() && !unit.gathersInVectors(access->stride)))
    return {};
  Value offset = b.value(access->offset);
  bool isUnsigned = !isNarrowed() && llvm::any_of(load->getUsers(), readsUnsigned);
  Index loaded = hasRoomForVector(load.getMemRef(), *access) ? b.constant(width) : count;
  return {loop::LoadOp::create(b, typeFor(load.getType()), load.getMemRef(), offset,
                               b.value(loaded), access->stride, isUnsigned, /*engine=*/nullptr),
          isUnsigned, !isUnsigned};
}

/// Lanes hold only the part of the offset that varies, and must hold it whole.
BodyVectorizer::Lanes BodyVectorizer::gather(memref::LoadOp load, Index index) {
  Type element = load.getType();
  if (!unit.hasShuffles || !suitsLanes(element) || bitsIn(load) == 1 || bitsIn(load) > kLaneBits)
    return {};
  SmallVector<Value> varying = varyingIn(index);
  Index shared = index;
  for (Value value : varying)
    shared = shared.replace(b.index(value), b.constant(0));
  MemRefType buffer = load.getMemRefType();
  Value offsets;
  if (varying.size() == 1 && equals(index - shared - b.index(varying.front()), 0)) {
    offsets = extended(varying.front(), /*isUnsigned=*/false);
  } else if (buffer.hasStaticShape() && llvm::isIntN(kLaneBits, buffer.getNumElements())) {
    offsets = lanesOf(index);
    shared = b.constant(0);
  }
  if (!offsets)
    return {};
  auto type = VectorType::get(width, element);
  Value start = b.value(shared);
  Value mask = usedLanes();
  Value gathered = vector::GatherOp::create(b, type, load.getMemRef(), start, offsets, mask,
                                            arith::ConstantOp::create(b, b.getZeroAttr(type)));
  if (bitsIn(load) == kLaneBits)
    return {gathered};
  return {arith::ExtUIOp::create(b, typeFor(element), gathered), /*isZeroExtended=*/true};
}

bool BodyVectorizer::vectorizeStore(memref::StoreOp store) {
  Value value = vectorOf(store.getValue());
  if (!value || store.getIndices().size() != 1 || !loop.isDefinedOutsideOfLoop(store.getMemRef()) ||
      bitsIn(store.getValue()) == 1 || bitsIn(store.getValue()) > kLaneBits)
    return false;
  std::optional<Access> access = analyze(raise(store.getIndices().front()));
  if (!access || access->stride == 0 || (isNarrowed() && !unit.scattersInVectors(access->stride)))
    return false;
  Value offset = b.value(access->offset);
  loop::StoreOp::create(b, value, store.getMemRef(), offset, b.value(count), access->stride);
  return true;
}

/// The same operation on vectors; with `isUnsigned` set, on operands extended that way.
Value BodyVectorizer::widen(Operation *op, std::optional<bool> isUnsigned) {
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return isUnsigned ? extended(operand, *isUnsigned) : vectorOf(operand);
  });
  if (llvm::is_contained(operands, Value()))
    return {};
  return clone(b, op, typeFor(op->getResultTypes().front()), operands)->getResult(0);
}

/// Lanes are signed, so they hold an unsigned value only if it is narrower.
template <typename Signed> BodyVectorizer::Lanes BodyVectorizer::asSigned(Operation *op) {
  if (bitsIn(op->getOperand(0)) >= kLaneBits)
    return {};
  auto operands =
      llvm::map_to_vector(op->getOperands(), [&](Value v) { return extended(v, true); });
  if (llvm::is_contained(operands, Value()))
    return {};
  return {Signed::create(b, typeFor(op->getResultTypes().front()), operands), true};
}

/// From one integer type to another.
BodyVectorizer::Lanes BodyVectorizer::vectorizeCast(Operation *op, bool isUnsigned) {
  Value from = op->getOperand(0);
  if (bitsIn(from) < std::min(kLaneBits, bitsIn(op->getResult(0))))
    return {extended(from, isUnsigned), isUnsigned, true};
  return bitsIn(op->getResult(0)) == 1 ? Lanes() : Lanes{vectorOf(from)};
}

BodyVectorizer::Lanes BodyVectorizer::vectorizeArithmetic(Operation *op) {
  unsigned bits = bitsIn(op->getResult(0));
  bool isMask = bits == 1;
  if (isElementaryFunction(op))
    return {widen(op)};
  return TypeSwitch<Operation *, Lanes>(op)
      .Case<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, arith::NegFOp,
            arith::MaximumFOp, arith::MinimumFOp, arith::CmpFOp, arith::SelectOp, arith::AndIOp,
            arith::OrIOp, arith::XOrIOp, math::AbsFOp, math::SqrtOp, math::RsqrtOp, math::FloorOp,
            math::CeilOp, math::RoundEvenOp, math::ExpOp, math::ErfOp, math::TanhOp, math::IsNaNOp,
            loop::DecodeFloatOp>([&](Operation *) { return Lanes{widen(op)}; })
      .Case<arith::AddIOp, arith::SubIOp, arith::MulIOp>(
          [&](Operation *) { return isMask ? Lanes() : Lanes{widen(op)}; })
      .Case<arith::MaxSIOp, arith::MinSIOp, arith::SIToFPOp>(
          [&](Operation *) { return isMask ? Lanes() : Lanes{widen(op, false), false, true}; })
      .Case([&](arith::ShRSIOp) {
        return isMask || bits > kLaneBits ? Lanes() : Lanes{widen(op, false), false, true};
      })
      .Case([&](arith::MaxUIOp) { return isMask ? Lanes() : asSigned<arith::MaxSIOp>(op); })
      .Case([&](arith::MinUIOp) { return isMask ? Lanes() : asSigned<arith::MinSIOp>(op); })
      .Case([&](arith::UIToFPOp) { return asSigned<arith::SIToFPOp>(op); })
      .Case([&](arith::FPToSIOp) {
        return unit.hasShuffles && bits == kLaneBits ? Lanes{widen(op)} : Lanes();
      })
      .Case<arith::ExtUIOp, arith::ExtSIOp, arith::TruncIOp, arith::IndexCastOp>(
          [&](Operation *) { return vectorizeCast(op, isa<arith::ExtUIOp>(op)); })
      .Case([&](arith::CmpIOp compare) {
        bool isUnsigned = compare.getPredicate() >= arith::CmpIPredicate::ult;
        return isUnsigned ? Lanes() : Lanes{widen(op, false)};
      })
      .Case([&](nn::RoundSaturateOp round) {
        return bits > kLaneBits
                   ? Lanes()
                   : Lanes{widen(op), round.getMin() >= 0, round.getMax() <= llvm::maxIntN(bits)};
      })
      .Case([&](nn::RescaleOp rescale) {
        return std::max(bits, bitsIn(rescale.getValue())) > kLaneBits ? Lanes() : Lanes{widen(op)};
      })
      .Case<nn::LookupOp, loop::EncodeFloatOp>([&](auto) { return Lanes{widen(op), true}; })
      .Default(Lanes());
}

} // namespace ferrule
