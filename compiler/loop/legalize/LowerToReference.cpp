// The meaning of each operation, as the plainest loops that have it. Nothing here is tuned.

#include "analysis/Sums.h"
#include "ir/BlockLayout.h"
#include "ir/LibraryCall.h"
#include "ir/Sequential.h"
#include "loop/legalize/Passes.h"
#include "loop/support/BlockInput.h"
#include "loop/support/Epilogue.h"
#include "loop/support/WinogradMatrices.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERTOREFERENCEPASS
#include "loop/legalize/Passes.h.inc"

namespace {

/// The running value of one output element of an accumulating operation.
class Accumulator {
public:
  /// Each element takes in a box of terms with these `extents`.
  Accumulator(LoopBuilder &b, nn::AccumulatingOpInterface op, bool isMax, ArrayRef<Index> extents)
      : b(b), op(op), type(sumType(b, op, isMax, b.product(extents))), isMax(isMax),
        slot(View::dense(b, memref::AllocaOp::create(b, MemRefType::get({}, type)), {})),
        output(View::of(b, op.getOutput())), extras(extraViews(b, op)) {
    setNameHint(slot.root.getDefiningOp(), "accumulator");
  }

  /// Runs `reduce` for each output element from `first` on, between its bias and its epilogue.
  void forEachOutput(const View &bias, size_t channelAxis,
                     function_ref<void(ArrayRef<Index>)> reduce, ArrayRef<Index> first = {}) {
    SmallVector<LoopRange> ranges;
    for (auto [axis, size] : llvm::enumerate(output.sizes))
      ranges.push_back({"i", axis < first.size() ? size - first[axis] : size});
    b.nest(ranges, [&](ArrayRef<Index> counters) {
      Indices at(counters);
      for (auto [index, begin] : llvm::zip(at, first))
        index = index + begin;
      slot.store(b, bias ? convert(bias.load(b, at[channelAxis]), type) : identity(), {});
      reduce(at);
      Value total = convert(slot.load(b, {}), op.getAccumulatorType());
      output.store(b, applyEpilogue(b, op, total, extras, at), at);
    });
  }

  /// Takes in an element of the input, times the weights if there are any.
  void add(Value element, ArrayRef<Value> weights = {}) {
    Value sum = slot.load(b, {});
    if (isMax)
      return slot.store(b, arith::getReductionOp(maxKind(), b, b.getLoc(), sum, element), {});
    bool isFloat = isa<FloatType>(type);
    Value term = convertScalarToDtype(b, b.getLoc(), element, type, op.getInputUnsigned());
    if (op.getInputZeroPoint() != 0)
      term = arith::SubIOp::create(b, term,
                                   arith::ConstantIntOp::create(b, type, op.getInputZeroPoint()));
    using Kind = arith::AtomicRMWKind;
    for (Value weight : weights)
      term = arith::getReductionOp(isFloat ? Kind::mulf : Kind::muli, b, b.getLoc(), term,
                                   convert(weight, type));
    slot.store(
        b, arith::getReductionOp(isFloat ? Kind::addf : Kind::addi, b, b.getLoc(), sum, term), {});
  }

private:
  static Type sumType(LoopBuilder &b, nn::AccumulatingOpInterface op, bool isMax, Index terms) {
    bool isLong = !isMax && !b.isAtMost(terms, b.constant(kLongestPlainSum));
    return isLong && op.getAccumulatorType().isF32() ? b.getF64Type() : op.getAccumulatorType();
  }

  Value convert(Value value, Type to) {
    return convertScalarToDtype(b, b.getLoc(), value, to, /*isUnsignedCast=*/false);
  }

  arith::AtomicRMWKind maxKind() {
    if (isa<FloatType>(type))
      return arith::AtomicRMWKind::maximumf;
    return op.getInputUnsigned() ? arith::AtomicRMWKind::maxu : arith::AtomicRMWKind::maxs;
  }

