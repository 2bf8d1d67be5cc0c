#include "analysis/Signature.h"
#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "ferrule_element_types.h"
#include "graph/fold/Passes.h"
#include "graph/support/Coefficient.h"
#include "graph/support/Editing.h"
#include "graph/support/QuantizationParameters.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cmath>

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FOLDPREPROCESSINGPASS
#include "graph/fold/Passes.h.inc"

namespace {

constexpr int64_t kChannelAxis = 1;

constexpr int kWidestInputBits = 16;

/// The one f32 input, or among several the one image.
std::optional<size_t> findImage(const Signature &signature) {
  auto candidates = llvm::filter_to_vector(llvm::seq(signature.inputs.size()), [&](size_t i) {
    return signature.inputs[i].dtype == "f32" && signature.inputs[i].state.empty();
  });
  if (candidates.size() > 1)
    llvm::erase_if(candidates,
                   [&](size_t i) { return signature.inputs[i].shape.getNumResults() != 4; });
  return candidates.size() == 1 ? std::optional(candidates.front()) : std::nullopt;
}

struct FoldPreprocessing : impl::FoldPreprocessingPassBase<FoldPreprocessing> {
  using FoldPreprocessingPassBase::FoldPreprocessingPassBase;

  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    FailureOr<Signature> signature = entry ? Signature::read(entry) : FailureOr<Signature>();
    if (failed(signature) || failed(fold(entry, *signature)))
      signalPassFailure();
  }

  InFlightDiagnostic refuse() { return emitError(getOperation().getLoc()); }

  /// The last axis if only that has as many channels as there are values, as in a model that takes
  /// its images channels-last itself.
  int64_t channelAxis(RankedTensorType type) {
    auto values = static_cast<int64_t>(std::max(mean.size(), deviation.size()));
    bool isLast = values > 1 && type.getRank() > 2 && inputLayout.empty() &&
                  type.getDimSize(kChannelAxis) != values && type.getShape().back() == values;
    return isLast ? type.getRank() - 1 : kChannelAxis;
  }

  LogicalResult checkOptions(const TensorInfo &input, RankedTensorType type) {
    if (!inputType.empty() && inputType != "f32" && !integerType())
      return refuse() << "the input type must be u8, i8, u16, i16 or f32, not '" << inputType
                      << "'";
    if (!inputLayout.empty() && inputLayout != "nchw" && inputLayout != "nhwc")
      return refuse() << "the input layout must be nchw or nhwc, not '" << inputLayout << "'";
    if (inputLayout == "nhwc" && type.getRank() < 3)
      return refuse() << "input '" << input.name << "' has rank " << type.getRank()
                      << ", so it cannot be passed channels-last";
    int64_t axis = channelAxis(type);
    int64_t channels = type.getRank() > axis ? type.getDimSize(axis) : 1;
    for (auto [name, values] : {std::pair("mean", *mean), std::pair("std", *deviation)}) {
      if (values.size() > 1 && ShapedType::isDynamic(channels))
        return refuse() << name << " has a value per channel, but input '" << input.name
                        << "' has no fixed number of channels";
      if (values.size() > 1 && std::ssize(values) != channels)
        return refuse() << name << " has " << values.size() << " values, but input '" << input.name
                        << "' has " << channels << " channels in dimension " << axis;
    }
    auto isFinite = [](double x) { return std::isfinite(static_cast<float>(x)); };
    if (!llvm::all_of(mean, isFinite) ||
        !llvm::all_of(deviation, [&](double x) { return isFinite(x) && isFinite(1 / x); }))
      return refuse() << "mean and std must be finite, and std must not be zero";
    return success();
  }

  const ElementType *integerType() {
    const ElementType *type = elementTypeNamed(inputType.getValue());
    bool isInteger = type && (type->isSignedInteger() || type->isUnsignedInteger());
    return isInteger && type->bits() >= 8 && type->bits() <= kWidestInputBits ? type : nullptr;
  }

  Value normalize(OpBuilder &builder, Location loc, Value image) {
    int64_t axis = channelAxis(tensorType(image));
    Coefficient shift = mean.empty() ? 0 : Coefficient(axis, *mean);
    Coefficient factor = deviation.empty() ? 1 : Coefficient(axis, *deviation).inverse();
    if (shift.is(0) && factor.is(1))
      return image;
    unsigned rank = tensorType(image).getRank();
    BodyBuilder body(loc);
    Value x = body.read(image, builder.getMultiDimIdentityMap(rank));
    x = arith::SubFOp::create(body, loc, x, shift.read(body, builder, loc, rank));
    x = arith::MulFOp::create(body, loc, x, factor.read(body, builder, loc, rank));
    return body.finishGeneric(builder, x, image).getResult(0);
  }

  LogicalResult fold(func::FuncOp entry, Signature &signature) {
    std::optional<size_t> number = findImage(signature);
    if (!number)
      return refuse() << "preprocessing needs a model with one f32 input, or one f32 image among "
                         "its inputs";
    TensorInfo &input = signature.inputs[*number];
    BlockArgument argument = entry.getArgument(signature.dims.size() + *number);
    RankedTensorType type = tensorType(argument);
    if (failed(checkOptions(input, type)))
      return failure();

    OpBuilder builder = OpBuilder::atBlockBegin(&entry.front());
    SmallVector<int64_t> order = llvm::to_vector(llvm::seq(type.getRank()));
    if (inputLayout == "nhwc")
      std::rotate(order.begin() + kChannelAxis, order.begin() + kChannelAxis + 1, order.end());
    const ElementType *integer = integerType();
    Type element = integer ? builder.getIntegerType(integer->bits()) : type.getElementType();
    SmallVector<OpOperand *> uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
    argument.setType(RankedTensorType::get(applyPermutation(type.getShape(), order), element));
    entry.setType(
        builder.getFunctionType(entry.front().getArgumentTypes(), entry.getResultTypes()));
    input.dtype = integer ? integer->name : "f32";
    input.shape = AffineMap::get(0, input.shape.getNumSymbols(),
                                 applyPermutation(input.shape.getResults(), order), &getContext());
    signature.write(entry);

    Location loc = Source{input.name, kPreprocessOperator.str()}.toLocation(&getContext());
    Value image = argument;
    if (inputLayout == "nhwc") {
      SmallVector<int64_t> back = invertPermutationVector(order);
      Value output = tensor::EmptyOp::create(
          builder, loc, applyPermutation(sizesOf(builder, loc, image), back), element);
      image = linalg::TransposeOp::create(builder, loc, image, output, back)->getResult(0);
    }
    // As a dequantize, the conversion starts a pattern that ends at the model's own quantize.
    if (integer)
      image =
          QuantizationParameters{
              cast<IntegerType>(element), integer->isUnsignedInteger(), {}, {1}, {0}}
              .dequantize(builder, loc, image);
    image = normalize(builder, loc, image);
    for (OpOperand *use : uses)
      use->set(image);
    return success();
  }
};

} // namespace
} // namespace ferrule
