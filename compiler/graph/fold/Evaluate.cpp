#include "graph/fold/Evaluate.h"

#include "analysis/Sums.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/ScalarProgram.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numeric>

using namespace mlir;

namespace ferrule {
namespace {

/// A reduction of constants with more terms than this would stall the compile, and is left to run
/// in the model.
constexpr double kMostTerms = 1 << 27;

bool takesTooLong(RankedTensorType result, ArrayRef<int64_t> reduced) {
  return std::accumulate(reduced.begin(), reduced.end(),
                         static_cast<double>(result.getNumElements()),
                         std::multiplies<double>()) > kMostTerms;
}

using Bytes = MutableArrayRef<char>;

/// Moves to the next point of a box in row-major order, and returns the dimension that grew.
int advance(MutableArrayRef<int64_t> point, ArrayRef<int64_t> sizes) {
  int axis = static_cast<int>(point.size()) - 1;
  for (; axis >= 0 && ++point[axis] == sizes[axis]; --axis)
    point[axis] = 0;
  return axis;
}

/// The offsets that `map` gives into an array of `shape`, if they are linear.
std::optional<StridedView> viewThrough(AffineMap map, ArrayRef<int64_t> shape) {
  bool isLinear = map.getNumSymbols() == 0;
  map.walkExprs([&](AffineExpr expr) {
    AffineExprKind kind = expr.getKind();
    isLinear &= kind == AffineExprKind::Add || kind == AffineExprKind::Mul ||
                !isa<AffineBinaryOpExpr>(expr);
  });
  if (!isLinear)
    return std::nullopt;
  SmallVector<int64_t> strides = StridedView::ofWhole(shape).strides;
  SmallVector<int64_t> point(map.getNumDims());
  auto offsetOfPoint = [&] { return shape.empty() ? 0 : linearize(map.compose(point), strides); };
  StridedView view{offsetOfPoint(), {}};
  for (int64_t &coordinate : point) {
    coordinate = 1;
    view.strides.push_back(offsetOfPoint() - view.offset);
    coordinate = 0;
  }
  return view;
}

/// Copies the box of `constant` that `from` describes to the place that `to` describes.
void copyConstant(Bytes bytes, const StridedView &to, Value constant, const StridedView &from,
                  ArrayRef<int64_t> sizes) {
  copyStrided(bytes.data(), to, ConstantData::of(constant)->bytes().data(), from, sizes,
              elementBytes(getElementTypeOrSelf(constant)));
}

void copyWhole(Bytes bytes, const StridedView &to, Value constant) {
  ArrayRef<int64_t> shape = tensorType(constant).getShape();
  copyConstant(bytes, to, constant, StridedView::ofWhole(shape), shape);
}

TypedAttr gatherBox(RankedTensorType type, Value constant, const StridedView &from,
                    ArrayRef<int64_t> sizes) {
  return createElements(type, [&](Bytes bytes) {
    copyConstant(bytes, StridedView::ofWhole(sizes), constant, from, sizes);
  });
}

std::optional<Scalar> evaluateScalar(Value scalar) {
  ScalarProgram program;
  const ScalarProgram::Lanes *result = scalar ? program.addResult(scalar) : nullptr;
  if (!result)
    return std::nullopt;
  program.run(1);
  return result->front();
}

void fill(Bytes bytes, RankedTensorType type, Scalar value) {
  ElementCodec codec(type.getElementType());
  for (int64_t i = 0, count = type.getNumElements(); i < count; ++i)
    codec.store(bytes.data(), i, value);
}

/// Walks an operand of a generic in step with the generic's loops.
struct Cursor {
  Cursor(const StridedView &view, ArrayRef<int64_t> sizes, Type type)
      : offset(view.offset), steps(sizes.size()), codec(type) {
    int64_t rewind = 0;
    for (size_t axis = sizes.size(); axis-- > 0;) {
      steps[axis] = view.strides[axis] - rewind;
      rewind += view.strides[axis] * (sizes[axis] - 1);
    }
  }

