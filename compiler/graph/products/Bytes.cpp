#include "graph/products/Bytes.h"

#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/Movement.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr int64_t kTopBit = 128;

/// For an argument of a generic's body, the element of the operand. Anything else as it is.
MappedValue operandBehind(MappedValue term) {
  auto argument = dyn_cast<BlockArgument>(term.value);
  auto generic = argument ? dyn_cast<linalg::GenericOp>(argument.getOwner()->getParentOp())
                          : linalg::GenericOp();
  if (!generic)
    return term;
  OpOperand &operand = generic->getOpOperand(argument.getArgNumber());
  SmallVector<AffineExpr> indices(
      generic.getMatchingIndexingMap(&operand).compose(term.map).getResults());
  for (auto [index, size] : llvm::zip(indices, generic.getShape(&operand)))
    index = size == 1 ? getAffineConstantExpr(0, generic.getContext()) : index;
  return {operand.get(), AffineMap::get(term.map.getNumDims(), 0, indices, generic.getContext())};
}

/// The scalar operation that computes `term`, in whichever elementwise operation that happens.
struct Definition {
  explicit Definition(MappedValue term) {
    for (term = operandBehind(term); auto generic = asElementwise(term.value.getDefiningOp());)
      term = operandBehind({yieldedBy(*generic.getBody()), term.map});
    op = term.value.getDefiningOp();
    map = term.map;
  }

  template <typename... Ops> [[nodiscard]] bool is() const { return isa_and_nonnull<Ops...>(op); }
  [[nodiscard]] MappedValue operand(unsigned i) const {
    return operandBehind({op->getOperand(i), map});
  }

  Operation *op;
  AffineMap map;
};

/// Skips the conversions of integers that are wider than a byte, which change no small value.
Definition beforeWidening(MappedValue term) {
  Definition definition(term);
  while (definition.is<arith::ExtSIOp, arith::SIToFPOp>() &&
         definition.op->getOperand(0).getType().getIntOrFloatBitWidth() > CHAR_BIT)
    definition = Definition(definition.operand(0));
  return definition;
}

struct WidenedByte {
  MappedValue element;
  bool isUnsigned;

  static std::optional<WidenedByte> of(MappedValue term) {
    Definition conversion = beforeWidening(term);
    if (!conversion.is<arith::ExtSIOp, arith::ExtUIOp, arith::SIToFPOp, arith::UIToFPOp>())
      return std::nullopt;
    MappedValue element = conversion.operand(0);
    if (!isa<TensorType>(element.value.getType()) ||
        !getElementTypeOrSelf(element.value).isInteger(CHAR_BIT))
      return std::nullopt;
    return WidenedByte{element, conversion.is<arith::ExtUIOp, arith::UIToFPOp>()};
  }
};

std::optional<int64_t> constantByte(MappedValue term, bool isUnsigned) {
  std::optional<double> number = floatConstant(term.value);
  if (std::optional<int64_t> integer = getConstantIntValue(term.value))
    number = static_cast<double>(*integer);
  double least = isUnsigned ? 0 : -kTopBit;
  if (!number || *number != std::trunc(*number) || *number < least || *number > least + UINT8_MAX)
    return std::nullopt;
  return static_cast<int64_t>(*number);
}

/// Whether `element` is of a tensor of the shape of `whole`, at the same index.
bool liesInPlace(MappedValue element, Value whole) {
  ArrayRef<int64_t> shape = tensorType(whole).getShape();
  return tensorType(element.value).getShape() == shape &&
         llvm::all_of(llvm::seq<unsigned>(shape.size()), [&](unsigned axis) {
           return shape[axis] == 1 ||
                  element.map.getResult(axis) == getAffineDimExpr(axis, whole.getContext());
         });
}

std::optional<Bytes> matchCentred(MappedValue term, Value whole) {
  Definition difference = beforeWidening(term);
  bool isCentred = difference.is<arith::SubIOp, arith::SubFOp>();
  std::optional<WidenedByte> x = WidenedByte::of(isCentred ? difference.operand(0) : term);
  if (!x || !liesInPlace(x->element, whole))
    return std::nullopt;
  Bytes bytes{x->element.value, x->isUnsigned};
  if (!isCentred)
    return bytes;
  if (std::optional<int64_t> fixed = constantByte(difference.operand(1), x->isUnsigned)) {
    bytes.fixedZero = *fixed;
    return bytes;
  }
  std::optional<WidenedByte> zero = WidenedByte::of(difference.operand(1));
  if (!zero || zero->isUnsigned != x->isUnsigned)
    return std::nullopt;
  bytes.zero = zero->element;
  bytes.isZeroUnsigned = zero->isUnsigned;
  return bytes;
}

