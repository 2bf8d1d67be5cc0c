#include "target/Kernels.h"

#include "ferrule_tile_limits.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace ferrule {
namespace {

using loop::TileKind;

constexpr KernelElement kF32{true, 32}, kI8{false, 8}, kI16{false, 16}, kI32{false, 32},
    kI64{false, 64};
constexpr int64_t kNoLimit = INT64_MAX;
constexpr TileLimits kRegisterTile{kNoLimit, kNoLimit, kNoLimit, FR_TILE_VECTORS};
constexpr TileLimits kOnePixel{1, 1, kNoLimit, FR_TILE_VECTORS};
constexpr TileLimits kWideTile{1, FR_WIDE_COLUMNS, FR_WIDE_CHANNELS, kNoLimit};

std::vector<Kernel> kernelsOf(const VectorUnit &unit) {
  using enum KernelArgument;
  const WeightLayout dotWeights{.value = {false, unit.dot.weightBits},
                                .stored = {false, unit.dot.weightBits},
                                .group = unit.dot.group,
                                .needsPadding = true};
  WeightLayout matmulWeights = dotWeights;
  matmulWeights.takesBound = unit.dot.pairsSteps;
  const WeightLayout wideWeights =
      unit.multipliesHalfwords
          ? WeightLayout{.value = kI16, .group = 2, .needsPadding = true, .takesBound = true}
          : WeightLayout{kI16};
  WeightLayout depthwiseWeights = dotWeights;
  if (!unit.dot.servesDepthwise)
    depthwiseWeights.group = 1;
  const int64_t laneSteps = unit.multipliesByLane ? unit.lanes : 1;
  const TileLimits square{FR_MOST_POINTS, FR_MOST_POINTS, unit.lanes, kNoLimit};
  // clang-format off
  std::vector<Kernel> rows{
      {.name = "fr_tile_matmul_f32", .kind = TileKind::Matmul, .input = kF32, .accumulator = kF32,
       .weights = {kF32}, .takesStridedInput = true, .arguments = {Input, Weights, Bias, Output},
       .limits = kRegisterTile, .stepsAtOnce = laneSteps},
      {.name = "fr_tile_matmul_f32_i8", .kind = TileKind::Matmul, .input = kF32,
       .accumulator = kF32, .weights = {kI8}, .takesStridedInput = true,
       .arguments = {Input, Weights, Bias, Output}, .limits = kRegisterTile,
       .stepsAtOnce = laneSteps},
      {.name = "fr_tile_matmul_f32_i8z", .kind = TileKind::Matmul, .input = kF32,
       .accumulator = kF32, .weights = {.value = kI8, .hasZeroPoints = true},
       .takesStridedInput = true, .arguments = {Input, Weights, WeightZeroPoints, Bias, Output},
       .limits = kRegisterTile, .stepsAtOnce = laneSteps},
      {.name = "fr_tile_matmul_f32_half", .kind = TileKind::Matmul, .input = kF32,
       .accumulator = kF32, .weights = {kI16}, .takesStridedInput = true,
       .arguments = {Input, Weights, Bias, Output}, .limits = kRegisterTile,
       .stepsAtOnce = laneSteps},
      {.name = "fr_tile_matmul_f32_blocks", .kind = TileKind::Matmul, .input = kF32,
       .accumulator = kF32, .weights = {.value = kI8, .isInBlocks = true},
       .arguments = {Input, Weights, Bias, Output}, .limits = kRegisterTile},
      {.name = "fr_tile_matmul_i8_blocks", .kind = TileKind::Matmul, .input = kI8,
       .accumulator = kF32, .weights = {.value = kI8, .isInBlocks = true},
       .arguments = {Input, InputScales, Weights, Bias, Output}, .limits = kRegisterTile},
      {.name = "fr_tile_matmul_i8", .kind = TileKind::Matmul, .input = kI8, .accumulator = kI32,
       .weights = matmulWeights, .inputForm = KernelInput::CentredInPreferredSign,
       .arguments = {Input, Weights, Bias, Output}, .limits = kRegisterTile,
       .scratchRegisters = unit.dot.scratchRegisters,
       .instructionsPerStep = unit.dot.pairsSteps ? 1.5 : 1,
       .stepsAtOnce = unit.dot.pairsSteps ? 2 : laneSteps},
      {.name = "fr_tile_matmul_i16", .kind = TileKind::Matmul, .input = kI16, .accumulator = kI64,
       .weights = wideWeights, .inputForm = KernelInput::Centred,
       .arguments = {Input, Weights, Bias, Output},
       .limits = unit.multipliesHalfwords ? kRegisterTile : kWideTile,
       .usesRegisters = unit.multipliesHalfwords, .scratchRegisters = 1, .instructionsPerStep = 2,
       .registersPerSum = 2},

      {.name = "fr_tile_depthwise_f32", .kind = TileKind::Depthwise, .input = kF32,
       .accumulator = kF32, .weights = {kF32}, .arguments = {Input, Weights, Bias, Output},
       .limits = kRegisterTile},
      {.name = "fr_tile_depthwise_i8", .kind = TileKind::Depthwise, .input = kI8,
       .accumulator = kI32, .weights = depthwiseWeights,
       .inputForm = KernelInput::CentredInPreferredSign,
       .arguments = {Input, Weights, Bias, Output}, .limits = kRegisterTile},
      {.name = "fr_tile_depthwise_i16", .kind = TileKind::Depthwise, .input = kI16,
       .accumulator = kI64, .weights = {kI16}, .inputForm = KernelInput::Centred,
       .arguments = {Input, Weights, Bias, Output}, .limits = kWideTile, .usesRegisters = false},

      {.name = "fr_tile_max_f32", .kind = TileKind::Max, .input = kF32, .accumulator = kF32,
       .arguments = {Input, Output}, .limits = kOnePixel},
      {.name = "fr_tile_max_i8", .kind = TileKind::Max, .input = kI8, .accumulator = kI8,
       .arguments = {Input, Output}, .limits = kOnePixel},
      {.name = "fr_tile_sum_f32", .kind = TileKind::Sum, .input = kF32, .accumulator = kF32,
       .arguments = {Input, Output}, .limits = kOnePixel},
      {.name = "fr_tile_sum_i8", .kind = TileKind::Sum, .input = kI8, .accumulator = kI32,
       .arguments = {Input, Output}, .limits = kOnePixel},

      {.name = "fr_tile_winograd_input_f32", .kind = TileKind::WinogradInput, .input = kF32,
       .accumulator = kF32, .arguments = {Input, Output}, .limits = square},
      {.name = "fr_tile_winograd_output_f32", .kind = TileKind::WinogradOutput, .input = kF32,
       .accumulator = kF32, .arguments = {Input, Bias, Output}, .limits = square},
  };
  if (unit.dot.hasShortSums)
    rows.insert(rows.begin(),
      {.name = "fr_tile_matmul_i8_small", .kind = TileKind::Matmul, .input = kI8, .accumulator = kI32,
       .weights = {.value = kI8, .group = 4, .needsPadding = true, .needsShortSums = true},
       .inputForm = KernelInput::CentredInPreferredSign, .arguments = {Input, Weights, Bias, Output},
       .limits = kRegisterTile, .scratchRegisters = 5,
       // Two steps are three multiplies and two sums, which together share three ports.
       .instructionsPerStep = 5.0 / 3, .reloadsWeights = true});
  // Where bytes are multiplied as halfwords anyway, Winograd's wider operands cost nothing.
  if (unit.multipliesHalfwords && unit.dot.weightBits == 16)
    rows.insert(rows.end(), {
      {.name = "fr_tile_winograd_input_i8", .kind = TileKind::WinogradInput, .input = kI8,
       .accumulator = kI16, .inputForm = KernelInput::CentredInPreferredSign,
       .arguments = {Input, Output},
       .limits = {FR_MOST_POINTS, FR_MOST_POINTS, FR_WINOGRAD_BYTES, kNoLimit}},
      {.name = "fr_tile_matmul_i16_wrapping", .kind = TileKind::Matmul, .input = kI16,
       .accumulator = kI32, .weights = {.value = kI16, .group = 2, .needsPadding = true},
       .inputForm = KernelInput::CentredAndSigned, .arguments = {Input, Weights, Bias, Output},
       .limits = kRegisterTile, .scratchRegisters = 1},
      {.name = "fr_tile_winograd_output_i32", .kind = TileKind::WinogradOutput, .input = kI32,
       .accumulator = kI32, .arguments = {Input, Bias, Output}, .limits = square}});
  // clang-format on
  return rows;
}

/// Everything but the type of the weights, which packing may change.
bool computes(const Kernel &kernel, const KernelTypes &types) {
  return kernel.kind == types.kind && kernel.input.is(types.input) &&
         kernel.accumulator.is(types.accumulator) &&
         kernel.weights.hasZeroPoints == types.hasWeightZeroPoints &&
         kernel.weights.isInBlocks == types.hasBlocks &&
         (!kernel.weights.needsShortSums || types.hasShortSums);
}

bool canPackFor(const WeightLayout &layout, Type weights) {
  return layout.value.is(weights) || (!layout.value.isFloat && weights.isSignlessInteger() &&
                                      weights.getIntOrFloatBitWidth() < layout.value.bits);
}

bool readsUnpacked(const WeightLayout &layout, Type weights) {
  return layout.stored.is(weights) && layout.group == 1 && !layout.needsPadding;
}

bool hasAdjacentElements(Value view, size_t axis, int64_t stride = 1) {
  auto type = cast<MemRefType>(view.getType());
  return type.getDimSize(axis) == 1 || type.getStridesAndOffset().first[axis] == stride;
}

} // namespace

