#include "import/build/GrowingStates.h"

#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "analysis/StateChecks.h"
#include "import/build/Refusal.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

class StateGrower {
public:
  StateGrower(func::FuncOp entry, Signature &signature)
      : body(entry.front()), end(body.getTerminator()), signature(signature),
        builder(entry.getContext()) {}

  /// Gives the length of the new value.
  Value append(const GrowingState &state) {
    BlockArgument storage = body.getArgument(signature.dims.size() + state.input);
    auto concat = end->getOperand(state.output).getDefiningOp<tensor::ConcatOp>();
    auto dynamic = cast<RankedTensorType>(storage.getType());
    SmallVector<int64_t> shape(dynamic.getShape());
    shape[state.axis] = state.capacity;
    storage.setType(dynamic.clone(shape));
    TensorInfo &input = signature.inputs[state.input];
    input.shape =
        AffineMap::get(0, input.shape.getNumSymbols(),
                       getAffineConstantExprs(shape, builder.getContext()), builder.getContext());
    signature.outputs[state.output].shape = input.shape;

    SmallVector<OpFoldResult> offsets(shape.size(), builder.getIndexAttr(0));
    SmallVector<OpFoldResult> ones(shape.size(), builder.getIndexAttr(1));
    auto firstRows = [&](Location loc, Value tensor, OpFoldResult count) {
      SmallVector<OpFoldResult> sizes = getAsIndexOpFoldResult(builder.getContext(), shape);
      sizes[state.axis] = count;
      return tensor::ExtractSliceOp::create(builder, loc, tensor, offsets, sizes, ones);
    };
    OpFoldResult length = body.getArgument(state.dim);
    builder.setInsertionPointToStart(&body);
    auto past = firstRows(storage.getLoc(), storage, length);
    storage.replaceAllUsesExcept(past, past);

    builder.setInsertionPoint(concat);
    Location loc = concat.getLoc();
    Value updated = storage;
    for (Value rows : concat.getInputs().drop_front()) {
      SmallVector<OpFoldResult> corner = offsets;
      SmallVector<OpFoldResult> sizes = sizesOf(builder, loc, rows);
      corner[state.axis] = length;
      updated = tensor::InsertSliceOp::create(builder, loc, rows, updated, corner, sizes, ones);
      length = affine::makeComposedFoldedAffineApply(builder, loc, symbol(0) + symbol(1),
                                                     {length, sizes[state.axis]});
    }
    end->setOperand(state.output, updated);
    concat.replaceAllUsesWith(firstRows(loc, updated, length).getResult());
    concat.erase();
    return cast<Value>(length);
  }

  /// Makes dimension `dim` a state, whose new value is `next`.
  void count(unsigned dim, Value next) {
    SymbolicDim counted = signature.dims[dim];
    std::string name = counted.name;
    auto isNamedSo = [&](const TensorInfo &other) { return other.name == name; };
    while (llvm::any_of(signature.inputs, isNamedSo) || llvm::any_of(signature.outputs, isNamedSo))
      name += "_";
    Location loc = Source{name, "state"}.toLocation(builder.getContext());
    auto type = RankedTensorType::get({}, builder.getI64Type());
    Value counter = body.addArgument(type, loc);
    TensorInfo info{name, "i64", AffineMap::get(builder.getContext())};
    info.state = name;
    info.mostRows = counted.max;
    signature.inputs.push_back(info);

    builder.setInsertionPoint(end);
    Value rows = arith::IndexCastOp::create(builder, loc, builder.getI64Type(), next);
    Value empty = tensor::EmptyOp::create(builder, loc, type, ValueRange());
    auto fill = linalg::FillOp::create(builder, loc, rows, empty);
    fill->walk([&](Operation *nested) { nested->setLoc(loc); });
    size_t place = signature.outputs.size() - (signature.outputs.back().holdsDataSizes ? 1 : 0);
    end->insertOperands(place, fill.getResult(0));
    signature.outputs.insert(signature.outputs.begin() + place, info);

    // The run checks the count first. Later stages find its bounds in these.
    builder.setInsertionPointToStart(&body);
    Value length = arith::IndexCastOp::create(builder, loc, builder.getIndexType(),
                                              tensor::ExtractOp::create(builder, loc, counter));
    auto against = [&](int64_t bound) {
      return AffineMap::get(0, 1, {symbol(0), builder.getAffineConstantExpr(bound)},
                            builder.getContext());
    };
    length = affine::AffineMaxOp::create(builder, loc, against(0), length);
    length = affine::AffineMinOp::create(builder, loc, against(counted.max), length);
    checkConditions(dim, loc);
    body.getArgument(dim).replaceAllUsesWith(length);
    body.eraseArgument(dim);
    signature.eraseDim(dim, builder.getContext());
  }

private:
  AffineExpr symbol(unsigned position) { return builder.getAffineSymbolExpr(position); }

