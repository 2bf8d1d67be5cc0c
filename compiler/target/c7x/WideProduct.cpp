#include "target/c7x/WideProduct.h"

#include "analysis/Decisions.h"
#include "graph/support/ConstantArrays.h"
#include "ir/Constants.h"
#include "target/Target.h"
#include "target/c7x/Formulas.h"
#include "target/c7x/MmaGeometry.h"
#include "target/c7x/MmaLayer.h"
#include "target/c7x/Wrappers.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using llvm::createStringError;

namespace ferrule {
namespace {

using Inner = ImplicitLocOpBuilder;

/// With fewer rows, reading the weights takes longer than multiplying by them, and in 16 bits there
/// would be twice as much to read.
constexpr int64_t kLeastProductRows = 4;
/// `nn.round_saturate` gives integers of up to this many bits, besides the sign.
constexpr int kRoundedBits = 22;
/// They stand in for a row of zeros, and keep every quotient finite.
constexpr float kLeastMagnitude = 1e-30F, kLeastSquares = 1e-20F;
/// A gain is rounded down if it can be. That costs up to a bit of the result, but the errors of a
/// fractional gain add up along a flat line.
constexpr double kLeastWholeGain = 1;

Value real(Inner &b, double value) {
  return arith::ConstantOp::create(b, b.getF32FloatAttr(static_cast<float>(value)));
}

/// Whether only sums and differences lie between `sums` and its conversion to floats.
bool isOnlyScaled(Value sums) {
  return llvm::all_of(sums.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (linalg::GenericOp generic = asParallel(user))
      return generic.isDpsInput(&use) && isOnlyScaled(generic.getMatchingBlockArgument(&use));
    if (isa<linalg::YieldOp>(user))
      return isOnlyScaled(user->getParentOp()->getResult(0));
    return isa<arith::SIToFPOp>(user) ||
           ((isa<arith::AddIOp, arith::SubIOp>(user) || isReshape(user)) &&
            isOnlyScaled(user->getResult(0)));
  });
}

/// Matrices, whose elements mean themselves less a zero point.
struct Factor {
  Value tensor;
  bool isUnsigned = false;
  int64_t zeroPoint = 0;
  /// Of constant weights, for each column.
  ArrayRef<float> zeroPoints;
};

/// A factor in 16 bits, and what a step of it is worth in each row or column.
struct Normalised {
  Value steps, worth;
};

/// Whether the elements of a column of `tensor` are adjacent, as far as its producers show.
bool liesTransposed(Value tensor) {
  while (linalg::GenericOp map = asElementwise(tensor.getDefiningOp())) {
    if (map.getNumDpsInputs() == 0 || !readsInPlace(map, *map.getDpsInputOperand(0)))
      return false;
    tensor = map.getInputs().front();
  }
  auto transpose = tensor.getDefiningOp<linalg::TransposeOp>();
  return transpose &&
         transpose.getPermutation().end()[-2] == std::ssize(transpose.getPermutation()) - 1;
}

class WideProduct {
public:
  WideProduct(nn::AccumulatingOpInterface op, MmaGeometry mma, int64_t depth)
      : op(op), mma(std::move(mma)), b(op.getLoc(), op), depth(depth),
        // Rounding moves each element by up to a half.
        length(INT16_MAX - std::sqrt(static_cast<double>(depth)) / 2 - 1) {}

  void run() {
    noteDecision(b.getLoc(), "calls " + mma.call.function +
                                 ", on rows and columns that are each scaled to 16 bits");
    Factor input{op.getInput(), op.getInputUnsigned(), op.getInputZeroPoint()};
    auto conv = dyn_cast<nn::ConvOp>(*op);
    replaceLayer(op, conv ? convolve(conv, input) : multiply(cast<nn::MatmulOp>(*op), input));
  }

private:
  /// The weights are the rows, and each pixel is a column.
  Value convolve(nn::ConvOp conv, Factor image) {
    SmallVector<ReassociationIndices> planes{{0}, {1}, {2, 3}};
    image.tensor = tensor::CollapseShapeOp::create(b, image.tensor, planes);
    Value bias = conv.getBias();
    if (bias)
      bias = reshapeUnitDims(b, b.getLoc(), bias, {tensorType(bias).getDimSize(0), 1});
    Value sums = productOf({conv.getWeights()}, image, bias);
    return tensor::ExpandShapeOp::create(b, conv.getResult().getType(), sums, planes,
                                         sizesOf(b, b.getLoc(), conv.getOutput()));
  }

