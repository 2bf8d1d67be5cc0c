#include "analysis/Sources.h"
#include "analysis/Sums.h"
#include "loop/support/BlockedSum.h"
#include "loop/support/Epilogue.h"
#include "loop/tile/Passes.h"
#include "target/Kernels.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_TILEDISPATCHPASS
#include "loop/tile/Passes.h.inc"

namespace {

using loop::TileKind;

/// An epilogue is unrolled, so that it works on registers, up to this many operations in all.
/// Beyond that a loop over the stack is as fast, and far smaller.
constexpr int64_t kMostUnrolledOps = 160;
/// One pixel's few vectors are unrolled even so, which keeps per-channel constants in registers.
constexpr int64_t kMostUnrolledVectors = 4;
/// A reduction this long hides its epilogue either way.
constexpr int64_t kLongReduction = 96;
/// The terms in one block of a sum that is too long for one accumulator.
constexpr int64_t kPoolBlockTerms = 256;
constexpr int64_t kContractionBlockTerms = 2048;

bool hasUnitStride(Value view, size_t axis) {
  auto type = cast<MemRefType>(view.getType());
  return type.getDimSize(axis) == 1 || type.getStridesAndOffset().first[axis] == 1;
}

StringAttr findMicrokernel(loop::TileOp tile, const KernelTable &kernels) {
  llvm::Expected<const Kernel &> kernel = kernels.forTile(tile);
  if (kernel)
    return StringAttr::get(tile.getContext(), kernel->name);
  recordDecline(tile, tile.getLoc(), "runs as plain loops: " + llvm::toString(kernel.takeError()));
  return {};
}

/// Moves the view's offset out of the tile's function, into a pointer that its caller computes.
View rebase(LoopBuilder &b, Value buffer, StringRef name) {
  View view = View::of(b, buffer);
  if (!view)
    return view;
  if (auto constant = view.root.getDefiningOp<memref::GetGlobalOp>())
    setNameHint(constant, name);
  view.root = loop::PointerOp::create(b, view.root, b.value(view.offset));
  view.offset = b.constant(0);
  setNameHint(view.root.getDefiningOp(), name);
  return view;
}

bool shouldUnroll(loop::TileOp tile, int64_t vectors) {
  MemRefType output = tile.getOutput().getType();
  int64_t ops = tile.getEpilogue().empty()
                    ? 1
                    : llvm::count_if(tile.getEpilogue().front(), [](Operation &op) {
                        return !op.hasTrait<OpTrait::ConstantLike>();
                      });
  bool hasCostlyOp = llvm::any_of(tile.getEpilogue().getOps(), [](Operation &op) {
    return isa<math::MathDialect>(op.getDialect());
  });
  ArrayRef<int64_t> steps = tile.getWeights() ? tile.getWeights().getType().getShape().take_front(3)
                                              : ArrayRef<int64_t>();
  bool isLong = tile.getBlockFormat() || ShapedType::isDynamicShape(steps) ||
                ShapedType::getNumElements(steps) >= kLongReduction;
  return !isLong && !hasCostlyOp &&
         ops * output.getDimSize(0) * output.getDimSize(1) * vectors <= kMostUnrolledOps;
}

/// What a microkernel reads.
struct KernelOperands {
  View input, weights, zeroPoints, bias, inputScales;
  bool hasBlocks;
  Indices prefetch;

  /// The axes of the input that the tile reduces.
  [[nodiscard]] ArrayRef<Index> extents(TileKind kind) const {
    return ArrayRef(input.sizes).slice(2, kind == TileKind::Matmul ? 3 : 2);
  }