  int64_t offset;
  /// How the offset changes when a loop advances and those inside it restart.
  SmallVector<int64_t> steps;
  ElementCodec codec;
  const char *elements = nullptr;
  ScalarProgram::Lanes *lanes = nullptr;
};

TypedAttr evaluateGeneric(linalg::GenericOp op, RankedTensorType type) {
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  OpOperand &init = *op.getDpsInitOperand(0);
  bool accumulates = !asParallel(op);
  if (!ShapedType::isStaticShape(sizes) || !llvm::all_of(op.getInputs(), isConstant))
    return {};
  auto initialFill = init.get().getDefiningOp<linalg::FillOp>();
  std::optional<Scalar> initial = initialFill ? evaluateScalar(initialFill.value()) : std::nullopt;
  if (accumulates && ((!initial && !isConstant(init.get())) ||
                      takesTooLong(type.clone(ArrayRef<int64_t>()), sizes)))
    return {};

  ScalarProgram program;
  SmallVector<ConstantData> inputs;
  SmallVector<Cursor, 0> cursors;
  for (OpOperand &operand : op->getOpOperands()) {
    std::optional<StridedView> view =
        viewThrough(op.getMatchingIndexingMap(&operand), op.getShape(&operand));
    if (!view)
      return {};
    if (!accumulates && isCopy(op))
      return gatherBox(type, operand.get(), *view, sizes);
    Cursor &cursor = cursors.emplace_back(*view, sizes, getElementTypeOrSelf(operand.get()));
    cursor.lanes = &program.addInput(op.getMatchingBlockArgument(&operand));
    if (&operand != &init)
      cursor.elements = inputs.emplace_back(*ConstantData::of(operand.get())).bytes().data();
  }
  SmallVector<std::pair<uint64_t, ScalarProgram::Lanes *>> indices;
  for (auto index : op.getBody()->getOps<linalg::IndexOp>())
    indices.emplace_back(index.getDim(), &program.addInput(index));
  const ScalarProgram::Lanes *result = program.addResult(yieldedBy(*op.getBody()));
  if (!result)
    return {};

  return createElements(type, [&](Bytes bytes) {
    if (initial)
      fill(bytes, type, *initial);
    else if (accumulates)
      copyWhole(bytes, StridedView::ofWhole(type.getShape()), init.get());
    Cursor &output = cursors.back();
    output.elements = bytes.data();
    SmallVector<int64_t> point(sizes.size());
    std::array<int64_t, ScalarProgram::kLanes> destinations{};
    // The body of a sum is run from zero, which gives its terms, and those are added in f64.
    std::vector<double> totals(isFloatSum(op) ? type.getNumElements() : 0);
    for (auto [i, total] : llvm::enumerate(totals))
      total = output.codec.load(bytes.data(), i).real;
    for (int64_t left = llvm::product_of(sizes); left > 0;) {
      int64_t count = accumulates && totals.empty() ? 1 : std::min(left, ScalarProgram::kLanes);
      for (int64_t lane = 0; lane < count; ++lane) {
        destinations[lane] = output.offset;
        for (auto [axis, lanes] : indices)
          (*lanes)[lane].integer = point[axis];
        int grown = advance(point, sizes);
        for (Cursor &cursor : cursors) {
          (*cursor.lanes)[lane] = cursor.codec.load(cursor.elements, cursor.offset);
          cursor.offset += grown < 0 ? 0 : cursor.steps[grown];
        }
      }
      if (!totals.empty())
        llvm::fill(*output.lanes, Scalar{.real = 0});
      program.run(count);
      for (int64_t lane = 0; lane < count; ++lane) {
        Scalar value = (*result)[lane];
        if (!totals.empty())
          value.real = totals[destinations[lane]] += value.real;
        output.codec.store(bytes.data(), destinations[lane], value);
      }
      left -= count;
    }
  });
}

TypedAttr evaluateReshape(Value source, RankedTensorType type) {
  Attribute elements = source.getDefiningOp<arith::ConstantOp>().getValue();
  if (auto blob = dyn_cast<DenseResourceElementsAttr>(elements))
    return DenseResourceElementsAttr::get(type, blob.getRawHandle());
  return cast<TypedAttr>(cast<DenseElementsAttr>(elements).reshape(type));
}

std::optional<StridedView> viewOfSlice(OffsetSizeAndStrideOpInterface op, Value whole) {
  if (!op.getOffsets().empty() || !op.getSizes().empty() || !op.getStrides().empty())
    return std::nullopt;
  StridedView view = StridedView::ofWhole(tensorType(whole).getShape());
  for (auto [stride, offset, step] :
       llvm::zip(view.strides, op.getStaticOffsets(), op.getStaticStrides())) {
    view.offset += offset * stride;
    stride *= step;
  }
  return view;
}

TypedAttr evaluatePad(tensor::PadOp op, RankedTensorType type) {
  std::optional<Scalar> border = evaluateScalar(op.getConstantPaddingValue());
  auto isNegative = [](int64_t amount) { return amount < 0; };
  if (!border || llvm::any_of(op.getStaticLow(), isNegative) ||
      llvm::any_of(op.getStaticHigh(), isNegative))
    return {};
  return createElements(type, [&](Bytes bytes) {
    fill(bytes, type, *border);
    StridedView inside = StridedView::ofWhole(type.getShape());
    inside.offset = linearize(op.getStaticLow(), inside.strides);
    copyWhole(bytes, inside, op.getSource());
  });
}

/// The operands of an accumulating operation as numbers. Double holds every sum of integer
/// products that an accumulator may.
struct Operand {
  explicit Operand(Value value)
      : shape(tensorType(value).getShape()), strides(StridedView::ofWhole(shape).strides),
        numbers(numbersOf(value)) {}
  double operator()(ArrayRef<int64_t> point) const { return numbers[linearize(point, strides)]; }

