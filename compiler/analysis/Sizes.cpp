#include "analysis/Sizes.h"

#include "analysis/Signature.h"
#include "ir/ArenaSlots.h"
#include "ir/Loop.h"
#include "ir/NN.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace ferrule {
namespace {

using Sizes = SmallVector<OpFoldResult>;
using Bounds = std::optional<Interval>;

std::optional<Signature> signatureAround(BlockArgument argument) {
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  if (!function || !Signature::isPresent(function))
    return std::nullopt;
  return Signature::read(function);
}

OpFoldResult apply(OpBuilder &builder, Location loc, AffineExpr expr, ArrayRef<OpFoldResult> with) {
  return affine::makeComposedFoldedAffineApply(builder, loc, AffineMap::get(0, with.size(), expr),
                                               with);
}

Sizes argumentSizes(OpBuilder &builder, Location loc, BlockArgument argument) {
  Operation *owner = argument.getOwner()->getParentOp();
  if (auto loop = dyn_cast<scf::ForOp>(owner))
    return sizesOf(builder, loc, loop.getTiedLoopInit(argument)->get());
  if (auto loop = dyn_cast<scf::WhileOp>(owner))
    return sizesOf(builder, loc, loop.getInits()[argument.getArgNumber()]);
  std::optional<Signature> signature = signatureAround(argument);
  const TensorInfo *tensor =
      signature ? signature->tensorOfArgument(argument.getArgNumber()) : nullptr;
  if (!signature || !tensor ||
      tensor->shape.getNumResults() != cast<ShapedType>(argument.getType()).getRank())
    return {};
  Sizes dims(argument.getOwner()->getArguments().take_front(signature->dims.size()));
  return llvm::map_to_vector(tensor->shape.getResults(),
                             [&](AffineExpr expr) { return apply(builder, loc, expr, dims); });
}

template <typename Slice> Sizes sliceSizes(Slice op) {
  Sizes sizes;
  llvm::SmallBitVector dropped = op.getDroppedDims();
  for (auto [i, size] : llvm::enumerate(op.getMixedSizes()))
    if (!dropped[i])
      sizes.push_back(size);
  return sizes;
}

/// Empty where the producer does not tell.
Sizes resultSizes(OpBuilder &builder, Location loc, OpResult result) {
  AffineExpr s0, s1, s2;
  bindSymbols(builder.getContext(), s0, s1, s2);
  return TypeSwitch<Operation *, Sizes>(result.getOwner())
      .Case<tensor::EmptyOp, memref::AllocOp, loop::ViewOp>(
          [](auto op) { return op.getMixedSizes(); })
      .Case([&](memref::ViewOp op) {
        return getMixedValues(op.getType().getShape(), op.getSizes(), builder);
      })
      .Case<tensor::ExtractSliceOp, memref::SubViewOp>([](auto op) { return sliceSizes(op); })
      .Case<tensor::ExpandShapeOp, memref::ExpandShapeOp>([&](auto op) {
        return getMixedValues(op.getStaticOutputShape(), op.getOutputShape(), builder);
      })
      .Case<tensor::CollapseShapeOp, memref::CollapseShapeOp>([&](auto op) {
        Sizes source = sizesOf(builder, loc, op.getSrc());
        return llvm::map_to_vector(op.getReassociationIndices(), [&](ArrayRef<int64_t> group) {
          OpFoldResult product = builder.getIndexAttr(1);
          for (int64_t axis : group)
            product = apply(builder, loc, s0 * s1, {product, source[axis]});
          return product;
        });
      })
      .Case<tensor::CastOp, memref::CastOp>(
          [&](auto op) { return sizesOf(builder, loc, op.getSource()); })
      .Case([&](tensor::PadOp op) {
        Sizes sizes = sizesOf(builder, loc, op.getSource());
        for (auto [size, low, high] : llvm::zip(sizes, op.getMixedLowPad(), op.getMixedHighPad()))
          size = apply(builder, loc, s0 + s1 + s2, {size, low, high});
        return sizes;
      })
      .Case([&](tensor::ConcatOp op) {
        Sizes sizes = sizesOf(builder, loc, op.getInputs().front());
        OpFoldResult &total = sizes[op.getDim()];
        for (Value input : op.getInputs().drop_front())
          total = apply(builder, loc, s0 + s1, {total, sizesOf(builder, loc, input)[op.getDim()]});
        return sizes;
      })
      .Case([&](nn::CompositeOp op) {
        return sizesOf(builder, loc, op.getBody()->getTerminator()->getOperand(0));
      })
      .Case([&](bufferization::ToTensorOp op) { return sizesOf(builder, loc, op.getBuffer()); })
      .Case<scf::ForOp, scf::WhileOp>([&](LoopLikeOpInterface op) {
        return sizesOf(builder, loc, op.getInits()[result.getResultNumber()]);
      })
      .Case([&](scf::IfOp op) {
        // Composing leaves only values from outside, of which both branches give the same function.
        return llvm::map_to_vector(
            sizesOf(builder, loc, op.thenYield().getOperand(result.getResultNumber())),
            [&](OpFoldResult size) { return apply(builder, loc, s0, size); });
      })
      .Case([&](DestinationStyleOpInterface op) {
        return sizesOf(builder, loc, op.getTiedOpOperand(result)->get());
      })
      .Default(Sizes());
}

Bounds combine(AffineExprKind kind, Bounds a, Bounds b) {
  if (!a || !b)
    return std::nullopt;
  bool divides = kind != AffineExprKind::Add && kind != AffineExprKind::Mul;
  if (divides && b->min <= 0)
    return std::nullopt;
  if (kind == AffineExprKind::Mod)
    return a->min >= 0 && a->max < b->min ? *a : Interval{0, b->max - 1};
  // Each of the other operations is monotonic in both operands, so its extremes lie at corners.
  Interval result{INT64_MAX, INT64_MIN};
  for (int64_t x : {a->min, a->max}) {
    for (int64_t y : {b->min, b->max}) {
      std::optional<int64_t> corner;
      if (divides)
        corner = kind == AffineExprKind::FloorDiv ? llvm::divideFloorSigned(x, y)
                                                  : llvm::divideCeilSigned(x, y);
      else
        corner = kind == AffineExprKind::Add ? llvm::checkedAdd(x, y) : llvm::checkedMul(x, y);
      if (!corner)
        return std::nullopt;
      result = {std::min(result.min, *corner), std::max(result.max, *corner)};
    }
  }
  return result;
}

/// An index that is read from data has bounds only once it is clamped from both sides.
template <typename Op> Interval extremeBounds(Op op) {
  auto pick = [](int64_t a, int64_t b) {
    return std::is_same_v<Op, affine::AffineMinOp> ? std::min(a, b) : std::max(a, b);
  };
  Bounds result;
  for (AffineExpr expr : op.getMap().getResults()) {
    auto symbol = dyn_cast<AffineSymbolExpr>(expr);
    auto inner = symbol ? op.getSymbolOperands()[symbol.getPosition()]
                              .template getDefiningOp<affine::AffineMaxOp>()
                        : affine::AffineMaxOp();
    Interval next = inner ? extremeBounds(inner)
                          : boundsOf(expr, op.getMap().getNumDims(), op.getOperands())
                                .value_or(Interval{INT64_MIN, INT64_MAX});
    result = result ? Interval{pick(result->min, next.min), pick(result->max, next.max)} : next;
  }
  return result.value_or(Interval{INT64_MIN, INT64_MAX});
}

Bounds loopBounds(OpFoldResult lower, OpFoldResult upper, OpFoldResult step) {
  Bounds from = boundsOf(lower);
  Bounds to = boundsOf(upper);
  if (!from || !to)
    return std::nullopt;
  int64_t last = std::max(from->min, to->max - 1);
  std::optional<int64_t> stride = getConstantIntValue(step);
  if (stride && *stride > 0 && from->min == from->max)
    last -= (last - from->min) % *stride;
  return Interval{from->min, last};
}

Bounds argumentBounds(BlockArgument argument) {
  Operation *owner = argument.getOwner()->getParentOp();
  unsigned number = argument.getArgNumber();
  if (auto loop = dyn_cast<scf::ForOp>(owner); loop && number == 0)
    return loopBounds(loop.getLowerBound(), loop.getUpperBound(), loop.getStep());
  if (auto loop = dyn_cast<scf::ParallelOp>(owner))
    return loopBounds(loop.getLowerBound()[number], loop.getUpperBound()[number],
                      loop.getStep()[number]);
  if (auto ranges = dyn_cast<loop::RangesOp>(owner)) {
    Bounds count = boundsOf(ranges.getCount());
    if (!count)
      return std::nullopt;
    // With nothing to share out, the body runs once on an empty range.
    return Interval{count->min > 0 ? number : 0, std::max<int64_t>(count->max, 1) - 1 + number};
  }
  if (auto function = dyn_cast<func::FuncOp>(owner))
    if (auto bounds = mark::kBounds.of(function, number); bounds && bounds.size() == 2)
      return Interval{bounds[0], bounds[1]};
  std::optional<Signature> signature = signatureAround(argument);
  if (!signature || number >= signature->dims.size())
    return std::nullopt;
  return Interval{signature->dims[number].min, signature->dims[number].max};
}

} // namespace

