#include "evaluate/Evaluate.h"

#include "analysis/Generics.h"
#include "analysis/Sums.h"
#include "evaluate/RunSequential.h"
#include "evaluate/ScalarProgram.h"
#include "ir/NN.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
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

using Known = std::optional<KnownTensor>;

ArrayRef<int64_t> shapeOf(Value tensor) { return cast<ShapedType>(tensor.getType()).getShape(); }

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

KnownTensor gatherBox(Type type, const KnownTensor &source, const StridedView &from,
                      ArrayRef<int64_t> sizes) {
  KnownTensor result(type);
  result.copy(StridedView::ofWhole(sizes), source, from, sizes);
  return result;
}

Known filledWith(Value scalar, Type type, Environment &environment) {
  std::optional<Element> value = scalar && scalar.getType() == getElementTypeOrSelf(type)
                                     ? evaluateScalar(scalar, environment)
                                     : std::nullopt;
  if (!value)
    return std::nullopt;
  KnownTensor result(type);
  for (int64_t i = 0; i < result.size(); ++i)
    result.set(i, *value);
  return result;
}

/// Walks an operand of a generic in step with the generic's loops.
struct Cursor {
  Cursor(KnownTensor tensor, const StridedView &view, ArrayRef<int64_t> sizes,
         ScalarProgram::Lanes &lanes)
      : tensor(std::move(tensor)), lanes(&lanes), offset(view.offset), steps(sizes.size()) {
    int64_t rewind = 0;
    for (size_t axis = sizes.size(); axis-- > 0;) {
      steps[axis] = view.strides[axis] - rewind;
      rewind += view.strides[axis] * (sizes[axis] - 1);
    }
  }

  KnownTensor tensor;
  ScalarProgram::Lanes *lanes;
  int64_t offset;
  /// How the offset changes when a loop advances and those inside it restart.
  SmallVector<int64_t> steps;
};

/// Runs the body of a generic on as many points at a time as are independent.
class GenericRun {
public:
  GenericRun(linalg::GenericOp op, Environment &environment)
      : op(op), environment(environment), program(environment), sizes(op.getStaticLoopRanges()),
        point(sizes.size()), accumulates(!asParallel(op)) {}

  Known run() {
    auto type = cast<RankedTensorType>(op.getType(0));
    if (!ShapedType::isStaticShape(sizes) ||
        (accumulates && takesTooLong(type.clone(ArrayRef<int64_t>()), sizes)))
      return std::nullopt;
    for (OpOperand &operand : op->getOpOperands()) {
      std::optional<StridedView> view =
          viewThrough(op.getMatchingIndexingMap(&operand), op.getShape(&operand));
      Known tensor =
          op.isDpsInit(&operand) ? start(operand.get()) : environment.find(operand.get());
      if (!view || !tensor)
        return std::nullopt;
      if (!accumulates && isCopy(op))
        return gatherBox(type, *tensor, *view, sizes);
      cursors.emplace_back(std::move(*tensor), *view, sizes,
                           program.addInput(op.getMatchingBlockArgument(&operand)));
    }
    for (auto index : op.getBody()->getOps<linalg::IndexOp>())
      indices.emplace_back(index.getDim(), &program.addInput(index));
    const ScalarProgram::Lanes *yielded = program.addResult(yieldedBy(*op.getBody()));
    return yielded && runLoops(*yielded) ? Known(std::move(cursors.back().tensor)) : std::nullopt;
  }

private:
  /// The result before the first point.
  Known start(Value init) {
    if (!accumulates)
      return KnownTensor(init.getType());
    if (auto fill = init.getDefiningOp<linalg::FillOp>())
      return filledWith(fill.value(), init.getType(), environment);
    Known initial = environment.find(init);
    return initial ? Known(initial->clone()) : std::nullopt;
  }

  /// Gives the next `count` points a lane each.
  void loadLanes(int64_t count) {
    for (int64_t lane = 0; lane < count; ++lane) {
      destinations[lane] = cursors.back().offset;
      for (auto [axis, lanes] : indices)
        (*lanes)[lane].integer = point[axis];
      int grown = advance(point, sizes);
      for (Cursor &cursor : cursors) {
        (*cursor.lanes)[lane] = cursor.tensor[cursor.offset];
        cursor.offset += grown < 0 ? 0 : cursor.steps[grown];
      }
    }
  }