  Value identity() {
    if (isMax)
      return arith::getIdentityValue(maxKind(), type, b, b.getLoc());
    return arith::ConstantOp::create(b, b.getZeroAttr(type));
  }

  LoopBuilder &b;
  nn::AccumulatingOpInterface op;
  Type type;
  bool isMax;
  View slot, output;
  SmallVector<View> extras;
};

/// Runs `body` with the input position under `tap` of the window at `at`, unless that is padding.
template <typename Op>
void ifInsideImage(LoopBuilder &b, Op op, const View &input, ArrayRef<int64_t> spread, Indices at,
                   ArrayRef<Index> tap, function_ref<void(Indices)> body, size_t i = 0) {
  if (i == 2)
    return body(at);
  nn::ImageAxes axes = nn::ImageAxes::of(op.getLayout());
  unsigned axis = i == 0 ? axes.height : axes.width;
  Index spreadAt = at[axis] * op.getStrides()[i] + tap[i] * op.getDilations()[i] - op.getPads()[i];
  at[axis] = spreadAt.floorDiv(spread[i]);
  b.ifLess(b.constant(-1), spreadAt, [&] {
    b.ifLess(at[axis], input.sizes[axis], [&] {
      b.ifLess(spreadAt % spread[i], b.constant(1),
               [&] { ifInsideImage(b, op, input, spread, at, tap, body, i + 1); });
    });
  });
}

/// A stored weight of `op` as the number that it stands for.
template <typename Op> Value widened(LoopBuilder &b, Op op, Value weight) {
  std::optional<Type> half = op.getWeightFloat();
  return half ? floatFromBits(b, weight, *half) : weight;
}

void lower(LoopBuilder &b, nn::ConvOp conv) {
  View input = View::of(b, conv.getInput());
  View weights = View::of(b, conv.getWeights());
  unsigned channel = nn::ImageAxes::of(conv.getLayout()).channel;
  int64_t perGroup =
      std::max<int64_t>(1, conv.getWeights().getType().getDimSize(0) / conv.getGroups());
  Accumulator accumulator(b, conv, /*isMax=*/false, ArrayRef(weights.sizes).drop_front());
  accumulator.forEachOutput(View::of(b, conv.getBias()), channel, [&](ArrayRef<Index> at) {
    b.nest({{"ky", weights.sizes[2]}, {"kx", weights.sizes[3]}}, [&](ArrayRef<Index> tap) {
      ifInsideImage(b, conv, input, conv.getInputDilations(), Indices(at), tap, [&](Indices from) {
        b.nest({{"k", weights.sizes[1]}}, [&](ArrayRef<Index> k) {
          from[channel] = at[channel].floorDiv(perGroup) * weights.sizes[1] + k[0];
          Value element = input.load(b, from);
          Value weight = weights.load(b, {at[channel], k[0], tap[0], tap[1]});
          accumulator.add(element, widened(b, conv, weight));
        });
      });
    });
  });
}

void lower(LoopBuilder &b, nn::PoolOp pool) {
  View input = View::of(b, pool.getInput());
  nn::ImageAxes axes = nn::ImageAxes::of(pool.getLayout());
  Indices window{input.sizes[axes.height], input.sizes[axes.width]};
  if (std::optional<ArrayRef<int64_t>> sizes = pool.getWindow())
    window = getAffineConstantExprs(*sizes, b.getContext());
  Accumulator accumulator(b, pool, pool.getKind() == nn::PoolKind::Max, window);
  accumulator.forEachOutput({}, axes.channel, [&](ArrayRef<Index> at) {
    b.nest({{"ky", window[0]}, {"kx", window[1]}}, [&](ArrayRef<Index> tap) {
      ifInsideImage(b, pool, input, {1, 1}, Indices(at), tap,
                    [&](const Indices &from) { accumulator.add(input.load(b, from)); });
    });
  });
}

/// An 8-bit `weight` of output channel `n`, less that channel's zero point if there are any.
Value centered(LoopBuilder &b, Value weight, const View &zeroPoints, Index n) {
  if (!zeroPoints)
    return weight;
  Value real = arith::SIToFPOp::create(b, b.getF32Type(), weight);
  return arith::SubFOp::create(b, real, zeroPoints.load(b, n));
}

void lower(LoopBuilder &b, nn::MatmulOp matmul) {
  View zeroPoints = weightZeroPoints(b, matmul);
  View input = View::of(b, matmul.getInput());
  View weights = View::of(b, matmul.getWeights());
  auto element = [&](const View &view, ArrayRef<Index> at, Index row, Index column) {
    Indices position;
    for (auto [size, index] : llvm::zip(ArrayRef(view.sizes).drop_back(2), at))
      position.push_back(equals(size, 1) ? b.constant(0) : index);
    position.append({row, column});
    return view.load(b, position);
  };
  auto reduce = [&](Accumulator &accumulator, ArrayRef<Index> at) {
    b.nest({{"k", input.sizes.back()}}, [&](ArrayRef<Index> k) {
      Value left = element(input, at, at.end()[-2], k[0]);
      Value right = widened(b, matmul, element(weights, at, k[0], at.back()));
      accumulator.add(left, centered(b, right, zeroPoints, at.back()));
    });
  };
  Accumulator accumulator(b, matmul, /*isMax=*/false, input.sizes.back());
  accumulator.forEachOutput(View::of(b, matmul.getBias()), input.rank() - 1,
                            [&](ArrayRef<Index> at) { reduce(accumulator, at); });
}

/// Takes in the products of one `row` of a `BlockInput` and column `n` of `weights`.
void addBlocks(LoopBuilder &b, Accumulator &accumulator, const BlockInput &row, const View &weights,
               const BlockLayout &layout, int64_t dealt, Index n) {
  auto byteAt = [&](ValueRange at) { return weights.load(b, b.indices(getAsOpFoldResult(at))); };
  b.nest({{"block", row.values.sizes[0]}, {"k", b.constant(layout.format.getSize())}},
         [&](ArrayRef<Index> at) {
           Value element = row.values.load(b, at);
           std::array place{b.value(n), b.value(at[0]), b.value(at[1])};
           SmallVector<Value> factors{
               layout.decode(b, place[0], place[1], place[2], dealt, byteAt)};
           if (row.scales)
             factors.push_back(row.scales.load(b, {at[0], b.constant(0)}));
           accumulator.add(element, factors);
         });
}

void lower(LoopBuilder &b, nn::BlockMatmulOp matmul) {
  View input = View::of(b, matmul.getInput());
  BlockInput blocks = BlockInput::prepare(b, matmul, input, /*usesThreads=*/false);
  View weights = View::of(b, matmul.getWeights());
  Accumulator accumulator(b, matmul, /*isMax=*/false, input.sizes.back());
  accumulator.forEachOutput(View::of(b, matmul.getBias()), input.rank() - 1,
                            [&](ArrayRef<Index> at) {
                              addBlocks(b, accumulator, blocks.at(at.drop_back()), weights,
                                        BlockLayout(matmul.getFormat()),
                                        matmul.getWeights().getType().getDimSize(0), at.back());
                            });
}

void lowerBlockTile(LoopBuilder &b, loop::TileOp tile) {
  BlockInput input{View::of(b, tile.getInput()).at(b.constant(0)),
                   View::of(b, tile.getInputScales())};
  input.values.eraseAxis(1);
  View weights = View::of(b, tile.getWeights());
  weights.eraseAxis(3);
  weights.eraseAxis(2);
  Accumulator accumulator(b, tile, /*isMax=*/false, ArrayRef(input.values.sizes).drop_front());
  auto reduce = [&](ArrayRef<Index> at) {
    addBlocks(b, accumulator, input.at(at[1]), weights, BlockLayout(tile.getBlockFormatAttr()),
              /*dealt=*/1, at[2]);
  };
  accumulator.forEachOutput(View::of(b, tile.getBias()), 2, reduce,
                            b.indices(getAsOpFoldResult(tile.getSkip())));
}

View winogradMatrix(LoopBuilder &b, loop::TileOp tile) {
  if (tile.getKind() != loop::TileKind::WinogradInput &&
      tile.getKind() != loop::TileKind::WinogradOutput)
    return {};
  int64_t points = tile.getInput().getType().getDimSize(2);
  Type element = tile.getAccumulatorType();
  ArrayRef<float> values = tile.getKind() == loop::TileKind::WinogradInput
                               ? winograd::inputMatrix(points, element.isInteger())
                               : winograd::outputMatrix(points, element.isInteger());
  auto type = MemRefType::get({std::ssize(values) / points, points}, element);
  View matrix = View::of(b, memref::AllocaOp::create(b, type));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    TypedAttr entry = element.isInteger() ? b.getIntegerAttr(element, std::lround(values[i]))
                                          : TypedAttr(b.getFloatAttr(element, values[i]));
    matrix.store(b, arith::ConstantOp::create(b, entry),
                 {b.constant(i / points), b.constant(i % points)});
  }
  return matrix;
}