Sizes sizesOf(OpBuilder &builder, Location loc, Value shaped) {
  auto type = cast<ShapedType>(shaped.getType());
  if (type.hasStaticShape())
    return getAsIndexOpFoldResult(builder.getContext(), type.getShape());
  Sizes sizes = isa<OpResult>(shaped) ? resultSizes(builder, loc, cast<OpResult>(shaped))
                                      : argumentSizes(builder, loc, cast<BlockArgument>(shaped));
  if (sizes.empty())
    return isa<TensorType>(type) ? tensor::getMixedSizes(builder, loc, shaped)
                                 : memref::getMixedSizes(builder, loc, shaped);
  // A size is an attribute exactly where the type is static, so that it rebuilds the same type.
  for (auto [size, extent] : llvm::zip(sizes, type.getShape()))
    size = ShapedType::isDynamic(extent)
               ? OpFoldResult(getValueOrCreateConstantIndexOp(builder, loc, size))
               : builder.getIndexAttr(extent);
  return sizes;
}

Value emptyLike(OpBuilder &builder, Location loc, Value like, Type elementType) {
  return tensor::EmptyOp::create(builder, loc, sizesOf(builder, loc, like), elementType);
}

Bounds boundsOf(AffineExpr expr, unsigned numDims, ValueRange operands) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return Interval{constant.getValue(), constant.getValue()};
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return boundsOf(operands[dim.getPosition()]);
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return boundsOf(operands[numDims + symbol.getPosition()]);
  auto binary = cast<AffineBinaryOpExpr>(expr);
  return combine(expr.getKind(), boundsOf(binary.getLHS(), numDims, operands),
                 boundsOf(binary.getRHS(), numDims, operands));
}