bool KernelElement::is(Type type) const {
  if (!type)
    return bits == 0;
  return isFloat ? type.isF32() && bits == 32 : type.isInteger(bits);
}

Type KernelElement::in(MLIRContext *context) const {
  return isFloat ? Type(Float32Type::get(context)) : IntegerType::get(context, bits);
}

KernelTable::KernelTable(const VectorUnit &unit) : unit(unit), rows(kernelsOf(unit)) {}

Kernel KernelTable::forLayer(const KernelTypes &types, bool canPack) const {
  for (const Kernel &kernel : rows)
    if (computes(kernel, types) && (canPack ? canPackFor(kernel.weights, types.weights)
                                            : readsUnpacked(kernel.weights, types.weights)))
      return kernel;
  return {.kind = types.kind, .limits = kWideTile, .usesRegisters = false};
}

llvm::Expected<const Kernel &> KernelTable::forTile(loop::TileOp tile) const {
  auto kernel = llvm::find_if(rows, [&](const Kernel &row) { return takesOperands(row, tile); });
  if (kernel == rows.end())
    return llvm::createStringError("no kernel takes its types and zero point");
  if (StringRef obstacle = obstacleInShape(*kernel, tile); !obstacle.empty())
    return llvm::createStringError(obstacle);
  return *kernel;
}