  bool runLoops(const ScalarProgram::Lanes &yielded) {
    Cursor &output = cursors.back();
    // The body of a sum is run from zero, which gives its terms, and those are added in f64.
    std::vector<double> totals = isFloatSum(op) ? output.tensor.numbers() : std::vector<double>();
    for (int64_t left = llvm::product_of(sizes); left > 0;) {
      int64_t count = accumulates && totals.empty() ? 1 : std::min(left, ScalarProgram::kLanes);
      loadLanes(count);
      if (!totals.empty())
        llvm::fill(*output.lanes, Element{.real = 0});
      if (!program.run(count))
        return false;
      for (int64_t lane = 0; lane < count; ++lane) {
        Element value = yielded[lane];
        if (!totals.empty())
          value.real = totals[destinations[lane]] += value.real;
        output.tensor.set(destinations[lane], value);
      }
      left -= count;
    }
    return true;
  }

  linalg::GenericOp op;
  Environment &environment;
  ScalarProgram program;
  SmallVector<int64_t> sizes, point;
  bool accumulates;
  /// The inputs, then the result.
  SmallVector<Cursor, 0> cursors;
  /// The lanes of each `linalg.index`, by its loop.
  SmallVector<std::pair<uint64_t, ScalarProgram::Lanes *>> indices;
  /// Where in the result each lane's value goes.
  std::array<int64_t, ScalarProgram::kLanes> destinations{};
};

std::optional<StridedView> viewOfSlice(OffsetSizeAndStrideOpInterface op, Value whole) {
  if (!op.getOffsets().empty() || !op.getSizes().empty() || !op.getStrides().empty())
    return std::nullopt;
  StridedView view = StridedView::ofWhole(shapeOf(whole));
  for (auto [stride, offset, step] :
       llvm::zip(view.strides, op.getStaticOffsets(), op.getStaticStrides())) {
    view.offset += offset * stride;
    stride *= step;
  }
  return view;
}

Known evaluatePad(tensor::PadOp op, const KnownTensor &source, Environment &environment) {
  auto isNegative = [](int64_t amount) { return amount < 0; };
  if (llvm::any_of(op.getStaticLow(), isNegative) || llvm::any_of(op.getStaticHigh(), isNegative))
    return std::nullopt;
  Known result = filledWith(op.getConstantPaddingValue(), op.getType(), environment);
  StridedView inside = StridedView::ofWhole(shapeOf(op));
  inside.offset = linearize(op.getStaticLow(), inside.strides);
  ArrayRef<int64_t> sizes = shapeOf(op.getSource());
  if (result)
    result->copy(inside, source, StridedView::ofWhole(sizes), sizes);
  return result;
}

Known evaluateConcat(tensor::ConcatOp op, Environment &environment) {
  KnownTensor result(op.getType());
  StridedView to = StridedView::ofWhole(shapeOf(op));
  for (Value input : op.getInputs()) {
    Known part = environment.find(input);
    if (!part)
      return std::nullopt;
    ArrayRef<int64_t> sizes = shapeOf(input);
    result.copy(to, *part, StridedView::ofWhole(sizes), sizes);
    to.offset += sizes[op.getDim()] * to.strides[op.getDim()];
  }
  return result;
}

/// An operation that rearranges the elements of its first operand.
Known evaluateMovement(Operation *op, RankedTensorType type, Environment &environment) {
  Value operand = op->getOperand(0);
  Known source = environment.find(operand);
  if (!source)
    return std::nullopt;
  if (auto transpose = dyn_cast<linalg::TransposeOp>(op)) {
    StridedView from = StridedView::ofWhole(shapeOf(operand));
    applyPermutationToVector(from.strides, transpose.getPermutation());
    return gatherBox(type, *source, from, type.getShape());
  }
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    std::optional<StridedView> from = viewOfSlice(slice, operand);
    return from ? Known(gatherBox(type, *source, *from, slice.getStaticSizes())) : std::nullopt;
  }
  if (auto pad = dyn_cast<tensor::PadOp>(op))
    return evaluatePad(pad, *source, environment);
  // A reshape keeps the order.
  return source;
}

/// The operands of an accumulating operation as numbers. Double holds every sum of integer
/// products that an accumulator may.
struct Operand {
  Operand(Value value, Environment &environment)
      : shape(shapeOf(value)), strides(StridedView::ofWhole(shape).strides),
        numbers(environment.find(value)->numbers()) {}
  double operator()(ArrayRef<int64_t> point) const { return numbers[linearize(point, strides)]; }

