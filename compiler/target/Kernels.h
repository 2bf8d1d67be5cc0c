// The microkernels under `kernels/`, each described once. Tiling picks a row and shapes its tiles
// and weights to suit it; dispatch and the printer read the same row.
#pragma once

#include "ir/Loop.h"
#include "target/Target.h"

namespace ferrule {

/// An element type, apart from any MLIRContext. Integers are signless; no bits means no operand.
struct KernelElement {
  bool isFloat = false;
  unsigned bits = 0;

  [[nodiscard]] bool is(mlir::Type type) const;
  [[nodiscard]] mlir::Type in(mlir::MLIRContext *context) const;
};

/// How a kernel wants the weights of a panel laid out: `[steps, channels, group]`.
struct WeightLayout {
  /// The widest weight that the kernel multiplies by. Packing widens narrower integers.
  KernelElement value;
  /// What a weight is held in.
  KernelElement stored = value;
  /// Products that one lane sums in a step of the reduction.
  int64_t group = 1;
  /// Whether they are the bytes of an `nn::BlockFormatAttr` instead, which no packing changes.
  bool isInBlocks = false;
  /// Whether the kernel subtracts each channel's zero point from its weights.
  bool hasZeroPoints = false;
  /// Whether it loads whole vectors, past the last channel. Only packing provides that padding.
  bool needsPadding = false;
  /// Whether it is faster when it is told the `weight_bound` of its tile.
  bool takesBound = false;
  /// Whether it is right only for a tile that has a `short_sum`.
  bool needsShortSums = false;
};

/// The largest tile that the arrays of a kernel's C hold.
struct TileLimits {
  int64_t rows, columns, channels;
  /// Rows times columns times the vectors that hold the channels.
  int64_t accumulators;
};

/// What a kernel does with the sign and the zero point of an integer input.
enum class KernelInput : uint8_t {
  AsItIs,
  /// Either sign, with no zero point.
  Centred,
  /// Only signed, with no zero point.
  CentredAndSigned,
  /// Only the sign that the vector unit prefers, with no zero point.
  CentredInPreferredSign
};

/// The pointers that a kernel's function takes after its `fr_tile`.
enum class KernelArgument : uint8_t { Input, InputScales, Weights, WeightZeroPoints, Bias, Output };

/// The element types that a layer or a tile computes with.
struct KernelTypes {
  loop::TileKind kind;
  /// `weights` is null for a kind that has none.
  mlir::Type input, weights, accumulator;
  bool hasWeightZeroPoints = false, hasBlocks = false, hasShortSums = false;
};

struct Kernel {
  /// The C function; empty for plain loops.
  llvm::StringRef name;
  loop::TileKind kind;
  KernelElement input, accumulator;
  WeightLayout weights;
  KernelInput inputForm = KernelInput::AsItIs;
  /// Whether it reads the input's last axis one element at a time, and so at any stride.
  bool takesStridedInput = false;
  llvm::SmallVector<KernelArgument, 5> arguments;
  TileLimits limits;
  /// Whether the accumulators live in vector registers, so that the cost model sizes the tile.
  /// Otherwise a tile is as large as the limits allow, and the C compiler vectorises it.
  bool usesRegisters = true;
  /// Registers that a step needs besides its operands and accumulators.
  int64_t scratchRegisters = 0;
  /// Multiply instructions in a step, for each accumulator.
  double instructionsPerStep = 1;
  /// Registers that hold one vector of sums.
  int64_t registersPerSum = 1;
  /// Steps whose operands are all loaded before any is multiplied. Above one, each pixel keeps its
  /// inputs in a register.
  int64_t stepsAtOnce = 1;
  /// Whether each multiply takes its weights from memory, so that they need no registers.
  bool reloadsWeights = false;
};

/// The kernels of one vector unit.
class KernelTable {
public:
  explicit KernelTable(const VectorUnit &unit);

  /// The row to tile a layer for, which is plain loops if no kernel takes the layer. `canPack` is
  /// whether its weights can be laid out at compile time.
  [[nodiscard]] Kernel forLayer(const KernelTypes &types, bool canPack) const;
  /// The kernel that runs `tile` as it stands. The error says what keeps it from one.
  [[nodiscard]] llvm::Expected<const Kernel &> forTile(loop::TileOp tile) const;

private:
  [[nodiscard]] bool takesOperands(const Kernel &kernel, loop::TileOp tile) const;
  [[nodiscard]] llvm::StringRef obstacleInShape(const Kernel &kernel, loop::TileOp tile) const;

  VectorUnit unit;
  std::vector<Kernel> rows;
};

/// The vectors that hold the channels of `tile`. A symbolic count is at most one vector.
int64_t vectorsOf(loop::TileOp tile, int64_t lanes);

/// Whether the weights of `tile` go on to the end of the last vector of channels.
bool hasPaddedWeights(loop::TileOp tile, int64_t lanes);

} // namespace ferrule