  /// Transposing moves one element at a time, so it is done to whichever matrices are smaller.
  Value multiply(nn::MatmulOp matmul, Factor input) {
    Factor weights{.tensor = matmul.getWeights(),
                   .zeroPoints = matmul.getWeightZeroPoints().value_or(ArrayRef<float>())};
    ArrayRef<int64_t> shape = tensorType(op.getOutput()).getShape();
    int64_t rows = shape.end()[-2], columns = shape.back();
    if (matmul.getBias() || tensorType(weights.tensor).getRank() != std::ssize(shape) ||
        !liesTransposed(weights.tensor) || rows * (depth + columns) >= depth * columns)
      return productOf(input, weights, matmul.getBias());
    for (Factor *factor : {&input, &weights})
      factor->tensor = transposed(factor->tensor);
    return transposed(productOf(weights, input, {}));
  }

  Value transposed(Value matrices) {
    SmallVector<OpFoldResult> sizes = sizesOf(b, b.getLoc(), matrices);
    auto order = llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizes)));
    std::swap(sizes.back(), sizes.end()[-2]);
    std::swap(order.back(), order.end()[-2]);
    Value empty = tensor::EmptyOp::create(b, sizes, getElementTypeOrSelf(matrices));
    return linalg::TransposeOp::create(b, matrices, empty, order)->getResult(0);
  }

  Value productOf(const Factor &left, const Factor &right, Value bias) {
    bool isConv = isa<nn::ConvOp>(*op);
    int64_t leftRank = tensorType(left.tensor).getRank();
    int64_t rightRank = tensorType(right.tensor).getRank();
    Normalised rows =
        isConv ? normaliseConstant(left, /*byRows=*/true) : normalise(left, leftRank - 1);
    Normalised columns = isConstant(right.tensor) && rightRank == 2
                             ? normaliseConstant(right, /*byRows=*/false)
                             : normalise(right, rightRank - 2);
    SmallVector<Value> terms{call(rows, columns), rows.worth, columns.worth};
    if (bias)
      terms.push_back(bias);
    return mapElements(b, terms, [&](Inner &in, ValueRange e) { return sumOf(in, e); });
  }

  /// Each line along `axis` gets a scale of its own, when the model runs.
  Normalised normalise(const Factor &factor, int64_t axis) {
    SmallVector<Value> operands{factor.tensor};
    // Dividing floats by their largest first keeps their squares in range.
    Value largest;
    if (getElementTypeOrSelf(factor.tensor).isF32()) {
      auto keepLarger = [](Inner &in, ValueRange e) -> Value {
        return arith::MaximumFOp::create(in, e[0], math::AbsFOp::create(in, e[1]));
      };
      largest = foldElements(b, operands, axis, b.getF32FloatAttr(kLeastMagnitude), keepLarger);
      operands.push_back(mapElements(b, largest, [](Inner &in, ValueRange e) -> Value {
        return arith::DivFOp::create(in, real(in, 1), e[0]);
      }));
    }
    auto element = [&](Inner &in, ValueRange e) -> Value {
      if (largest)
        return arith::MulFOp::create(in, e[0], e[1]);
      Value x = convertScalarToDtype(in, in.getLoc(), e[0], in.getF32Type(), factor.isUnsigned);
      auto zeroPoint = static_cast<double>(factor.zeroPoint);
      return zeroPoint == 0 ? x : arith::SubFOp::create(in, x, real(in, zeroPoint));
    };
    auto addSquare = [&](Inner &in, ValueRange e) -> Value {
      Value x = element(in, e.drop_front());
      return arith::AddFOp::create(in, e[0], arith::MulFOp::create(in, x, x));
    };
    Value squares = foldElements(b, operands, axis, b.getF32FloatAttr(kLeastSquares), addSquare);
    Value gain = mapElements(b, squares, [&](Inner &in, ValueRange e) -> Value {
      Value most = arith::DivFOp::create(in, real(in, length), math::SqrtOp::create(in, e[0]));
      // A whole gain leaves integers exact, and a row of equal floats.
      Value isSmall =
          arith::CmpFOp::create(in, arith::CmpFPredicate::OLT, most, real(in, kLeastWholeGain));
      return arith::SelectOp::create(in, isSmall, most, math::FloorOp::create(in, most));
    });
    operands.push_back(gain);
    Value steps = mapElements(b, operands, [&](Inner &in, ValueRange e) -> Value {
      return nn::RoundSaturateOp::create(in, in.getI16Type(),
                                         arith::MulFOp::create(in, element(in, e), e.back()),
                                         nn::Saturation{0, -INT16_MAX, INT16_MAX});
    });
    SmallVector<Value> factors{gain};
    if (largest)
      factors.push_back(largest);
    return {steps, mapElements(b, factors, [&](Inner &in, ValueRange e) -> Value {
              return arith::DivFOp::create(in, largest ? e[1] : real(in, 1), e[0]);
            })};
  }

  /// The same at compile time, for weights of either kind of layer, and already padded.
  Normalised normaliseConstant(const Factor &factor, bool byRows) {
    int64_t lines = tensorType(factor.tensor).getNumElements() / depth;
    ConstantData data = *ConstantData::of(factor.tensor);
    Type stored = getElementTypeOrSelf(factor.tensor);
    bool isReal = stored.isF32();
    auto forEachWeight = [&](auto visit) {
      for (int64_t i = 0; i < lines * depth; ++i) {
        int64_t line = byRows ? i / depth : i % lines;
        double weight =
            isReal ? data.as<float>()[i] : static_cast<double>(data.integerAt(i, stored));
        visit(line, byRows ? i % depth : i / lines,
              factor.zeroPoints.empty() ? weight : weight - factor.zeroPoints[line]);
      }
    };
    std::vector<double> gains(lines), worths;
    forEachWeight([&](int64_t line, int64_t, double weight) { gains[line] += weight * weight; });
    for (double &gain : gains) {
      double most = gain == 0 ? 1 : length / std::sqrt(gain);
      gain = isReal || most < kLeastWholeGain ? most : std::floor(most);
      worths.push_back(1 / gain);
    }

    int64_t paddedDepth = padded(depth), paddedLines = padded(lines);
    SmallVector<int64_t> shape{paddedDepth, paddedLines}, worthShape{lines};
    if (byRows) {
      shape = {1, paddedLines, paddedDepth};
      worthShape.push_back(1);
    }
    auto fill = [&](MutableArrayRef<char> bytes) {
      forEachWeight([&](int64_t line, int64_t k, double weight) {
        // A weight that is not finite makes its whole line's worth so.
        double scaled = weight * gains[line];
        auto step = static_cast<int16_t>(std::isfinite(scaled) ? std::nearbyint(scaled) : 0);
        int64_t at = byRows ? line * paddedDepth + k : k * paddedLines + line;
        std::memcpy(&bytes[at * sizeof step], &step, sizeof step);
      });
    };
    return {createConstantWith(b, b.getLoc(), RankedTensorType::get(shape, b.getI16Type()), fill),
            createConstantOfNumbers(b, b.getLoc(),
                                    RankedTensorType::get(worthShape, b.getF32Type()), worths)};
  }

  [[nodiscard]] int64_t padded(int64_t size) const {
    return static_cast<int64_t>(llvm::alignTo(size, mma.call.channelStep));
  }

  Value padMatrices(Value tensor) {
    ArrayRef<int64_t> shape = tensorType(tensor).getShape();
    SmallVector<int64_t> none(shape.size()), high = none;
    for (int axis : {-2, -1})
      high.end()[axis] = padded(shape.end()[axis]) - shape.end()[axis];
    return padWith(b, tensor, 0, none, high);
  }

  /// The 16-bit results, without those of padding.
  Value call(const Normalised &rows, const Normalised &columns) {
    int64_t height = tensorType(rows.worth).getShape().end()[-2];
    int64_t width = tensorType(columns.worth).getShape().back();
    SmallVector<OpFoldResult> sizes = sizesOf(b, b.getLoc(), op.getOutput());
    sizes.resize(tensorType(rows.steps).getRank() - 2);
    sizes.append({b.getIndexAttr(padded(height)), b.getIndexAttr(padded(width))});
    Value input = padMatrices(rows.steps), weights = padMatrices(columns.steps);
    Value empty = tensor::EmptyOp::create(b, sizes, b.getI16Type());
    auto product = nn::MatmulOp::create(b, input, weights, Value(), empty);
    buildMmaEpilogue(product, b.getI64Type(), b.getI16Type());

    LibraryCall facts = mma.call;
    int64_t matrices = largestCount(b, op.getOutput()) / height / width;
    facts.macs = matrices * height * width * depth;
    facts.leastCycles = matrices * leastMmaCycles(width, depth, height, 16);
    facts.channelStep = facts.preferredChannelStep = 0;
    facts.guardBytes = kLeastGuardBytes;
    facts.errorUnits = 0.5;
    facts.attachTo(product);
    SmallVector<int64_t> wanted(tensorType(empty).getShape().drop_back(2));
    wanted.append({height, width});
    return partOf(b, product.getResult(), SmallVector<int64_t>(wanted.size(), 0), wanted,
                  SmallVector<int64_t>(wanted.size(), 1));
  }

  /// What `op` gives, from the call's result, the two worths, and perhaps the bias.
  Value sumOf(Inner &in, ValueRange e) {
    bool isReal = op.getAccumulatorType().isF32();
    // An integer sum loses low bits that the call has not kept either.
    int dropped = isReal ? 0 : std::max(0, largestSumBits() - kRoundedBits);
    Value x = arith::SIToFPOp::create(in, in.getF32Type(), e[0]);
    x = arith::MulFOp::create(in, x, real(in, std::ldexp(1, kProductShift - dropped)));
    x = arith::MulFOp::create(in, arith::MulFOp::create(in, x, e[2]), e[1]);
    if (isReal)
      return e.size() > 3 ? arith::AddFOp::create(in, x, e[3]) : x;
    int64_t most = (int64_t{1} << kRoundedBits) - 1;
    x = nn::RoundSaturateOp::create(in, in.getI32Type(), x, nn::Saturation{0, -most, most});
    if (dropped > 0)
      x = arith::MulIOp::create(in, x, arith::ConstantIntOp::create(in, 1 << dropped, 32));
    return e.size() > 3 ? arith::AddIOp::create(in, x, e[3]) : x;
  }

  /// Less its zero point, a byte has eight bits besides its sign. So have wider weights, if they
  /// were bytes; others can only be held to their type.
  int largestSumBits() {
    int weightBits = CHAR_BIT;
    if (Value weights = op->getOperand(1); !getElementTypeOrSelf(weights).isInteger(CHAR_BIT)) {
      linalg::GenericOp centring = asElementwise(weights.getDefiningOp());
      bool wereBytes = centring && centring.getNumDpsInputs() == 1 &&
                       getElementTypeOrSelf(centring.getInputs().front()).isInteger(CHAR_BIT) &&
                       centring.getOps<arith::MulIOp>().empty();
      double largest = wereBytes ? UINT8_MAX : UINT16_MAX;
      if (isConstant(weights))
        largest =
            std::fabs(std::ranges::max(numbersOf(weights), {}, [](double x) { return x * x; }));
      weightBits = static_cast<int>(std::ceil(std::log2(largest + 1)));
    }
    return std::min(31, static_cast<int>(llvm::Log2_64_Ceil(depth)) + CHAR_BIT + weightBits);
  }

  nn::AccumulatingOpInterface op;
  MmaGeometry mma;
  ImplicitLocOpBuilder b;
  int64_t depth;
  double length;
};