std::optional<Bytes> matchScaled(Value tensor) {
  MappedValue whole{
      tensor, AffineMap::getMultiDimIdentityMap(tensorType(tensor).getRank(), tensor.getContext())};
  Definition product(whole);
  if (!product.is<arith::MulFOp>())
    return matchCentred(whole, tensor);
  for (unsigned side : {0, 1}) {
    std::optional<Bytes> bytes = matchCentred(product.operand(side), tensor);
    MappedValue scale = product.operand(1 - side);
    if (floatConstant(scale.value))
      scale.map = scale.map.getSubMap({});
    else if (!isa<TensorType>(scale.value.getType()))
      continue;
    if (bytes) {
      bytes->scale = scale;
      return bytes;
    }
  }
  return std::nullopt;
}

bool isZeroBorder(TypedAttr border) {
  auto real = dyn_cast<FloatAttr>(border);
  return real ? real.getValue().isZero() : cast<IntegerAttr>(border).getValue().isZero();
}

class ByteFinder {
public:
  explicit ByteFinder(bool wantsUnsigned) : wantsUnsigned(wantsUnsigned) {}

  std::optional<Bytes> find(Value tensor) {
    if (!found.contains(tensor)) {
      std::optional<Bytes> bytes = isConstant(tensor) ? ofConstant(tensor) : matchScaled(tensor);
      bytes = bytes ? bytes->withSign(wantsUnsigned) : throughMovement(tensor.getDefiningOp());
      found[tensor] = bytes;
    }
    return found[tensor];
  }

private:
  static std::optional<Bytes> ofConstant(Value tensor) {
    std::optional<ShiftedBytes> shifted = ShiftedBytes::of(tensor, std::nullopt, /*mayShift=*/true);
    if (!shifted)
      return std::nullopt;
    return Bytes{shifted->tensor, /*isUnsigned=*/false, -shifted->shifts.front()};
  }

  std::optional<Bytes> throughMovement(Operation *op) {
    std::optional<Movement> movement = Movement::of(op);
    if (!movement || isa<nn::PoolOp>(op) ||
        (movement->border() && !isZeroBorder(movement->border())))
      return std::nullopt;
    std::optional<Bytes> bytes;
    SmallVector<Value> parts;
    for (OpOperand *source : movement->sources()) {
      std::optional<Bytes> part = find(source->get());
      if (!part || !part->zero.isUniform() || !part->scale.isUniform() ||
          (bytes && !haveSameParameters(*bytes, *part)))
        return std::nullopt;
      bytes = part;
      parts.push_back(part->tensor);
    }
    OpBuilder builder(op);
    RankedTensorType type = tensorType(op->getResult(0)).clone(builder.getI8Type());
    auto pad = dyn_cast<tensor::PadOp>(op);
    bytes->tensor = pad ? bytes->padded(builder, op->getLoc(), type, pad.getMixedLowPad(),
                                        pad.getMixedHighPad())
                        : movement->rebuild(builder, parts, wantsUnsigned, {});
    for (MappedValue *parameter : {&bytes->zero, &bytes->scale})
      if (parameter->value)
        parameter->map =
            AffineMap::get(type.getRank(), 0, parameter->map.getResults(), op->getContext());
    return bytes;
  }

  static bool haveSameParameters(const Bytes &a, const Bytes &b) {
    return a.fixedZero == b.fixedZero && a.zero == b.zero && a.scale == b.scale;
  }

  bool wantsUnsigned;
  DenseMap<Value, std::optional<Bytes>> found;
};

/// Whether `op` does nothing but flip the top bit of each byte of its input.
bool flipsTopBit(Operation *op) {
  linalg::GenericOp generic = asElementwise(op);
  auto flip = generic ? yieldedBy(*generic.getBody()).getDefiningOp<arith::XOrIOp>() : nullptr;
  return flip && generic.getNumDpsInputs() == 1 && readsInPlace(generic, op->getOpOperand(0)) &&
         flip.getLhs() == generic.getBody()->getArgument(0) &&
         getConstantIntValue(flip.getRhs()) == -kTopBit;
}

/// Whether `user` comes before every other user of `tensor`, and so can serve them all.
bool isFirstUser(Operation *user, Value tensor) {
  return user->getBlock() == tensor.getParentBlock() &&
         llvm::all_of(tensor.getUsers(), [&](Operation *other) {
           Operation *step = user->getBlock()->findAncestorOpInBlock(*other);
           return step == user || user->isBeforeInBlock(step);
         });
}