  /// No caller gives dimension `dim`, so the run itself checks the conditions on it. It can do so
  /// for those that an empty state meets, since one that fails then means that the state is full.
  void checkConditions(unsigned dim, Location loc) {
    auto holdsUpTo = [&](AffineExpr gap, int64_t rows) {
      auto rangeOf = [&](unsigned i) {
        return Interval{signature.dims[i].min, i == dim ? rows : signature.dims[i].max};
      };
      return boundsOver(gap, 0, rangeOf).value_or(Interval{-1, 0}).min >= 0;
    };
    SmallVector<SizeCondition, 0> others;
    for (const SizeCondition &condition : signature.conditions) {
      ArrayRef<AffineExpr> gaps = condition.valid.getConstraints();
      if (llvm::none_of(gaps, [&](AffineExpr gap) { return gap.isFunctionOfSymbol(dim); })) {
        others.push_back(condition);
        continue;
      }
      for (auto [gap, isEquality] : llvm::zip(gaps, condition.valid.getEqFlags())) {
        if (!isEquality && holdsUpTo(gap, signature.dims[dim].max))
          continue;
        require(!isEquality && condition.branch.empty() && holdsUpTo(gap, 0),
                "--state: {0}, which no run can check, since '{1}' is the length of a state; give "
                "--shape ranges in which that always holds",
                condition.text, signature.dims[dim].name);
        size_t dims = signature.dims.size();
        Value spare =
            affine::AffineApplyOp::create(builder, loc, AffineMap::get(0, dims, gap),
                                          ValueRange(body.getArguments().take_front(dims)));
        Value zero = arith::ConstantIndexOp::create(builder, loc, 0);
        Value fits = arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::sge, spare, zero);
        loop::AssertOp::create(builder, loc, fits, kStateFullError, condition.text, Value());
      }
    }
    signature.conditions = others;
  }

  Block &body;
  Operation *end;
  Signature &signature;
  OpBuilder builder;
};

} // namespace

GrowingState asGrowingState(const Signature &signature, size_t input, size_t output, Value newValue,
                            Value oldValue, const Shape &newShape) {
  const TensorInfo &old = signature.inputs[input];
  std::string option = llvm::formatv("--state {0}={1}", old.name, signature.outputs[output].name);
  auto concat = newValue.getDefiningOp<tensor::ConcatOp>();
  auto type = cast<RankedTensorType>(oldValue.getType());
  require(concat && concat.getInputs().front() == oldValue && type.getNumDynamicDims() == 1 &&
              isa<AffineSymbolExpr>(old.shape.getResult(concat.getDim())),
          "{0}: a state needs a fixed shape, but for one dimension along which its new value is a "
          "Concat that starts with it; give '{1}' a size with --shape",
          option, old.name);
  size_t axis = concat.getDim();
  unsigned dim = cast<AffineSymbolExpr>(old.shape.getResult(axis)).getPosition();
  const SymbolicDim &length = signature.dims[dim];
  require(!newShape[axis].isUnbounded() && length.min == 0,
          "{0}: a state that grows starts empty and needs a bound; give dimension '{1}' a range "
          "such as 0..1023 with --shape, and a bound to what is appended",
          option, length.name);
  return {input, output, axis, dim, newShape[axis].bounds().max};
}

void growInPlace(func::FuncOp entry, Signature &signature, ArrayRef<GrowingState> states) {
  std::map<unsigned, AffineExpr> growth;
  for (const GrowingState &state : states) {
    const TensorInfo &output = signature.outputs[state.output];
    AffineExpr length = output.shape.getResult(state.axis);
    require(growth.try_emplace(state.dim, length).first->second == length,
            "--state: the states of length '{0}' grow by different amounts",
            signature.dims[state.dim].name);
  }
  StateGrower grower(entry, signature);
  // The last dimension first, so that erasing one renumbers none of the others.
  std::map<unsigned, Value, std::greater<>> lengths;
  for (const GrowingState &state : states)
    lengths[state.dim] = grower.append(state);
  for (auto [dim, next] : lengths) {
    auto hasDim = [&](const TensorInfo &tensor) { return tensor.shape.isFunctionOfSymbol(dim); };
    if (llvm::any_of(signature.inputs, hasDim))
      continue;
    if (auto *output = llvm::find_if(signature.outputs, hasDim); output != signature.outputs.end())
      refuse("--state: the shape of output '{0}' depends on '{1}', the length of a state; leave it "
             "out with --outputs",
             output->name, signature.dims[dim].name);
    grower.count(dim, next);
  }
}

} // namespace ferrule::importer