llvm::Error checkTypes(nn::AccumulatingOpInterface op, bool inQuantisedModel) {
  Type input = getElementTypeOrSelf(op.getInput());
  if (!op.getEpilogue().empty())
    return createStringError("it has an epilogue");
  if (input.isF32() && op.getAccumulatorType().isF32())
    return inQuantisedModel ? llvm::Error::success() : createStringError("it is not quantised");
  if (!input.isInteger(8) || !op.getAccumulatorType().isInteger(32))
    return createStringError("its input is neither f32 nor 8-bit");
  return isOnlyScaled(op->getResult(0))
             ? llvm::Error::success()
             : createStringError("its sums must be exact, and the MMA keeps 16 bits of them");
}

} // namespace

bool isMatrixProduct(nn::AccumulatingOpInterface op) {
  auto conv = dyn_cast<nn::ConvOp>(*op);
  if (!conv)
    return isa<nn::MatmulOp>(*op);
  auto areOnes = [](ArrayRef<int64_t> sizes) { return llvm::product_of(sizes) == 1; };
  return conv.getLayout() == nn::Layout::NCHW && conv.getGroups() == 1 &&
         isConstant(conv.getWeights()) && llvm::sum_of(conv.getPads()) == 0 &&
         areOnes(conv.getWeights().getType().getShape().take_back(2)) &&
         areOnes(conv.getStrides()) && areOnes(conv.getInputDilations());
}

