#include "analysis/Decisions.h"
#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "graph/support/Editing.h"
#include "target/c7x/Formulas.h"
#include "target/c7x/MmaLayer.h"
#include "target/c7x/Passes.h"
#include "target/c7x/WideProduct.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_OFFLOADMMAPASS
#include "target/c7x/Passes.h.inc"

namespace {

/// Builds what lies between a layer's tensors and those of its call.
class Offload {
public:
  explicit Offload(MmaLayer matched)
      : layer(std::move(matched)), b(layer.op.getLoc(), layer.rounding),
        element(b.getIntegerType(layer.bits)) {}

  void run() {
    const ConvGeometry &shape = layer.mma.shape;
    noteDecision(b.getLoc(),
                 llvm::formatv("calls {0} as {1}x{2}, {3} to {4} channels, with the zero point {5} "
                               "folded into its bias; scale and shift are within {6:f2} units",
                               layer.mma.call.function, shape.kernel[0], shape.kernel[1],
                               shape.inputChannels, shape.outputChannels, layer.inputZeroPoint,
                               layer.mma.call.errorUnits));
    Value input = layer.op.getInput();
    if (layer.op.getInputUnsigned())
      input = clampAndFlip(input, llvm::minIntN(layer.bits), llvm::maxIntN(layer.bits), true);
    auto conv = dyn_cast<nn::ConvOp>(*layer.op);
    Value result = conv ? convolve(conv, input) : multiply(input);
    b.setLoc(layer.rounding.getLoc());
    replaceLayer(layer.rounding,
                 clampAndFlip(result, layer.output.min, layer.output.max, layer.isOutputUnsigned));
  }

private:
  /// The MMA saturates to the whole of a signed type, and has no activation.
  Value clampAndFlip(Value tensor, int64_t low, int64_t high, bool flipsSign) {
    Location loc = b.getLoc();
    BodyBuilder body(loc);
    auto number = [&](int64_t n) { return arith::ConstantIntOp::create(body, loc, element, n); };
    Value first = body.read(tensor, body.getMultiDimIdentityMap(tensorType(tensor).getRank()));
    Value x = first;
    if (low > llvm::minIntN(layer.bits))
      x = arith::MaxSIOp::create(body, loc, x, number(low));
    if (high < llvm::maxIntN(layer.bits))
      x = arith::MinSIOp::create(body, loc, x, number(high));
    if (flipsSign)
      x = arith::XOrIOp::create(body, loc, x, number(llvm::minIntN(layer.bits)));
    return x == first ? tensor : body.finishGeneric(b, x, tensor).getResult(0);
  }

  SmallVector<OpFoldResult> indices(ArrayRef<int64_t> values) {
    return getAsIndexOpFoldResult(b.getContext(), values);
  }

  Value zeroPoint() { return arith::ConstantIntOp::create(b, element, layer.inputZeroPoint); }

  Value pad(Value image, ArrayRef<int64_t> low, ArrayRef<int64_t> high) {
    return padWith(b, image, layer.inputZeroPoint, low, high);
  }

  Value transpose(Value image, ArrayRef<int64_t> order) {
    Value empty =
        tensor::EmptyOp::create(b, applyPermutation(sizesOf(b, b.getLoc(), image), order), element);
    return linalg::TransposeOp::create(b, image, empty, order)->getResult(0);
  }

  /// Puts zero points between the pixels, as a transposed convolution needs.
  Value spread(Value image, ArrayRef<int64_t> steps) {
    if (steps == ArrayRef<int64_t>({1, 1}))
      return image;
    SmallVector<OpFoldResult> sizes = sizesOf(b, b.getLoc(), image);
    SmallVector<OpFoldResult> wider = sizes;
    for (size_t i : {0, 1})
      wider[2 + i] = b.getIndexAttr((tensorType(image).getDimSize(2 + i) - 1) * steps[i] + 1);
    Value empty = tensor::EmptyOp::create(b, wider, element);
    Value filled = linalg::FillOp::create(b, zeroPoint(), empty).getResult(0);
    return tensor::InsertSliceOp::create(b, image, filled, indices({0, 0, 0, 0}), sizes,
                                         indices({1, 1, steps[0], steps[1]}));
  }