bool KernelTable::takesOperands(const Kernel &kernel, loop::TileOp tile) const {
  MemRefType weights = tile.getWeights() ? tile.getWeights().getType() : MemRefType();
  KernelTypes types{tile.getKind(),
                    getElementTypeOrSelf(tile.getInput()),
                    weights ? weights.getElementType() : Type(),
                    tile.getAccumulatorType(),
                    static_cast<bool>(tile.getWeightZeroPoints()),
                    tile.getBlockFormat().has_value(),
                    tile.getShortSum().has_value()};
  if (!computes(kernel, types) || !kernel.weights.stored.is(types.weights) ||
      (weights && !types.hasBlocks && weights.getDimSize(4) != kernel.weights.group))
    return false;
  if (kernel.inputForm != KernelInput::AsItIs && tile.getInputZeroPoint() != 0)
    return false;
  if (kernel.inputForm == KernelInput::CentredAndSigned)
    return !tile.getInputUnsigned();
  return kernel.inputForm != KernelInput::CentredInPreferredSign ||
         tile.getInputUnsigned() == unit.dot.prefersUnsigned;
}

StringRef KernelTable::obstacleInShape(const Kernel &kernel, loop::TileOp tile) const {
  if ((!kernel.takesStridedInput && !hasAdjacentElements(tile.getInput(), 4)) ||
      (tile.getBias() && !hasAdjacentElements(tile.getBias(), 0)) ||
      (tile.getWeights() && !hasAdjacentElements(tile.getWeights(), 3, kernel.weights.group)))
    return "its channels are not adjacent in memory";
  if (kernel.weights.needsPadding && unit.lanes > 1 && !hasPaddedWeights(tile, unit.lanes))
    return "its weights do not fill whole vectors";
  if (kernel.weights.needsShortSums &&
      tile.getInput().getType().getDimSize(4) % (2 * kernel.weights.group) != 0)
    return "its depth does not fill whole pairs of steps";
  ArrayRef<int64_t> shape = tile.getOutput().getType().getShape();
  const TileLimits &most = kernel.limits;
  if (shape[0] > most.rows || shape[1] > most.columns || shape[2] > most.channels ||
      shape[0] * shape[1] * vectorsOf(tile, unit.lanes) > most.accumulators)
    return "its tile is larger than the kernel holds";
  return "";
}

int64_t vectorsOf(loop::TileOp tile, int64_t lanes) {
  return llvm::divideCeilSigned(std::max<int64_t>(1, tile.getOutput().getType().getDimSize(2)),
                                lanes);
}

bool hasPaddedWeights(loop::TileOp tile, int64_t lanes) {
  return tile.getWeights().getType().getDimSize(3) >= vectorsOf(tile, lanes) * lanes;
}

} // namespace ferrule