  /// The operands for a block of a float sum's terms.
  [[nodiscard]] KernelOperands block(TileKind kind, ArrayRef<Index> begins,
                                     ArrayRef<Index> counts) const {
    KernelOperands part = *this;
    if (hasBlocks) {
      // The weights that share a scale are few enough never to be parted.
      part.input = input.slice(3, begins[1], counts[1]);
      part.weights = weights.slice(1, begins[1], counts[1]);
      part.inputScales = inputScales.slice(1, begins[1], counts[1]);
      return part;
    }
    for (auto [axis, begin, count] : llvm::enumerate(begins, counts)) {
      part.input = part.input.slice(2 + axis, begin, count);
      if (weights)
        part.weights = part.weights.slice(kind == TileKind::Matmul ? axis : 2 - axis, begin, count);
    }
    if (!prefetch.empty()) {
      Index skipped = part.weights.offset - weights.offset;
      part.prefetch[0] = prefetch[0] + skipped.floorDiv(weights.strides[2]) * prefetch[1] - skipped;
    }
    return part;
  }
};

/// The most terms that one accumulator should take, if `tile` adds floats and may have more.
std::optional<int64_t> exceededLimit(LoopBuilder &b, loop::TileOp tile, Index terms) {
  int64_t limit = tile.getWeights() ? kLongestPlainContraction : kLongestPlainSum;
  bool isLong = tile.getAccumulatorType().isF32() && tile.getKind() != TileKind::Max &&
                !b.isAtMost(terms, b.constant(limit));
  return isLong ? std::optional(limit) : std::nullopt;
}

void dispatch(loop::TileOp tile, const VectorUnit &unit, const KernelTable &kernels) {
  LoopBuilder b(tile);
  StringAttr microkernel = findMicrokernel(tile, kernels);
  KernelOperands operands{rebase(b, tile.getInput(), "input"),
                          rebase(b, tile.getWeights(), "weights"),
                          rebase(b, tile.getWeightZeroPoints(), "zero_points"),
                          rebase(b, tile.getBias(), "bias"),
                          rebase(b, tile.getInputScales(), "input_scales"),
                          tile.getBlockFormat().has_value()};
  // A sum in place reads through the pointer that it writes, since pointers are restricted.
  View written = View::of(b, tile.getOutput());
  auto extras = llvm::map_to_vector(tile.getExtras(), [&](Value extra) {
    View view = View::of(b, extra);
    bool isInPlace = view.root == written.root && equals(view.offset - written.offset, 0);
    return isInPlace ? View{{}, b.constant(0), view.sizes, view.strides}
                     : rebase(b, extra, "operand");
  });
  View output = rebase(b, tile.getOutput(), "output");
  for (View &extra : extras)
    extra.root = extra ? extra.root : output.root;
  for (size_t axis : {2, 3})
    operands.input.sizes[axis] = b.let(axis == 2 ? "taps_y" : "taps_x", operands.input.sizes[axis]);
  Indices skip(2, b.constant(0));
  for (auto [first, operand] : llvm::zip(skip, tile.getSkip()))
    first = b.let("skip", b.index(operand));
  for (Value operand : tile.getPrefetch())
    operands.prefetch.push_back(b.let("ahead", b.index(operand)));

  MemRefType shape = tile.getOutput().getType();
  // A symbolic channel count is the last, partial vector of a panel.
  int64_t channels = shape.isDynamicDim(2) ? b.bounds(output.sizes[2]).value_or(Interval{}).max
                                           : shape.getDimSize(2);
  int64_t vectors = llvm::divideCeilSigned(channels, unit.lanes);
  std::string name;
  llvm::raw_string_ostream(name) << stringifyTileKind(tile.getKind()) << "_"
                                 << getElementTypeOrSelf(tile.getInput())
                                 << (operands.hasBlocks ? "_blocks_" : "_") << shape.getDimSize(0)
                                 << "x" << shape.getDimSize(1) << "x" << channels;
  b.setInsertionPointToStart(loop::ScopeOp::create(b, name).getBody());

  Index terms = b.product(operands.extents(tile.getKind()));
  // Plain loops keep a long sum accurate by themselves.
  std::optional<int64_t> limit = microkernel ? exceededLimit(b, tile, terms) : std::nullopt;
  // Each block would start from the bias, so a long sum gets it at the end.
  View lateBias = limit ? std::exchange(operands.bias, View()) : View();
  bool storesDirectly = !limit && tile.getEpilogue().empty() && tile.getSkip().empty() &&
                        hasUnitStride(tile.getOutput(), 2);
  View sums = output;
  if (!storesDirectly) {
    SmallVector<int64_t> padded{shape.getDimSize(0), shape.getDimSize(1), vectors * unit.lanes};
    auto slots = memref::AllocaOp::create(b, MemRefType::get(padded, tile.getAccumulatorType()));
    setNameHint(slots, "sums");
    sums = View::of(b, slots).slice(2, b.constant(0), output.sizes[2]);
  }
  auto callKernel = [&](const KernelOperands &with) {
    auto prefetch = llvm::map_to_vector(with.prefetch, [&](Index index) { return b.value(index); });
    Value zeroPoints = with.zeroPoints.materialize(b);
    Value inputScales = with.inputScales.materialize(b);
    auto reduction = loop::TileOp::create(b, tile.getKind(), with.input.materialize(b),
                                          with.weights.materialize(b), with.bias.materialize(b),
                                          sums.materialize(b));
    if (zeroPoints)
      reduction.getWeightZeroPointsMutable().assign(zeroPoints);
    if (inputScales)
      reduction.getInputScalesMutable().assign(inputScales);
    reduction.setWeightFloatAttr(tile.getWeightFloatAttr());
    reduction.setWeightBoundAttr(tile.getWeightBoundAttr());
    reduction.setShortSumAttr(tile.getShortSumAttr());
    reduction.setBlockFormatAttr(tile.getBlockFormatAttr());
    reduction.getPrefetchMutable().assign(prefetch);
    reduction.setInputUnsigned(tile.getInputUnsigned());
    reduction.setInputZeroPointAttr(tile.getInputZeroPointAttr());
    reduction.setMicrokernelAttr(microkernel);
    reduction.setPaddedOutput(!storesDirectly);
  };
  auto callOnBlocks = [&] {
    sumInBlocks(b, sums.root, operands.extents(tile.getKind()),
                tile.getWeights() ? kContractionBlockTerms : kPoolBlockTerms,
                [&](ArrayRef<Index> begins, ArrayRef<Index> counts) {
                  callKernel(operands.block(tile.getKind(), begins, counts));
                });
  };
  if (limit)
    b.ifLess(b.constant(*limit), terms, callOnBlocks, [&] { callKernel(operands); });
  else
    callKernel(operands);

  if (!storesDirectly) {
    bool unrolls = shouldUnroll(tile, vectors);
    auto overPixels = [&](size_t axis, function_ref<void(Index)> body) {
      if (equals(output.sizes[axis], 1))
        return body(b.constant(0));
      StringRef variable = axis == 0 ? "row" : "column";
      if (!unrolls) {
        b.forLoop(variable, skip[axis], output.sizes[axis], 1, body);
        return;
      }
      mark::kUnroll.set(b.forLoop(variable, b.constant(0), output.sizes[axis], 1, [&](Index at) {
        b.ifLess(skip[axis], at + 1, [&] { body(at); });
      }));
    };
    overPixels(0, [&](Index row) {
      overPixels(1, [&](Index column) {
        scf::ForOp loop = b.forLoop("n", b.constant(0), output.sizes[2], 1, [&](Index n) {
          Indices at{row, column, n};
          Value sum = sums.load(b, at);
          if (lateBias)
            sum = arith::AddFOp::create(b, sum, lateBias.load(b, n));
          output.store(b, applyEpilogue(b, tile, sum, extras, at), at);
        });
        mark::kVectorize.set(loop);
        if (unrolls || (unit.lanes > 1 && vectors <= kMostUnrolledVectors))
          mark::kUnroll.set(loop);
      });
    });
  }
  tile.erase();
}

struct TileDispatch : impl::TileDispatchPassBase<TileDispatch> {
  void runOnOperation() override {
    VectorUnit unit = Target::of(getOperation()).vector;
    SmallVector<loop::TileOp> tiles;
    getOperation().walk([&](loop::TileOp tile) {
      if (!tile.getMicrokernel())
        tiles.push_back(tile);
    });
    KernelTable kernels(unit);
    for (loop::TileOp tile : tiles)
      dispatch(tile, unit, kernels);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