void lower(LoopBuilder &b, loop::TileOp tile) {
  using loop::TileKind;
  if (tile.getBlockFormat())
    return lowerBlockTile(b, tile);
  View input = View::of(b, tile.getInput());
  View weights = View::of(b, tile.getWeights());
  View matrix = winogradMatrix(b, tile);
  int64_t group = weights ? tile.getWeights().getType().getDimSize(4) : 1;
  Index zero = b.constant(0);
  View zeroPoints = View::of(b, tile.getWeightZeroPoints());
  Accumulator accumulator(
      b, tile, tile.getKind() == TileKind::Max,
      ArrayRef(input.sizes).slice(2, tile.getKind() == TileKind::Matmul ? 3 : 2));

  auto addProducts = [&](const View &run, const View &packed, Index n) {
    Index whole = run.sizes[0].floorDiv(group) * group;
    auto addRange = [&](Index begin, Index count, Index slotShift) {
      b.nest({{"k", count}}, [&](ArrayRef<Index> k) {
        Index slot = begin + k[0] + slotShift;
        Value element = run.load(b, begin + k[0]);
        Value weight = widened(b, tile, packed.load(b, {slot.floorDiv(group), n, slot % group}));
        accumulator.add(element, centered(b, weight, zeroPoints, n));
      });
    };
    addRange(zero, whole, zero);
    // The shift is that of `loop::matmulSlot`.
    if (!equals(run.sizes[0] - whole, 0))
      addRange(whole, run.sizes[0] - whole, b.min(whole, whole + group - run.sizes[0]));
  };
  auto addTap = [&](Index r, Index c, Index n, Index i, Index j) {
    if (tile.getKind() == TileKind::Matmul)
      return addProducts(input.at({r, c, i, j}), weights.at({i, j}), n);
    Value element = input.load(b, {matrix ? zero : r, matrix ? zero : c, i, j, n});
    if (matrix)
      return accumulator.add(element, {matrix.load(b, {r, i}), matrix.load(b, {c, j})});
    if (weights)
      return accumulator.add(element, weights.load(b, {zero, j, i.floorDiv(group), n, i % group}));
    accumulator.add(element);
  };
  auto reduce = [&](ArrayRef<Index> at) {
    b.nest({{"ky", input.sizes[2]}, {"kx", input.sizes[3]}},
           [&](ArrayRef<Index> tap) { addTap(at[0], at[1], at[2], tap[0], tap[1]); });
  };
  accumulator.forEachOutput(View::of(b, tile.getBias()), 2, reduce,
                            b.indices(getAsOpFoldResult(tile.getSkip())));
}