Bounds boundsOf(OpFoldResult index) {
  if (std::optional<int64_t> constant = getConstantIntValue(index))
    return Interval{*constant, *constant};
  auto value = cast<Value>(index);
  if (auto argument = dyn_cast<BlockArgument>(value))
    return argumentBounds(argument);
  auto binary = [](AffineExprKind kind, auto op) {
    return combine(kind, boundsOf(op.getLhs()), boundsOf(op.getRhs()));
  };
  return TypeSwitch<Operation *, Bounds>(value.getDefiningOp())
      .Case([](affine::AffineApplyOp op) {
        return boundsOf(op.getMap().getResult(0), op.getMap().getNumDims(), op.getOperands());
      })
      .Case<affine::AffineMinOp, affine::AffineMaxOp>([](auto op) {
        Interval bounds = extremeBounds(op);
        return bounds.min == INT64_MIN || bounds.max == INT64_MAX ? Bounds() : Bounds(bounds);
      })
      .Case([](arith::IndexCastOp op) {
        // These two carry a loop's bounds to its narrowed counter, and the counter back.
        bool isCounter = static_cast<bool>(scf::getForInductionVarOwner(op.getIn()));
        Bounds bounds =
            isCounter || op.getIn().getType().isIndex() ? boundsOf(op.getIn()) : Bounds();
        unsigned bits = op.getType().isInteger() ? op.getType().getIntOrFloatBitWidth() : 64;
        return bounds && llvm::isIntN(bits, bounds->min) && llvm::isIntN(bits, bounds->max)
                   ? bounds
                   : Bounds();
      })
      .Case([&](arith::AddIOp op) { return binary(AffineExprKind::Add, op); })
      .Case([&](arith::MulIOp op) { return binary(AffineExprKind::Mul, op); })
      .Case([&](arith::FloorDivSIOp op) { return binary(AffineExprKind::FloorDiv, op); })
      .Default(Bounds());
}

