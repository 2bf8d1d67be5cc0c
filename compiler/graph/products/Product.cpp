#include "graph/products/Product.h"

#include "analysis/Bounds.h"
#include "analysis/Sizes.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/LayerTag.h"
#include "ir/LibraryCall.h"
#include "ir/WorkMarks.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
namespace {

/// The i32 sums of `x - zero` along the axes from `first` up to but not including `end`.
Value sumAlong(OpBuilder &builder, Location loc, const Bytes &x, unsigned first, unsigned end) {
  SmallVector<OpFoldResult> sizes = sizesOf(builder, loc, x.tensor);
  AffineMap identity = builder.getMultiDimIdentityMap(sizes.size());
  SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
  std::fill(iterators.begin() + first, iterators.begin() + end, utils::IteratorType::reduction);
  sizes.erase(sizes.begin() + first, sizes.begin() + end);
  Type wide = builder.getI32Type();
  Value empty = tensor::EmptyOp::create(builder, loc, sizes, wide);
  Value zero = arith::ConstantIntOp::create(builder, loc, wide, 0);
  Value zeros = linalg::FillOp::create(builder, loc, zero, empty).getResult(0);
  auto add = [&](OpBuilder &inner, Location, ValueRange elements) {
    Value term = convertScalarToDtype(inner, loc, elements[0], wide, x.isUnsigned);
    if (x.fixedZero != 0)
      term = arith::SubIOp::create(inner, loc, term,
                                   arith::ConstantIntOp::create(inner, loc, wide, x.fixedZero));
    Value sum = arith::AddIOp::create(inner, loc, elements[1], term);
    linalg::YieldOp::create(inner, loc, sum);
  };
  AffineMap kept = identity.dropResults(llvm::to_vector(llvm::seq<int64_t>(first, end)));
  return linalg::GenericOp::create(builder, loc, zeros.getType(), x.tensor, zeros, {identity, kept},
                                   iterators, add)
      .getResult(0);
}

/// The same at compile time, for signed integers.
Value sumConstantAlong(OpBuilder &builder, Location loc, Value constant, unsigned first,
                       unsigned end) {
  RankedTensorType type = tensorType(constant);
  SmallVector<int64_t> shape(type.getShape());
  int64_t terms = llvm::product_of(ArrayRef(shape).slice(first, end - first));
  int64_t inner = llvm::product_of(ArrayRef(shape).drop_front(end));
  shape.erase(shape.begin() + first, shape.begin() + end);
  std::vector<int32_t> sums(llvm::product_of(shape));
  auto addAll = [&](auto values) {
    const auto *next = values.begin();
    for (size_t start = 0; start < sums.size(); start += inner)
      for (int64_t term = 0; term < terms; ++term)
        for (int64_t i = 0; i < inner; ++i)
          sums[start + i] += *next++;
  };
  ConstantData data = *ConstantData::of(constant);
  if (type.getElementType().isInteger(8))
    addAll(data.as<int8_t>());
  else
    addAll(data.as<int16_t>());
  return createConstant<int32_t>(builder, loc, RankedTensorType::get(shape, builder.getI32Type()),
                                 sums);
}

} // namespace

std::optional<Product> Product::of(Operation *op) {
  auto layer = dyn_cast<nn::AccumulatingOpInterface>(op);
  if (!isa<nn::ConvOp, nn::MatmulOp>(op) || op->getNumResults() != 1 ||
      !layer.getEpilogue().empty() || LibraryCall::marks(op) ||
      llvm::any_of(op->getOperands(),
                   [](Value v) { return llvm::is_contained(tensorType(v).getShape(), 0); }))
    return std::nullopt;
  return Product(layer);
}

Value Product::bias() const {
  return conv() ? conv().getBias() : cast<nn::MatmulOp>(*op).getBias();
}

unsigned Product::channelAxis() const {
  return conv() ? nn::ImageAxes::of(conv().getLayout()).channel : outputMap().getNumDims() - 1;
}

unsigned Product::weightsChannelAxis() const {
  return conv() ? 0 : tensorType(weights()).getRank() - 1;
}

int64_t Product::depth() const {
  if (conv())
    return llvm::product_of(tensorType(weights()).getShape().drop_front());
  OpBuilder builder(op);
  return boundsOf(sizesOf(builder, op->getLoc(), input()).back())
      .value_or(Interval{0, INT64_MAX})
      .max;
}

AffineMap Product::outputMap() const {
  return AffineMap::getMultiDimIdentityMap(tensorType(op->getResult(0)).getRank(),
                                           op->getContext());
}

AffineMap Product::channelMap() const { return outputMap().getSubMap(channelAxis()); }

/// For a matmul's operand, of whose last two axes the one `keptFromEnd` is the output's too.
AffineMap Product::batchedMap(Value operand, unsigned keptFromEnd) const {
  ArrayRef<int64_t> shape = tensorType(operand).getShape();
  AffineMap map = outputMap().getMinorSubMap(shape.size());
  SmallVector<AffineExpr> indices(map.getResults());
  for (auto [axis, index, size] : llvm::enumerate(indices, shape))
    if (size == 1 || axis + 3 == shape.size() + keptFromEnd)
      index = getAffineConstantExpr(0, op->getContext());
  return AffineMap::get(map.getNumDims(), 0, indices, op->getContext());
}

AffineMap Product::inputMap() const {
  if (!conv())
    return batchedMap(input(), 2);
  AffineExpr zero = getAffineConstantExpr(0, op->getContext());
  return AffineMap::get(4, 0, {outputMap().getResult(0), zero, zero, zero}, op->getContext());
}