void lowerCopy(LoopBuilder &b, Value source, Value target) {
  View from = View::of(b, source);
  View to = View::of(b, target);
  b.nest(llvm::map_to_vector(to.sizes, [](Index size) { return LoopRange{"i", size}; }),
         [&](ArrayRef<Index> at) { to.store(b, from.load(b, at), at); });
}

void lower(LoopBuilder &b, memref::CopyOp op) { lowerCopy(b, op.getSource(), op.getTarget()); }

/// A transfer that lands at once leaves nothing to wait for.
void lower(LoopBuilder &b, loop::DmaStartOp op) { lowerCopy(b, op.getSource(), op.getTarget()); }
void lower(LoopBuilder &, loop::DmaWaitOp) {}

/// The energy of the pixels of `square`, as `loop.is_balanced` defines it.
Value energyOf(LoopBuilder &b, const View &square, const View &gains) {
  View slot = View::dense(b, memref::AllocaOp::create(b, MemRefType::get({}, b.getF32Type())), {});
  slot.store(b, arith::ConstantOp::create(b, b.getF32FloatAttr(0)), {});
  b.nest(llvm::map_to_vector(square.sizes, [](Index size) { return LoopRange{"i", size}; }),
         [&](ArrayRef<Index> at) {
           Value x = square.load(b, at);
           Value squared = arith::MulFOp::create(b, x, x);
           Value term = arith::MulFOp::create(b, squared, gains.load(b, at.back()));
           slot.store(b, arith::AddFOp::create(b, slot.load(b, {}), term), {});
         });
  return slot.load(b, {});
}

