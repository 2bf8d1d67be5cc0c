#include "dialect/Sources.h"
#include "loop/Epilogue.h"
#include "loop/Passes.h"
#include "target/Target.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_TILEDISPATCHPASS
#include "loop/Passes.h.inc"

namespace {

using loop::TileKind;

/// An epilogue is unrolled, so that it works on registers, up to this many operations in all.
/// Beyond that a loop over the stack is as fast, and far smaller.
constexpr int64_t kMostUnrolledOps = 160;
/// One pixel's few vectors are unrolled even so, which keeps per-channel constants in registers.
constexpr int64_t kMostUnrolledVectors = 4;
/// A reduction this long hides its epilogue either way.
constexpr int64_t kLongReduction = 96;

bool hasUnitStride(Value view, size_t axis) {
  auto type = cast<MemRefType>(view.getType());
  return type.getDimSize(axis) == 1 || type.getStridesAndOffset().first[axis] == 1;
}

/// The element types that name a microkernel of `tile`, or nothing if there is none.
StringRef microkernelTypes(loop::TileOp tile, const VectorUnit &unit) {
  Type input = getElementTypeOrSelf(tile.getInput());
  Type accumulator = tile.getAccumulatorType();
  if (accumulator.isF32()) {
    if (!tile.getWeights() || getElementTypeOrSelf(tile.getWeights()).isF32())
      return "f32";
    return tile.getKind() == TileKind::Matmul ? "f32_i8" : "";
  }
  if (!tile.getWeights()) {
    bool sums = tile.getKind() == TileKind::Sum && accumulator.isInteger(32);
    return input.isInteger(8) && (sums || tile.getKind() == TileKind::Max) ? "i8" : "";
  }
  MemRefType weights = tile.getWeights().getType();
  if (tile.getInputZeroPoint() != 0)
    return "";
  if (input.isInteger(8) && accumulator.isInteger(32) && weights.getDimSize(4) == unit.dotGroup &&
      weights.getElementType().isInteger(unit.dotWeightBits) &&
      tile.getInputUnsigned() == unit.prefersUnsignedActivations)
    return "i8";
  bool isWide =
      input.isInteger(16) && weights.getElementType().isInteger(16) && accumulator.isInteger(64);
  return isWide ? "i16" : "";
}

/// Microkernels load vectors along channels, and groups of bytes along a matmul's depth.
bool hasKernelLayout(loop::TileOp tile) {
  bool broadcastsInput = tile.getKind() == TileKind::Matmul && tile.getAccumulatorType().isF32();
  MemRefType weights = tile.getWeights() ? tile.getWeights().getType() : MemRefType();
  return (broadcastsInput || hasUnitStride(tile.getInput(), 4)) &&
         (!tile.getBias() || hasUnitStride(tile.getBias(), 0)) &&
         (!weights || weights.getDimSize(3) == 1 ||
          weights.getStridesAndOffset().first[3] == weights.getDimSize(4));
}

StringAttr findMicrokernel(loop::TileOp tile, const VectorUnit &unit) {
  StringRef types = microkernelTypes(tile, unit);
  if (!types.empty() && hasKernelLayout(tile))
    return StringAttr::get(tile.getContext(),
                           "fr_tile_" + stringifyTileKind(tile.getKind()) + "_" + types);
  recordDecline(tile, tile.getLoc(),
                types.empty() ? "runs as plain loops: no kernel takes its types and zero point"
                              : "runs as plain loops: its channels are not adjacent in memory");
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
  bool isLong =
      ShapedType::isDynamicShape(steps) || ShapedType::getNumElements(steps) >= kLongReduction;
  return !isLong && !hasCostlyOp &&
         ops * output.getDimSize(0) * output.getDimSize(1) * vectors <= kMostUnrolledOps;
}

void dispatch(loop::TileOp tile, const VectorUnit &unit) {
  LoopBuilder b(tile);
  StringAttr microkernel = findMicrokernel(tile, unit);
  View input = rebase(b, tile.getInput(), "input");
  View weights = rebase(b, tile.getWeights(), "weights");
  View bias = rebase(b, tile.getBias(), "bias");
  auto extras =
      llvm::map_to_vector(tile.getExtras(), [&](Value v) { return rebase(b, v, "operand"); });
  View output = rebase(b, tile.getOutput(), "output");
  for (size_t axis : {2, 3})
    input.sizes[axis] = b.let(axis == 2 ? "taps_y" : "taps_x", input.sizes[axis]);
  Indices skip(2, b.constant(0));
  for (auto [first, operand] : llvm::zip(skip, tile.getSkip()))
    first = b.let("skip", b.index(operand));
  auto prefetch = llvm::map_to_vector(
      tile.getPrefetch(), [&](Value operand) { return b.value(b.let("ahead", b.index(operand))); });

  MemRefType shape = tile.getOutput().getType();
  // A symbolic channel count is the last, partial vector of a panel.
  int64_t channels = shape.isDynamicDim(2) ? b.bounds(output.sizes[2]).value_or(Interval{}).max
                                           : shape.getDimSize(2);
  int64_t vectors = llvm::divideCeilSigned(channels, unit.lanes);
  std::string name;
  llvm::raw_string_ostream(name) << stringifyTileKind(tile.getKind()) << "_"
                                 << getElementTypeOrSelf(tile.getInput()) << "_"
                                 << shape.getDimSize(0) << "x" << shape.getDimSize(1) << "x"
                                 << channels;
  b.setInsertionPointToStart(loop::ScopeOp::create(b, name).getBody());

  bool storesDirectly =
      tile.getEpilogue().empty() && tile.getSkip().empty() && hasUnitStride(tile.getOutput(), 2);
  View sums = output;
  if (!storesDirectly) {
    SmallVector<int64_t> padded{shape.getDimSize(0), shape.getDimSize(1), vectors * unit.lanes};
    auto slots = memref::AllocaOp::create(b, MemRefType::get(padded, tile.getAccumulatorType()));
    setNameHint(slots, "sums");
    sums = View::of(b, slots).slice(2, b.constant(0), output.sizes[2]);
  }
  auto reduction =
      loop::TileOp::create(b, tile.getKind(), input.materialize(b), weights.materialize(b),
                           bias.materialize(b), sums.materialize(b));
  reduction.getPrefetchMutable().assign(prefetch);
  reduction.setInputUnsigned(tile.getInputUnsigned());
  reduction.setInputZeroPointAttr(tile.getInputZeroPointAttr());
  reduction.setMicrokernelAttr(microkernel);
  reduction.setPaddedOutput(!storesDirectly);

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
      b.forLoop(variable, b.constant(0), output.sizes[axis], 1, [&](Index at) {
         b.ifLess(skip[axis], at + 1, [&] { body(at); });
       })->setAttr(loop::kUnrollAttr, b.getUnitAttr());
    };
    overPixels(0, [&](Index row) {
      overPixels(1, [&](Index column) {
        scf::ForOp loop = b.forLoop("n", b.constant(0), output.sizes[2], 1, [&](Index n) {
          Indices at{row, column, n};
          output.store(b, applyEpilogue(b, tile, sums.load(b, at), extras, at), at);
        });
        loop->setAttr(loop::kVectorizeAttr, b.getUnitAttr());
        if (unrolls || (unit.lanes > 1 && vectors <= kMostUnrolledVectors))
          loop->setAttr(loop::kUnrollAttr, b.getUnitAttr());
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
    for (loop::TileOp tile : tiles)
      dispatch(tile, unit);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