llvm::Error offloadWideProduct(nn::AccumulatingOpInterface op, bool inQuantisedModel) {
  if (llvm::Error error = checkTypes(op, inQuantisedModel))
    return error;
  bool isConv = isa<nn::ConvOp>(*op);
  ArrayRef<int64_t> input = tensorType(op.getInput()).getShape();
  ArrayRef<int64_t> output = tensorType(op.getOutput()).getShape();
  int64_t depth = isConv ? input[1] : input.back();
  if (llvm::is_contained(output, 0) || depth <= 0 ||
      *llvm::min_element(output.take_back(isConv ? 3 : 2)) <= 0)
    return createStringError("a size of its matrices is symbolic or zero");
  int64_t rows = isConv ? output[2] * output[3] : output.end()[-2];
  int64_t columns = isConv ? output[1] : output.back();
  if (rows < kLeastProductRows)
    return createStringError("with so few rows, reading its weights takes most of the time");
  llvm::Expected<MmaGeometry> mma = MmaGeometry::ofProduct(depth, columns, Target::of(op).avoided);
  if (!mma)
    return mma.takeError();
  auto padded = static_cast<double>(llvm::alignTo(rows, mma->call.channelStep)) *
                static_cast<double>(mma->shape.inputChannels * mma->shape.outputChannels);
  if (padded > kMostMmaWaste * static_cast<double>(rows) * static_cast<double>(columns * depth))
    return createStringError("its matrices are too small for the MMA");
  WideProduct(op, *mma, depth).run();
  return llvm::Error::success();
}

} // namespace ferrule
