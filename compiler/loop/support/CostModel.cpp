#include "loop/support/CostModel.h"

#include "llvm/Support/MathExtras.h"

using llvm::divideCeilSigned;

namespace ferrule {
namespace {

constexpr int64_t kMostVectors = 4;
constexpr int64_t kMostTileRows = 2;
/// Scalar code leaves the C compiler registers for addresses, and room to vectorise.
constexpr int64_t kMostScalarAccumulators = 16;
/// The part of L2 that weights can keep from run to run; activations pass through the rest.
constexpr double kResidentWeightsShare = 5.0 / 8;
/// Each slot costs up to an L2's worth of arena.
constexpr int64_t kMostScratchSlots = 4;

double real(int64_t value) { return static_cast<double>(value); }

int64_t roundUp(int64_t value, int64_t unit) { return divideCeilSigned(value, unit) * unit; }

/// Sums `tileCycles(vectors)` over the tiles of a contraction.
double totalCycles(const ContractionShape &shape, int64_t rows, int64_t columns, int64_t vectors,
                   int64_t lanes, llvm::function_ref<double(int64_t)> tileCycles) {
  int64_t allVectors = divideCeilSigned(shape.channels, lanes);
  int64_t rest = allVectors % vectors;
  double perPixelTile = real(allVectors / vectors) * tileCycles(vectors);
  if (rest != 0)
    perPixelTile += tileCycles(rest);
  double perRow = shape.hasOpenColumns
                      ? (real(shape.columns) + real(columns - 1) / 2) / real(columns)
                      : real(divideCeilSigned(shape.columns, columns));
  return real(divideCeilSigned(shape.rows, rows)) * perRow * perPixelTile;
}

/// Tries every tile that `cycles` gives a cost for.
TileShape
cheapestTile(const Target &target, const Kernel &kernel, const ContractionShape &shape,
             int64_t mostRows,
             llvm::function_ref<std::optional<double>(int64_t, int64_t, int64_t)> cycles) {
  int64_t lanes = target.vector.lanes;
  int64_t mostAccumulators = std::min(
      kernel.limits.accumulators, lanes == 1 ? kMostScalarAccumulators : target.vector.registers);
  TileShape best{1, 1, lanes, INFINITY};
  for (int64_t vectors = 1;
       vectors <= std::min(kMostVectors, divideCeilSigned(shape.channels, lanes)); ++vectors)
    for (int64_t rows = 1; rows <= std::min(shape.hasStaticRows ? mostRows : 1, shape.rows); ++rows)
      for (int64_t columns = 1;
           columns <= shape.columns && rows * columns * vectors <= mostAccumulators; ++columns)
        if (std::optional<double> cost = cycles(rows, columns, vectors);
            cost && *cost < best.cycles &&
            shape.panelWidth.value_or(vectors * lanes) == vectors * lanes)
          best = {rows, columns, vectors * lanes, *cost};
  return best;
}

bool pairsSteps(const Target &target, const Kernel &kernel) {
  return target.vector.dot.pairsSteps && kernel.input.bits == 8 && kernel.stepsAtOnce > 1;
}

/// A kernel that pairs its steps takes two vectors at a time, and fills all its scratch registers.
int64_t sumsComputed(const Target &target, const Kernel &kernel, int64_t pixels, int64_t vectors) {
  if (!pairsSteps(target, kernel))
    return pixels * vectors;
  return roundUp(pixels * roundUp(vectors, 2), kernel.scratchRegisters);
}

TileShape chooseMatmulTile(const Target &target, const Kernel &kernel,
                           const ContractionShape &shape) {
  const VectorUnit &unit = target.vector;
  const CoreCosts &costs = target.costs;
  // Loads that overlap the multiplies still compete with them; this makes squarer tiles win ties.
  constexpr double kLoadPressure = 0.04;
  // A panel that is too long for L1 comes from L2, at so many cycles a vector.
  constexpr double kCyclesFromL2 = 1.6;
  // A pixel's `stepsAtOnce` take a lane each, but paired ones a whole register.
  int64_t inputLoads = pairsSteps(target, kernel) ? kernel.stepsAtOnce : 1;
  return cheapestTile(
      target, kernel, shape, kMostTileRows,
      [&](int64_t rows, int64_t columns, int64_t vectors) -> std::optional<double> {
        int64_t pixels = rows * columns;
        bool thrashes = shape.columnStrideBytes % target.memory.l1WayBytes == 0 &&
                        columns > target.memory.l1Ways;
        int64_t operands = (kernel.reloadsWeights ? 0 : vectors * kernel.stepsAtOnce) +
                           (kernel.stepsAtOnce > 1 ? pixels * inputLoads : 1);
        int64_t sums = pixels * vectors * kernel.registersPerSum;
        if (sums + operands + kernel.scratchRegisters > unit.registers || thrashes)
          return std::nullopt;
        return totalCycles(shape, rows, columns, vectors, unit.lanes, [&](int64_t used) {
          double inputs = real(pixels * inputLoads) / real(kernel.stepsAtOnce);
          double loads = inputs + real(kernel.reloadsWeights ? pixels * used : used);
          // A weight that its multiply loads takes no instruction of its own.
          double pressure = kernel.reloadsWeights ? inputs : loads + real(used);
          double multiplying = std::max(real(sumsComputed(target, kernel, pixels, used)) *
                                            kernel.instructionsPerStep / costs.multipliesPerCycle,
                                        costs.multiplyLatency);
          double loading = loads / costs.loadsPerCycle;
          int64_t stepBytes =
              used * unit.lanes * kernel.weights.group * kernel.weights.stored.bits / 8;
          if (!costs.issuesInOrder && unit.hasShuffles &&
              shape.steps > target.memory.l1Bytes / std::max<int64_t>(stepBytes, 1))
            loading = std::max(loading, real(stepBytes) / real(unit.lanes * 4) * kCyclesFromL2);
          double step = costs.issuesInOrder
                            ? multiplying + loading
                            : std::max(multiplying, loading) + kLoadPressure * pressure;
          return real(shape.steps) * step + costs.tileOverhead +
                 costs.cyclesPerAccumulator * real(pixels * used);
        });
      });
}

TileShape chooseDepthwiseTile(const Target &target, const Kernel &kernel,
                              const ContractionShape &shape) {
  const CoreCosts &costs = target.costs;
  // A row of weights, the inputs under it, and one being loaded.
  constexpr int64_t kWindowRegisters = 8;
  constexpr int64_t kHalo = 2;
  int64_t mostAccumulators = std::max<int64_t>(4, target.vector.registers - kWindowRegisters);
  // Bytes that are widened to halfwords fill a register with two vectors of channels, and all the
  // inputs under a row of taps are loaded first.
  int64_t vectorsAtOnce = kernel.input.bits == 8 && !target.vector.dot.servesDepthwise ? 2 : 1;
  if (vectorsAtOnce > 1)
    mostAccumulators = (target.vector.registers - 2 * kHalo) / 2;
  return cheapestTile(
      target, kernel, shape, /*mostRows=*/1,
      [&](int64_t rows, int64_t columns, int64_t vectors) -> std::optional<double> {
        if (columns * vectors > mostAccumulators)
          return std::nullopt;
        return totalCycles(shape, rows, columns, vectors, target.vector.lanes, [&](int64_t used) {
          return real(shape.steps * roundUp(used, vectorsAtOnce)) * (real(columns) + kHalo) /
                     costs.loadsPerCycle +
                 costs.tileOverhead + costs.cyclesPerAccumulator * real(columns * used);
        });
      });
}

/// On a serial core nothing overlaps, so the cost is a count of instructions.
TileShape chooseSerialTile(const Target &target, const Kernel &kernel,
                           const ContractionShape &shape) {
  constexpr double kPerTile = 24, kPerEpilogue = 8;
  // The inputs beyond a depthwise tile's own columns, for each tap of a usual window.
  constexpr double kHaloPerStep = 2.0 / 3;
  const SerialTiles &serial = *target.vector.serial;
  bool isMatmul = kernel.kind == loop::TileKind::Matmul;
  return cheapestTile(
      target, kernel, shape, isMatmul ? kMostTileRows : 1,
      [&](int64_t rows, int64_t columns, int64_t vectors) -> std::optional<double> {
        int64_t pixels = rows * columns;
        if (isMatmul ? pixels * vectors > serial.matmulSums || vectors > serial.matmulVectors
                     : pixels > serial.depthwiseColumns || vectors > 1)
          return std::nullopt;
        return totalCycles(shape, rows, columns, vectors, target.vector.lanes, [&](int64_t used) {
          double sums = real(pixels * used);
          double step =
              sums * serial.perSum + real(pixels) * serial.perPixel + real(used) * serial.perVector;
          return real(shape.steps) * (isMatmul ? step : 1 + kHaloPerStep + sums * 1.5) + kPerTile +
                 kPerEpilogue * sums;
        });
      });
}

} // namespace

TileShape chooseTile(const Target &target, const Kernel &kernel, const ContractionShape &shape) {
  if (target.vector.serial && kernel.usesRegisters && kernel.input.bits == 8)
    return chooseSerialTile(target, kernel, shape);
  TileShape tile = kernel.kind == loop::TileKind::Matmul
                       ? chooseMatmulTile(target, kernel, shape)
                       : chooseDepthwiseTile(target, kernel, shape);
  if (kernel.usesRegisters)
    return tile;
  return {1, std::min(kernel.limits.columns, shape.columns),
          std::min(kernel.limits.channels, shape.channels), tile.cycles};
}

bool streamsWeights(const Target &target, int64_t bytes) {
  return real(bytes) > real(target.memory.l2Bytes) * kResidentWeightsShare;
}

int64_t chooseTilesPerBlock(const Target &target, int64_t tiles, int64_t inputBytes,
                            int64_t weightBytes) {
  // With few tiles, fetching the weights is what must be hidden, and a panel at a time hides it.
  constexpr int64_t kFewTiles = 64;
  int64_t halfL2 = target.memory.l2Bytes / 2;
  if (weightBytes <= target.memory.l1Bytes / 2)
    return 1;
  if (tiles <= kFewTiles && inputBytes <= halfL2)
    return tiles;
  // One tile at a time reads the input once and writes the output in order.
  if (weightBytes <= halfL2)
    return 1;
  int64_t blocks = divideCeilSigned(std::max<int64_t>(inputBytes, 1), halfL2);
  return divideCeilSigned(tiles, blocks);
}

int64_t chooseDepthwiseTilesPerBlock(const Target &target, int64_t tiles, int64_t rowBytes,
                                     bool isShared) {
  // Each input row is read by several output rows. If whole rows do not stay in L1, a panel's do.
  if (rowBytes <= target.memory.l1Bytes / 3)
    return 1;
  // Threads split the pixels, as they do in the layers around, so that data stays on its core.
  return isShared ? divideCeilSigned(tiles, 2) : tiles;
}

int64_t scratchSlots(const Target &target, int64_t pieces) {
  return target.parallel ? std::clamp<int64_t>(pieces, 1, kMostScratchSlots) : 1;
}

bool isWorthThreads(const Target &target, double cycles) {
  return target.parallel && cycles >= target.costs.leastParallelCycles;
}

} // namespace ferrule
