#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "ir/Constants.h"
#include "ir/LibraryCall.h"
#include "ir/WorkMarks.h"
#include "loop/bufferize/Passes.h"
#include "target/Target.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_MATERIALIZEPADDINGPASS
#include "loop/bufferize/Passes.h.inc"

namespace {

constexpr int64_t kSignBit = 128;

Value zeroPointOf(OpBuilder &builder, Location loc, nn::ConvOp conv) {
  Type type = getElementTypeOrSelf(conv.getInput());
  if (isa<FloatType>(type))
    return arith::ConstantOp::create(builder, loc, builder.getZeroAttr(type));
  APInt bits = APInt(64, conv.getInputZeroPoint()).trunc(type.getIntOrFloatBitWidth());
  return arith::ConstantOp::create(builder, loc, builder.getIntegerAttr(type, bits));
}

/// `size * scale + addend`.
OpFoldResult linear(OpBuilder &builder, Location loc, OpFoldResult size, int64_t scale,
                    int64_t addend) {
  AffineMap map = AffineMap::get(0, 1, builder.getAffineSymbolExpr(0) * scale + addend);
  return affine::makeComposedFoldedAffineApply(builder, loc, map, {size});
}

/// Flipping the top bit adds or takes 128, exactly, and the zero point follows.
template <typename Op> void matchSign(Op op, bool wantsUnsigned) {
  Value input = op.getInput();
  Type type = getElementTypeOrSelf(input);
  if (!type.isInteger(8) || op.getInputUnsigned() == wantsUnsigned ||
      !op.getAccumulatorType().isInteger(32))
    return;
  OpBuilder builder(op);
  Location loc = op.getLoc();
  Value output = emptyLike(builder, loc, input, type);
  unsigned rank = op.getInput().getType().getRank();
  auto flip = linalg::GenericOp::create(
      builder, loc, output.getType(), input, output,
      SmallVector<AffineMap>(2, builder.getMultiDimIdentityMap(rank)),
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
      [&](OpBuilder &inner, Location, ValueRange elements) {
        Value top = arith::ConstantIntOp::create(inner, loc, type, -kSignBit);
        Value flipped = arith::XOrIOp::create(inner, loc, elements[0], top);
        linalg::YieldOp::create(inner, loc, flipped);
      });
  op.getInputMutable().assign(flip.getResult(0));
  op.setInputUnsigned(wantsUnsigned);
  op.setInputZeroPoint(op.getInputZeroPoint() + (wantsUnsigned ? kSignBit : -kSignBit));
}

/// The padding that `conv` needs stored, in pixels of its input. What is less than a gap between
/// those pixels is never read, since `tile-layers` skips the gaps.
std::array<int64_t, 4> storedPads(nn::ConvOp conv) {
  std::array<int64_t, 4> pads{};
  for (auto [i, pad] : llvm::enumerate(pads))
    pad = conv.getPads()[i] / conv.getInputDilations()[i % 2];
  return pads;
}

bool hasGaps(nn::ConvOp conv) { return conv.getInputDilations() != ArrayRef<int64_t>{1, 1}; }

/// Tells `tile-layers` where the border lies that `conv` is about to read, so that it can skip it.
/// An integer border holds the zero point, which the bias expects to be summed.
void markPadding(nn::ConvOp conv) {
  ArrayRef<int64_t> image = conv.getInput().getType().getShape().slice(1, 2);
  if (conv.getLayout() != nn::Layout::NHWC || !conv.getAccumulatorType().isF32() || hasGaps(conv) ||
      conv.getDilations() == ArrayRef<int64_t>{1, 1} || ShapedType::isDynamicShape(image))
    return;
  SmallVector<int64_t> numbers(conv.getPads());
  for (size_t i : {0, 1})
    numbers.push_back(image[i] + numbers[i] + numbers[i + 2]);
  mark::kPadding.set(conv, DenseI64ArrayAttr::get(conv.getContext(), numbers));
}

/// Pads the common input of `convs` once, by the most that any needs, and gives each its part.
void padInput(ArrayRef<nn::ConvOp> convs) {
  nn::ConvOp first = convs.front();
  OpBuilder builder(first);
  Location loc = first.getLoc();
  nn::ImageAxes axes = nn::ImageAxes::of(first.getLayout());
  std::array spatial{axes.height, axes.width};
  std::array<int64_t, 4> most{};
  for (nn::ConvOp conv : convs)
    for (auto [largest, pad] : llvm::zip(most, storedPads(conv)))
      largest = std::max(largest, pad);
  SmallVector<OpFoldResult> low(4, builder.getIndexAttr(0));
  SmallVector<OpFoldResult> high = low;
  for (auto [i, axis] : llvm::enumerate(spatial)) {
    low[axis] = builder.getIndexAttr(most[i]);
    high[axis] = builder.getIndexAttr(most[i + 2]);
  }
  Value input = first.getInput();
  Value padded = tensor::PadOp::create(builder, loc, Type(), input, low, high,
                                       zeroPointOf(builder, loc, first));

  for (nn::ConvOp conv : convs) {
    Value part = padded;
    std::array<int64_t, 4> own = storedPads(conv);
    if (own != most) {
      builder.setInsertionPoint(conv);
      SmallVector<OpFoldResult> offsets(4, builder.getIndexAttr(0));
      SmallVector<OpFoldResult> sizes = sizesOf(builder, conv.getLoc(), input);
      for (auto [i, axis] : llvm::enumerate(spatial)) {
        offsets[axis] = builder.getIndexAttr(most[i] - own[i]);
        sizes[axis] = linear(builder, conv.getLoc(), sizes[axis], 1, own[i] + own[i + 2]);
      }
      part = tensor::ExtractSliceOp::create(builder, conv.getLoc(), padded, offsets, sizes,
                                            SmallVector<OpFoldResult>(4, builder.getIndexAttr(1)));
    }
    conv.getInputMutable().assign(part);
    for (auto [i, pad] : llvm::enumerate(own))
      pad = conv.getPads()[i] % conv.getInputDilations()[i % 2];
    if (hasGaps(conv))
      conv.setPads(own);
    else
      conv.removePadsAttr();
  }
}

/// Pads with a value that changes no window's result.
void padPool(nn::PoolOp pool) {
  ArrayRef<int64_t> pads = pool.getPads();
  if (LibraryCall::marks(pool) || pool.getLayout() != nn::Layout::NHWC ||
      llvm::count(pads, 0) == 4 || !pool.getInput().hasOneUse() ||
      !pool.getInput().getType().hasStaticShape())
    return;
  OpBuilder builder(pool);
  Type type = getElementTypeOrSelf(pool.getInput());
  bool isMax = pool.getKind() == nn::PoolKind::Max;
  TypedAttr neutral;
  if (type.isF32()) {
    neutral = builder.getF32FloatAttr(isMax ? -INFINITY : 0);
  } else if (unsigned bits = type.getIntOrFloatBitWidth(); type.isInteger()) {
    int64_t least = pool.getInputUnsigned() ? 0 : llvm::minIntN(bits);
    neutral = builder.getIntegerAttr(
        type, APInt(64, isMax ? least : pool.getInputZeroPoint()).trunc(bits));
  } else {
    return;
  }
  Value padding = arith::ConstantOp::create(builder, pool.getLoc(), neutral);
  auto amounts = [&](size_t first) {
    return getAsIndexOpFoldResult(builder.getContext(), {0, pads[first], pads[first + 1], 0});
  };
  pool.getInputMutable().assign(tensor::PadOp::create(
      builder, pool.getLoc(), Type(), pool.getInput(), amounts(0), amounts(2), padding));
  pool.removePadsAttr();
}

/// `sum((x - z) * w) = sum(x * w) - z * sum(w)`. Weight `i` belongs to output channel
/// `i / run % channels`.
template <typename Op> void foldZeroPoint(Op op, int64_t channels, int64_t run) {
  std::optional<ConstantData> weights = ConstantData::of(op.getWeights());
  std::optional<ConstantData> bias = op.getBias() ? ConstantData::of(op.getBias()) : ConstantData();
  if (op.getInputZeroPoint() == 0 || !weights || !bias)
    return;
  Type weightType = getElementTypeOrSelf(op.getWeights());
  Type accumulator = op.getAccumulatorType();
  SmallVector<int64_t> folded(channels);
  for (int64_t channel = 0; op.getBias() && channel < channels; ++channel)
    folded[channel] = bias->integerAt(channel, accumulator);
  int64_t count = op.getWeights().getType().getNumElements();
  for (int64_t start = 0; start < count; start += run) {
    int64_t sum = 0;
    for (int64_t i = start; i < start + run; ++i)
      sum += weights->integerAt(i, weightType);
    folded[start / run % channels] -= op.getInputZeroPoint() * sum;
  }
  OpBuilder builder(op);
  int64_t width = elementBytes(accumulator);
  op.getBiasMutable().assign(
      createConstantWith(builder, op.getLoc(), RankedTensorType::get({channels}, accumulator),
                         [&](MutableArrayRef<char> bytes) {
                           for (int64_t channel = 0; channel < channels; ++channel)
                             std::memcpy(&bytes[channel * width], &folded[channel], width);
                         }));
  op.removeInputZeroPointAttr();
}

struct MaterializePadding : impl::MaterializePaddingPassBase<MaterializePadding> {
  using Base::Base;