  ArrayRef<int64_t> shape;
  SmallVector<int64_t> strides;
  std::vector<double> numbers;
};

KnownTensor tabulate(RankedTensorType type, function_ref<double(ArrayRef<int64_t>)> element) {
  KnownTensor result(type);
  bool isReal = isa<FloatType>(type.getElementType());
  SmallVector<int64_t> point(type.getRank());
  for (int64_t i = 0; i < result.size(); ++i, advance(point, type.getShape())) {
    double number = element(point);
    result.set(i,
               isReal ? Element{.real = number} : Element{.integer = static_cast<int64_t>(number)});
  }
  return result;
}

Known evaluateMatmul(nn::MatmulOp op, RankedTensorType type, Environment &environment) {
  int64_t depth = shapeOf(op.getInput()).back();
  if (takesTooLong(type, depth))
    return std::nullopt;
  Operand input(op.getInput(), environment);
  Operand weights(op.getWeights(), environment);
  std::vector<double> bias =
      op.getBias() ? environment.find(op.getBias())->numbers() : std::vector<double>();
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
    return at >= 0 && at % spread[i] == 0 && place[axis] < shapeOf(op.getInput())[axis];
  };
  for (int64_t y = 0; y < window[0]; ++y)
    for (int64_t x = 0; x < window[1]; ++x)
      if (lands(0, axes.height, y) && lands(1, axes.width, x))
        visit(y, x, MutableArrayRef<int64_t>(place));
}

Known evaluateConv(nn::ConvOp op, RankedTensorType type, Environment &environment) {
  ArrayRef<int64_t> shape = shapeOf(op.getWeights());
  if (takesTooLong(type, shape.drop_front()))
    return std::nullopt;
  Operand input(op.getInput(), environment);
  Operand weights(op.getWeights(), environment);
  std::vector<double> bias =
      op.getBias() ? environment.find(op.getBias())->numbers() : std::vector<double>();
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

Known evaluatePool(nn::PoolOp op, RankedTensorType type, Environment &environment) {
  Operand input(op.getInput(), environment);
  ArrayRef<int64_t> window =
      op.getWindow().value_or(input.shape.slice(nn::ImageAxes::of(op.getLayout()).height, 2));
  if (takesTooLong(type, window))
    return std::nullopt;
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

/// Whether `op` is a plain float accumulation of known numbers.
bool accumulatesNumbers(nn::AccumulatingOpInterface op, Environment &environment) {
  return op.getEpilogue().empty() && isa<FloatType>(op.getAccumulatorType()) &&
         llvm::all_of(op->getOperands().drop_back(), [&](Value operand) {
           Known known = environment.find(operand);
           return known && !known->hasSymbols();
         });
}

} // namespace

Known evaluate(OpResult result, Environment &environment) {
  auto type = dyn_cast<RankedTensorType>(result.getType());
  if (!type)
    return result.getType().isIntOrIndexOrFloat()
               ? filledWith(result, result.getType(), environment)
               : std::nullopt;
  Operation *op = result.getOwner();
  if (auto sequential = dyn_cast<nn::SequentialOp>(op))
    return runSequential(sequential, result.getResultNumber(), environment);
  auto accumulating = dyn_cast<nn::AccumulatingOpInterface>(op);
  if (op->getNumResults() != 1 || (accumulating && !accumulatesNumbers(accumulating, environment)))
    return std::nullopt;
  return TypeSwitch<Operation *, Known>(op)
      .Case([&](arith::ConstantOp) { return environment.find(result); })
      .Case([&](linalg::FillOp fill) { return filledWith(fill.value(), type, environment); })
      .Case([&](linalg::GenericOp generic) { return GenericRun(generic, environment).run(); })
      .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ExtractSliceOp, tensor::PadOp,
            linalg::TransposeOp>(
          [&](Operation *) { return evaluateMovement(op, type, environment); })
      .Case([&](tensor::ConcatOp concat) { return evaluateConcat(concat, environment); })
      .Case([&](nn::MatmulOp matmul) { return evaluateMatmul(matmul, type, environment); })
      .Case([&](nn::ConvOp conv) { return evaluateConv(conv, type, environment); })
      .Case([&](nn::PoolOp pool) { return evaluatePool(pool, type, environment); })
      .Default(Known());
}

} // namespace ferrule