AffineExpr extremeOf(AffineExpr expr, bool greatest,
                     function_ref<AffineExpr(unsigned, bool)> ofSymbol) {
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return ofSymbol(symbol.getPosition(), greatest);
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr;
  auto left = [&](bool side) { return extremeOf(binary.getLHS(), side, ofSymbol); };
  auto right = [&](bool side) { return extremeOf(binary.getRHS(), side, ofSymbol); };
  if (expr.getKind() == AffineExprKind::Mod) {
    bool isExact = left(true) == left(false) && right(true) == right(false);
    if (isExact)
      return left(true) % right(true);
    return greatest ? right(true) - 1 : getAffineConstantExpr(0, expr.getContext());
  }
  auto factor = dyn_cast<AffineConstantExpr>(binary.getRHS());
  bool negates = expr.getKind() == AffineExprKind::Mul && factor && factor.getValue() < 0;
  bool divides = expr.getKind() != AffineExprKind::Add && expr.getKind() != AffineExprKind::Mul;
  return getAffineBinaryOpExpr(expr.getKind(), left(greatest != negates),
                               right(greatest != divides));
}

AffineExpr extremeOverDims(Value index, bool greatest) {
  MLIRContext *context = index.getContext();
  auto argument = dyn_cast<BlockArgument>(index);
  if (argument && isa<func::FuncOp>(argument.getOwner()->getParentOp()))
    return getAffineSymbolExpr(argument.getArgNumber(), context);
  if (scf::ForOp loop = scf::getForInductionVarOwner(index);
      loop && index == loop.getInductionVar())
    return greatest ? extremeOverDims(loop.getUpperBound(), true) - 1
                    : extremeOverDims(loop.getLowerBound(), false);
  Operation *op = index.getDefiningOp();
  Interval known = boundsOf(index).value_or(Interval{});
  AffineExpr fallback = getAffineConstantExpr(greatest ? known.max : known.min, context);
  if (!isa_and_present<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(op))
    return fallback;

  AffineMap map = cast<AffineMapAttr>(*op->getInherentAttr("map")).getValue();
  auto extreme = [&](AffineExpr expr) {
    SmallVector<AffineExpr> symbols(map.getNumInputs());
    bindSymbolsList(context, MutableArrayRef(symbols));
    expr = expr.replaceDimsAndSymbols(symbols, ArrayRef(symbols).drop_front(map.getNumDims()));
    return extremeOf(expr, greatest, [&](unsigned position, bool side) {
      return extremeOverDims(op->getOperand(position), side);
    });
  };
  if (map.getNumResults() == 1)
    return extreme(map.getResult(0));
  if (!greatest)
    return fallback;
  // A minimum is at most its tightest operand, and a maximum at most the sum of its operands.
  AffineExpr sum = getAffineConstantExpr(0, context);
  for (AffineExpr expr : map.getResults()) {
    Bounds bounds = boundsOf(expr, map.getNumDims(), op->getOperands());
    if (isa<affine::AffineMinOp>(op) && bounds && bounds->max == known.max)
      return extreme(expr);
    if (isa<affine::AffineMaxOp>(op) && bounds)
      sum = sum + extreme(expr) - std::min<int64_t>(bounds->min, 0);
  }
  return isa<affine::AffineMaxOp>(op) ? sum : fallback;
}

void setArgumentBounds(BlockArgument argument, Interval bounds) {
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  mark::kBounds.set(function, argument.getArgNumber(),
                    DenseI64ArrayAttr::get(argument.getContext(), {bounds.min, bounds.max}));
}

} // namespace ferrule