  void runOnOperation() override {
    Target target = Target::of(getOperation());
    bool wantsUnsigned = target.vector.dot.prefersUnsigned;
    llvm::MapVector<std::tuple<Block *, Value, int64_t, nn::Layout>, SmallVector<nn::ConvOp>>
        shared;
    getOperation().walk([&](nn::ConvOp conv) {
      if (LibraryCall::marks(conv))
        return;
      matchSign(conv, wantsUnsigned);
      if (target.blocksForCache)
        markPadding(conv);
      if (storedPads(conv) != std::array<int64_t, 4>{})
        shared[{conv->getBlock(), conv.getInput(), conv.getInputZeroPoint(), conv.getLayout()}]
            .push_back(conv);
    });
    for (ArrayRef<nn::ConvOp> convs : llvm::make_second_range(shared))
      padInput(convs);
    if (pools)
      getOperation().walk(padPool);

    getOperation().walk([&](nn::ConvOp conv) {
      ArrayRef<int64_t> shape = conv.getWeights().getType().getShape();
      // With gaps, each output sees only some of the weights.
      if (!hasGaps(conv))
        foldZeroPoint(conv, shape.front(), ShapedType::getNumElements(shape.drop_front()));
    });
    getOperation().walk([&](nn::MatmulOp matmul) {
      matchSign(matmul, wantsUnsigned);
      ShapedType weights = matmul.getWeights().getType();
      if (weights.getRank() == 2)
        foldZeroPoint(matmul, weights.getDimSize(1), 1);
    });
  }
};

} // namespace
} // namespace ferrule