  /// `convert-layout` cancels the transpositions between one channels-last layer and the next.
  Value convolve(nn::ConvOp conv, Value image) {
    const SmallVector<int64_t> toPlanes{0, 3, 1, 2}, toPixels{0, 2, 3, 1};
    bool isChannelsLast = conv.getLayout() == nn::Layout::NHWC;
    SmallVector<int64_t> wanted(conv.getOutput().getType().getShape());
    if (isChannelsLast) {
      image = transpose(image, toPlanes);
      applyPermutationToVector(wanted, toPlanes);
    }
    const auto &[rows, columns] = layer.mma.borders;
    image = pad(spread(image, conv.getInputDilations()), {0, 0, rows.before, columns.before},
                {0, 0, rows.after, columns.after});
    image = layer.buildCall(b, image, nn::Layout::NCHW,
                            {rows.wrapper, columns.wrapper, rows.wrapper, columns.wrapper},
                            rows.outputs, columns.outputs);
    const ConvGeometry &shape = layer.mma.shape;
    image = partOf(b, image, {0, 0, rows.skipped, columns.skipped}, wanted,
                   {1, 1, layer.source.strides[0] / shape.strides[0],
                    layer.source.strides[1] / shape.strides[1]});
    return isChannelsLast ? transpose(image, toPixels) : image;
  }

  /// A matmul is a 1x1 convolution of one channels-last row of pixels. A symbolic batch stays the
  /// batch, so that each call has a fixed size.
  Value multiply(Value input) {
    SmallVector<OpFoldResult> sizes = sizesOf(b, b.getLoc(), layer.op.getOutput());
    RankedTensorType type = tensorType(input);
    int64_t last = type.getRank() - 1;
    bool isBatched = type.isDynamicDim(0);
    int64_t rows = llvm::product_of(type.getShape().drop_back().drop_front(isBatched ? 1 : 0));
    SmallVector<ReassociationIndices> asMatrix{llvm::to_vector<2>(llvm::seq(last)), {last}};
    SmallVector<ReassociationIndices> asImage{{0, 1, 2}, {3}};
    SmallVector<OpFoldResult> imageSizes = indices({1, 1, rows, layer.source.inputChannels});
    if (isBatched)
      imageSizes[0] = sizes.front();

    auto expand = [&](Value matrix, ArrayRef<ReassociationIndices> groups,
                      ArrayRef<OpFoldResult> to) -> Value {
      auto expanded = RankedTensorType::get(decomposeMixedValues(to).first, element);
      return tensor::ExpandShapeOp::create(b, expanded, matrix, groups, to);
    };
    Value matrix = last == 1 ? input : tensor::CollapseShapeOp::create(b, input, asMatrix);
    Value image = pad(expand(matrix, asImage, imageSizes), {0, 0, 0, 0},
                      {0, 0, 0, layer.mma.shape.inputChannels - layer.source.inputChannels});
    image = layer.buildCall(b, image, nn::Layout::NHWC, {0, 0, 0, 0}, 1, rows);
    image = partOf(b, image, {0, 0, 0, 0},
                   {tensorType(image).getDimSize(0), 1, rows, layer.source.outputChannels},
                   {1, 1, 1, 1});
    matrix = tensor::CollapseShapeOp::create(b, image, asImage);
    return last == 1 ? matrix : expand(matrix, asMatrix, sizes);
  }

  MmaLayer layer;
  ImplicitLocOpBuilder b;
  Type element;
};

/// The error says why the MMA cannot take `op` in either way.
llvm::Error offload(nn::AccumulatingOpInterface op, bool inQuantisedModel) {
  llvm::Expected<MmaLayer> layer = MmaLayer::match(op);
  if (layer) {
    Offload(std::move(*layer)).run();
    return llvm::Error::success();
  }
  if (!isMatrixProduct(op))
    return layer.takeError();
  std::string reason = llvm::toString(layer.takeError());
  bool readsIntegers = getElementTypeOrSelf(op.getInput()).isInteger();
  llvm::Error wide = offloadWideProduct(op, inQuantisedModel);
  if (!wide || !readsIntegers)
    return wide;
  return llvm::createStringError(reason + "; and " + llvm::toString(std::move(wide)));
}

struct OffloadMma : impl::OffloadMmaPassBase<OffloadMma> {
  void runOnOperation() override {
    SmallVector<nn::AccumulatingOpInterface> layers;
    getOperation().walk([&](nn::AccumulatingOpInterface op) {
      if (isa<nn::ConvOp, nn::MatmulOp>(*op) && op->getNumResults() == 1 && !LibraryCall::marks(op))
        layers.push_back(op);
    });
    bool isQuantised = llvm::any_of(
        layers, [](Operation *op) { return getElementTypeOrSelf(op->getOperand(1)).isInteger(); });
    for (nn::AccumulatingOpInterface op : layers)
      if (llvm::Error error = offload(op, isQuantised))
        recordDecline(op, op.getLoc(), "not on the MMA: " + llvm::toString(std::move(error)));
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace ferrule