AffineMap Product::weightsMap() const {
  if (!conv())
    return batchedMap(weights(), 1);
  AffineExpr zero = getAffineConstantExpr(0, op->getContext());
  return AffineMap::get(4, 0, {channelMap().getResult(0), zero, zero, zero}, op->getContext());
}

bool Product::canTakeAsInput(const Bytes &x) const {
  if (!conv())
    return !x.zero.variesAlong(channelAxis()) && !x.scale.variesAlong(channelAxis());
  // The gaps of a transposed convolution are not stored, so they cannot hold a zero point.
  bool hasGaps = conv().getInputDilations() != ArrayRef<int64_t>{1, 1};
  return x.zero.isUniform() && !(hasGaps && x.zero.value) &&
         llvm::none_of(llvm::seq(1U, 4U), [&](unsigned i) { return x.scale.variesAlong(i); });
}

bool Product::canTakeAsWeights(const Bytes &w) const {
  unsigned first = conv() ? 1 : weightsChannelAxis() - 1;
  return llvm::none_of(llvm::seq(first, conv() ? 4 : first + 1), [&](unsigned axis) {
    return w.zero.variesAlong(axis) || w.scale.variesAlong(axis);
  });
}

Operation *Product::cloneOn(OpBuilder &builder, const Bytes &x, Value weights, Value bias,
                            Value output) const {
  Operation *copy = builder.clone(*op);
  LayerTag::removeFrom(copy);
  copy->getResult(0).setType(output.getType());
  TypeSwitch<Operation *>(copy).Case<nn::ConvOp, nn::MatmulOp>([&](auto typed) {
    typed.getInputMutable().assign(x.tensor);
    typed.getWeightsMutable().assign(weights);
    typed.getBiasMutable().assign(bias ? ValueRange(bias) : ValueRange());
    typed.getOutputMutable().assign(output);
    typed.setInputUnsigned(x.isUnsigned);
    typed.removeInputZeroPointAttr();
    if (x.fixedZero != 0)
      typed.setInputZeroPoint(x.fixedZero);
  });
  return copy;
}

MappedValue Product::sumWeights(OpBuilder &builder, Value weights) const {
  unsigned first = conv() ? 1 : weightsChannelAxis() - 1;
  unsigned end = conv() ? 4 : first + 1;
  return {isConstant(weights) ? sumConstantAlong(builder, op->getLoc(), weights, first, end)
                              : sumAlong(builder, op->getLoc(), {weights}, first, end),
          weightsMap().dropResults(llvm::to_vector(llvm::seq<int64_t>(first, end)))};
}

Value Product::multiply(OpBuilder &builder, const Bytes &x, Value weights, Value bias,
                        bool keepsZero) const {
  Location loc = op->getLoc();
  Value output = emptyLike(builder, loc, op->getResult(0), builder.getI32Type());
  if (!x.zero.value && (keepsZero || x.fixedZero == 0))
    return cloneOn(builder, x, weights, bias, output)->getResult(0);

  Bytes plain{x.tensor, x.isUnsigned};
  bool isPadded = conv() && llvm::sum_of(conv().getPads()) > 0;
  if (isPadded) {
    auto axes = nn::ImageAxes::of(conv().getLayout());
    auto amounts = [&](ArrayRef<int64_t> pads) {
      SmallVector<int64_t> all(4);
      all[axes.height] = pads[0];
      all[axes.width] = pads[1];
      return getAsIndexOpFoldResult(op->getContext(), all);
    };
    plain.tensor = x.padded(builder, loc, Type(), amounts(conv().getPads()),
                            amounts(conv().getPads().drop_front(2)));
  }
  // Before the product, so that the correction can be its epilogue.
  MappedValue totals = sumWeights(builder, weights);
  Operation *product = cloneOn(builder, plain, weights, bias, output);
  if (isPadded)
    cast<nn::ConvOp>(product).removePadsAttr();
  BodyBuilder body(loc);
  Value sum = body.read(product->getResult(0), outputMap());
  Value zero = x.readZero(body, loc, inputMap());
  Value excess = arith::MulIOp::create(body, loc, zero, body.read(totals.value, totals.map));
  return body.finishGeneric(builder, arith::SubIOp::create(body, loc, sum, excess), output)
      .getResult(0);
}

MappedValue Product::sumInputs(OpBuilder &builder, const Bytes &x) const {
  Location loc = op->getLoc();
  unsigned channel = channelAxis();
  if (!conv())
    return {sumAlong(builder, loc, x, channel, channel + 1), inputMap().dropResult(channel)};

  // All the filters of a dense convolution read the same inputs, so one filter of ones serves.
  SmallVector<int64_t> shape(tensorType(weights()).getShape());
  SmallVector<OpFoldResult> sizes = sizesOf(builder, loc, op->getResult(0));
  AffineMap map = outputMap();
  if (conv().getGroups() == 1) {
    shape[0] = 1;
    sizes[channel] = builder.getIndexAttr(1);
    map = map.replace(map.getResult(channel), builder.getAffineConstantExpr(0), 4, 0);
  }
  Value ones = createConstantWith(builder, loc, RankedTensorType::get(shape, builder.getI8Type()),
                                  [](MutableArrayRef<char> bytes) { llvm::fill(bytes, 1); });
  Value output = tensor::EmptyOp::create(builder, loc, sizes, builder.getI32Type());
  Operation *sums = cloneOn(builder, x, ones, Value(), output);
  mark::kAuxiliary.set(sums);
  return {sums->getResult(0), map};
}

} // namespace ferrule
