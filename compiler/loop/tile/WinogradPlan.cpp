#include "loop/tile/WinogradPlan.h"

#include "loop/support/CostModel.h"

using llvm::divideCeilSigned;

namespace ferrule {
namespace {

/// Winograd must win clearly, since it also costs flash, arena and code.
constexpr double kRequiredGain = 1.1;
constexpr double kTransformCyclesPerPoint = 3;
constexpr double kOddBandPenalty = 0.25;
/// Fewer tiles than this make poor use of each weight that is loaded.
constexpr int64_t kLeastBand = 24;
/// Fewer than this do not even fill a register tile.
constexpr int64_t kFewestTiles = 6;
constexpr int64_t kTaps = 9;
/// The most of the last-level cache that one layer's weights can count on, and how much longer a
/// byte takes from memory.
constexpr double kLastLevelBytes = 8 << 20, kMemoryPenalty = 2.5;

double real(int64_t value) { return static_cast<double>(value); }
int64_t bytesOf(KernelElement element) { return element.bits / 8; }

struct Costs {
  const Target &target;
  const Kernel &direct, &matmul;
  int64_t inputs, outputs;

  /// Compute and memory overlap, but not perfectly.
  [[nodiscard]] double overlap(double computeCycles, int64_t weightBytes, double readings) const {
    constexpr double kUnhidden = 0.25;
    double uncached = std::max(real(weightBytes) - kLastLevelBytes, 0.0);
    double bytes = (real(weightBytes) + uncached * (kMemoryPenalty - 1)) * readings;
    double memoryCycles = bytes / real(target.memory.streamBytesPerCycle);
    return std::max(computeCycles, memoryCycles) +
           kUnhidden * std::min(computeCycles, memoryCycles);
  }

  [[nodiscard]] double multiplying(const Kernel &kernel, int64_t rows, int64_t columns,
                                   int64_t taps) const {
    int64_t steps = divideCeilSigned(taps * inputs, kernel.weights.group);
    return chooseTile(target, kernel,
                      {rows, columns, outputs, steps, inputs * bytesOf(kernel.input), true})
        .cycles;
  }

  [[nodiscard]] double ofDirect(int64_t batch, int64_t height, int64_t width) const {
    return overlap(real(batch) * multiplying(direct, height, width, kTaps),
                   kTaps * inputs * outputs * bytesOf(direct.weights.stored), 1);
  }

  [[nodiscard]] int64_t bytesPerTile(int64_t points) const {
    return points * (inputs * bytesOf(matmul.input) + outputs * bytesOf(matmul.accumulator));
  }

  [[nodiscard]] double ofWinograd(int64_t points, int64_t tiles, int64_t band) const {
    int64_t bands = divideCeilSigned(tiles, band), lanes = target.vector.lanes;
    int64_t vectors =
        divideCeilSigned(inputs * bytesOf(matmul.input), lanes * int64_t{sizeof(float)}) +
        divideCeilSigned(outputs, lanes);
    double compute = real(bands * points) * multiplying(matmul, 1, band, 1) +
                     kTransformCyclesPerPoint * real(tiles * points * vectors);
    // Threads take whole bands, and an odd number leaves one of two waiting.
    if (target.parallel && bands > 1 && bands % 2 != 0)
      compute *= 1 + kOddBandPenalty / real(bands);
    int64_t weightBytes = points * inputs * outputs * bytesOf(matmul.weights.stored);
    bool staysInL2 = weightBytes + band * bytesPerTile(points) <= target.memory.l2Bytes * 7 / 8;
    // Later bands find the weights in the last-level cache, which is faster than memory.
    return overlap(compute, weightBytes, staysInL2 ? 1 : 1 + real(bands - 1) / 2);
  }
};

} // namespace

std::optional<WinogradPlan> planWinograd(const Target &target, const Kernel &direct,
                                         const Kernel &matmul, const ConvShape &shape,
                                         int64_t largestTile) {
  Costs costs{target, direct, matmul, shape.inputChannels, shape.outputChannels};
  double best = costs.ofDirect(shape.batch, shape.height, shape.width) / kRequiredGain;
  std::optional<WinogradPlan> plan;
  auto [down, across] = shape.dilations;
  for (int64_t size = 2; size <= std::min({largestTile, shape.height / down, shape.width / across});
       size *= 2) {
    int64_t points = (size + 2) * (size + 2);
    int64_t tiles = shape.batch * divideCeilSigned(shape.height, size * down) * down *
                    divideCeilSigned(shape.width, size * across) * across;
    if (shape.isOpen && tiles < kFewestTiles)
      break;
    // A band may spill from L2 where that saves streaming the weights again.
    int64_t largest = std::max(kLeastBand, 2 * target.memory.l2Bytes / costs.bytesPerTile(points));
    for (int64_t band = 1; band <= std::min(tiles, largest); ++band) {
      if (double cycles = costs.ofWinograd(points, tiles, band); cycles < best) {
        best = cycles;
        plan = {size, band};
      }
    }
  }
  if (!plan || !shape.isOpen)
    return plan;
  int64_t size = plan->tileSize, tiles = kFewestTiles;
  while (tiles < plan->band && costs.ofWinograd((size + 2) * (size + 2), tiles, tiles) >
                                   costs.ofDirect(1, 1, tiles * size * size))
    ++tiles;
  return WinogradPlan{size, std::max(plan->band, kLeastBand), tiles};
}

} // namespace ferrule