Value flipTopBit(Value tensor) {
  for (Operation *user : tensor.getUsers())
    if (flipsTopBit(user) && isFirstUser(user, tensor))
      return user->getResult(0);
  OpBuilder builder(tensor.getContext());
  builder.setInsertionPointAfterValue(tensor);
  // An argument is no node, so its flip stands for a reader.
  Location loc = isa<OpResult>(tensor) ? tensor.getLoc() : tensor.user_begin()->getLoc();
  BodyBuilder body(loc);
  Value byte = body.read(tensor, body.getMultiDimIdentityMap(tensorType(tensor).getRank()));
  Value top = arith::ConstantIntOp::create(body, loc, -kTopBit, CHAR_BIT);
  return body.finishGeneric(builder, arith::XOrIOp::create(body, loc, byte, top), tensor)
      .getResult(0);
}

/// `byte`, which may be null, plus `addend`, as an i32.
Value widenedPlus(OpBuilder &builder, Location loc, Value byte, bool isUnsigned, int64_t addend) {
  Value constant = arith::ConstantIntOp::create(builder, loc, addend, 32);
  if (!byte)
    return constant;
  Value wide = convertScalarToDtype(builder, loc, byte, builder.getI32Type(), isUnsigned);
  return addend == 0 ? wide : arith::AddIOp::create(builder, loc, wide, constant);
}

} // namespace

std::optional<Bytes> Bytes::behind(Value tensor, bool wantsUnsigned) {
  return ByteFinder(wantsUnsigned).find(tensor);
}

Bytes Bytes::withSign(bool wantsUnsigned) const {
  if (isUnsigned == wantsUnsigned)
    return *this;
  Bytes flipped = *this;
  flipped.tensor = flipTopBit(tensor);
  flipped.isUnsigned = wantsUnsigned;
  flipped.fixedZero += wantsUnsigned ? kTopBit : -kTopBit;
  return flipped;
}

Value Bytes::readZero(BodyBuilder &body, Location loc, AffineMap place) const {
  Value byte = zero.value ? body.read(zero.value, zero.map.compose(place)) : Value();
  return widenedPlus(body, loc, byte, isZeroUnsigned, fixedZero);
}

Value Bytes::padded(OpBuilder &builder, Location loc, Type type, ArrayRef<OpFoldResult> low,
                    ArrayRef<OpFoldResult> high) const {
  Value border = arith::ConstantIntOp::create(builder, loc, static_cast<int8_t>(fixedZero), 8);
  if (zero.value) {
    SmallVector<Value> origin(zero.map.getNumResults(),
                              arith::ConstantIndexOp::create(builder, loc, 0));
    Value byte = tensor::ExtractOp::create(builder, loc, zero.value, origin);
    border = builder.createOrFold<arith::AddIOp>(loc, byte, border);
  }
  return tensor::PadOp::create(builder, loc, type, tensor, low, high, border);
}

std::optional<ShiftedBytes> ShiftedBytes::of(Value constant, std::optional<int64_t> axis,
                                             bool mayShift) {
  RankedTensorType type = tensorType(constant);
  if (!type.getElementType().isInteger(16) || type.getNumElements() == 0)
    return std::nullopt;
  ArrayRef<int16_t> values = ConstantData::of(constant)->as<int16_t>();
  int64_t count = axis ? type.getDimSize(*axis) : 1;
  int64_t run = axis ? StridedView::ofWhole(type.getShape()).strides[*axis] : std::ssize(values);
  auto forEachValue = [&](auto visit) {
    for (int64_t i = 0; i < std::ssize(values);)
      for (int64_t index = 0; index < count; ++index)
        for (int64_t end = i + run; i < end; ++i)
          visit(i, index);
  };
  // Zero stays within reach, so that a byte can stand for padding.
  SmallVector<int64_t> least(count), greatest(count);
  forEachValue([&](int64_t i, int64_t index) {
    least[index] = std::min<int64_t>(least[index], values[i]);
    greatest[index] = std::max<int64_t>(greatest[index], values[i]);
  });
  ShiftedBytes result;
  for (auto [low, high] : llvm::zip(least, greatest)) {
    if (high - low > UINT8_MAX)
      return std::nullopt;
    result.shifts.push_back(std::clamp<int64_t>(0, high - INT8_MAX, low - INT8_MIN));
    if (result.shifts.back() != 0 && !mayShift)
      return std::nullopt;
  }
  OpBuilder builder(constant.getDefiningOp());
  result.tensor = createConstantWith(builder, constant.getLoc(), type.clone(builder.getI8Type()),
                                     [&](MutableArrayRef<char> bytes) {
                                       forEachValue([&](int64_t i, int64_t index) {
                                         bytes[i] =
                                             static_cast<char>(values[i] - result.shifts[index]);
                                       });
                                     });
  return result;
}

} // namespace ferrule