  ArrayRef<int64_t> shape;
  SmallVector<int64_t> strides;
  std::vector<double> numbers;
};

TypedAttr tabulate(RankedTensorType type, function_ref<double(ArrayRef<int64_t>)> element) {
  ElementCodec codec(type.getElementType());
  return createElements(type, [&](Bytes bytes) {
    SmallVector<int64_t> point(type.getRank());
    for (int64_t i = 0; i < type.getNumElements(); ++i, advance(point, type.getShape()))
      codec.storeNumber(bytes.data(), i, element(point));
  });
}

TypedAttr evaluateMatmul(nn::MatmulOp op, RankedTensorType type) {
  int64_t depth = tensorType(op.getInput()).getShape().back();
  if (takesTooLong(type, depth))
    return {};
  Operand input(op.getInput());
  Operand weights(op.getWeights());
  std::vector<double> bias = op.getBias() ? numbersOf(op.getBias()) : std::vector<double>();
  return tabulate(type, [&](ArrayRef<int64_t> point) {
    auto batchOffset = [&](const Operand &operand) {
      int64_t offset = 0;
      for (auto [size, stride, i] : llvm::zip(operand.shape.drop_back(2), operand.strides, point))
        offset += size == 1 ? 0 : i * stride;
      return offset;
    };
    int64_t row = batchOffset(input) + point.end()[-2] * depth;
    int64_t column = batchOffset(weights) + point.back();
    double sum = bias.empty() ? 0 : bias[point.back()];
    double zeroPoint = op.getWeightZeroPoints() ? (*op.getWeightZeroPoints())[point.back()] : 0;
    for (int64_t k = 0; k < depth; ++k)
      sum +=
          input.numbers[row + k] * (weights.numbers[column + k * weights.shape.back()] - zeroPoint);
    return sum;
  });
}

/// Calls `visit` with each tap of the window at `point` that lies on the input, and its place.
template <typename Op, typename Visit>
void forEachTap(Op op, ArrayRef<int64_t> point, ArrayRef<int64_t> window, ArrayRef<int64_t> spread,
                Visit visit) {
  auto axes = nn::ImageAxes::of(op.getLayout());
  SmallVector<int64_t> place(point);
  auto lands = [&](int i, unsigned axis, int64_t tap) {
    int64_t at = point[axis] * op.getStrides()[i] + tap * op.getDilations()[i] - op.getPads()[i];
    place[axis] = at / spread[i];
    return at >= 0 && at % spread[i] == 0 &&
           place[axis] < tensorType(op.getInput()).getDimSize(axis);
  };
  for (int64_t y = 0; y < window[0]; ++y)
    for (int64_t x = 0; x < window[1]; ++x)
      if (lands(0, axes.height, y) && lands(1, axes.width, x))
        visit(y, x, MutableArrayRef<int64_t>(place));
}

TypedAttr evaluateConv(nn::ConvOp op, RankedTensorType type) {
  ArrayRef<int64_t> shape = tensorType(op.getWeights()).getShape();
  if (takesTooLong(type, shape.drop_front()))
    return {};
  Operand input(op.getInput());
  Operand weights(op.getWeights());
  std::vector<double> bias = op.getBias() ? numbersOf(op.getBias()) : std::vector<double>();
  unsigned channelAxis = nn::ImageAxes::of(op.getLayout()).channel;
  return tabulate(type, [&](ArrayRef<int64_t> point) {
    int64_t channel = point[channelAxis];
    int64_t first = channel / (shape[0] / op.getGroups()) * shape[1];
    double sum = bias.empty() ? 0 : bias[channel];
    forEachTap(op, point, shape.take_back(2), op.getInputDilations(),
               [&](int64_t y, int64_t x, MutableArrayRef<int64_t> place) {
                 for (int64_t i = 0; i < shape[1]; ++i) {
                   place[channelAxis] = first + i;
                   sum += input(place) * weights({channel, i, y, x});
                 }
               });
    return sum;
  });
}

TypedAttr evaluatePool(nn::PoolOp op, RankedTensorType type) {
  Operand input(op.getInput());
  ArrayRef<int64_t> window =
      op.getWindow().value_or(input.shape.slice(nn::ImageAxes::of(op.getLayout()).height, 2));
  if (takesTooLong(type, window))
    return {};
  bool isSum = op.getKind() == nn::PoolKind::Sum;
  return tabulate(type, [&](ArrayRef<int64_t> point) {
    double result = isSum ? 0 : -HUGE_VAL;
    forEachTap(op, point, window, {1, 1}, [&](int64_t, int64_t, ArrayRef<int64_t> place) {
      double x = input(place);
      result = isSum ? result + x : x > result || std::isnan(x) ? x : result;
    });
    return result;
  });
}

/// Whether `op` is a plain float accumulation of constants.
bool accumulatesConstants(nn::AccumulatingOpInterface op) {
  return op.getEpilogue().empty() && isa<FloatType>(op.getAccumulatorType()) &&
         llvm::all_of(op->getOperands().drop_back(), isConstant);
}

} // namespace

TypedAttr evaluateLayer(Operation *op) {
  RankedTensorType type = tensorType(op->getResult(0));
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return evaluateGeneric(generic, type);
  if (auto fillOp = dyn_cast<linalg::FillOp>(op)) {
    std::optional<Scalar> value = evaluateScalar(fillOp.value());
    if (!value || fillOp.value().getType() != type.getElementType())
      return {};
    return createElements(type, [&](Bytes bytes) { fill(bytes, type, *value); });
  }
  if (op->getNumOperands() == 0 || !isConstant(op->getOperand(0)))
    return {};
  if (auto accumulating = dyn_cast<nn::AccumulatingOpInterface>(op);
      accumulating && !accumulatesConstants(accumulating))
    return {};

  Value source = op->getOperand(0);
  return TypeSwitch<Operation *, TypedAttr>(op)
      .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
          [&](auto) { return evaluateReshape(source, type); })
      .Case([&](linalg::TransposeOp transpose) {
        StridedView from = StridedView::ofWhole(tensorType(source).getShape());
        applyPermutationToVector(from.strides, transpose.getPermutation());
        return gatherBox(type, source, from, type.getShape());
      })
      .Case([&](tensor::ExtractSliceOp slice) {
        std::optional<StridedView> from = viewOfSlice(slice, source);
        return from ? gatherBox(type, source, *from, slice.getStaticSizes()) : TypedAttr();
      })
      .Case([&](tensor::ConcatOp concat) {
        if (!llvm::all_of(concat.getInputs(), isConstant))
          return TypedAttr();
        return createElements(type, [&](Bytes bytes) {
          StridedView to = StridedView::ofWhole(type.getShape());
          for (Value input : concat.getInputs()) {
            copyWhole(bytes, to, input);
            to.offset +=
                tensorType(input).getDimSize(concat.getDim()) * to.strides[concat.getDim()];
          }
        });
      })
      .Case([&](tensor::PadOp pad) { return evaluatePad(pad, type); })
      .Case([&](nn::MatmulOp matmul) { return evaluateMatmul(matmul, type); })
      .Case([&](nn::ConvOp conv) { return evaluateConv(conv, type); })
      .Case([&](nn::PoolOp pool) { return evaluatePool(pool, type); })
      .Default(TypedAttr());
}

} // namespace ferrule