void lower(LoopBuilder &b, loop::IsBalancedOp check) {
  View square = View::of(b, check.getSquare());
  View gains = View::of(b, check.getGains());
  Value all = energyOf(b, square, gains);
  Value ratio = arith::ConstantOp::create(b, check.getRatioAttr());
  Value result = math::IsFiniteOp::create(b, all);
  Index first = square.sizes[0].floorDiv(2) - 1, one = b.constant(1);
  for (int64_t pixel = 0; pixel < 4; ++pixel) {
    View middle = square.slice(0, first + pixel / 2, one).slice(1, first + pixel % 2, one);
    Value limit = arith::MulFOp::create(b, ratio, energyOf(b, middle, gains));
    Value isWithin = arith::CmpFOp::create(b, arith::CmpFPredicate::OLE, all, limit);
    result = arith::AndIOp::create(b, result, isWithin);
  }
  check.replaceAllUsesWith(result);
}

void lower(LoopBuilder &b, nn::SequentialOp op) {
  IRRewriter(b).inlineBlockBefore(op.getBody(), op, op->getOperands());
}

void lower(LoopBuilder &b, loop::LibraryCallOp call) {
  IRRewriter(b).inlineBlockBefore(call.getBody(), call);
}

void lower(LoopBuilder &b, linalg::LinalgOp op) {
  IRRewriter rewriter(b);
  // Upstream fails only on tensors, which `run` has ruled out.
  (void)linalg::linalgOpToLoops(rewriter, op);
}

bool hasKernel(Operation *op) {
  auto tile = dyn_cast<loop::TileOp>(op);
  return tile ? tile.getMicrokernel().has_value()
              : LibraryCall::marks(op) ||
                    isa<loop::LibraryCallOp, loop::IsBalancedOp, loop::DmaStartOp, loop::DmaWaitOp,
                        memref::CopyOp, linalg::FillOp>(op);
}

struct LowerToReference : impl::LowerToReferencePassBase<LowerToReference> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      if ((keepKernels && hasKernel(op)) ||
          llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>))
        return;
      TypeSwitch<Operation *>(op)
          .Case<nn::ConvOp, nn::MatmulOp, nn::BlockMatmulOp, nn::PoolOp, nn::SequentialOp,
                loop::TileOp, loop::LibraryCallOp, loop::IsBalancedOp, loop::DmaStartOp,
                loop::DmaWaitOp, memref::CopyOp, linalg::LinalgOp>([](auto typed) {
            LoopBuilder b(typed);
            lower(b, typed);
            typed->erase();
          });
    });
    if (!keepKernels)
      mark::kReference.set(getOperation());
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
