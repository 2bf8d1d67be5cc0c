// What the compiler knows about a machine. Passes read these fields; they never test a name.
#pragma once

#include "target/OpenPoints.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace ferrule {

/// The instructions that take one step of an 8-bit dot product.
struct DotProduct {
  /// Products that one lane sums in the step.
  int64_t group;
  /// The width in which 8-bit weights are stored for it.
  unsigned weightBits;
  /// Registers that it needs besides its operands.
  int64_t scratchRegisters;
  /// Whether it takes unsigned activations rather than signed ones.
  bool prefersUnsigned;
  /// Whether a depthwise convolution takes such steps too, and not one product at a time.
  bool servesDepthwise = true;
  /// Whether two steps can share one widening of their products, if no weight is -128.
  bool pairsSteps = false;
  /// Whether a faster step adds products of bytes in 16 bits, where large weights would saturate.
  bool hasShortSums = false;
};

/// For a core that runs one instruction at a time and has few registers: the largest 8-bit tiles
/// that its kernels hold without spilling, and the instructions that their steps take.
struct SerialTiles {
  /// Vectors of sums in a matmul's tile, and how many of them may lie along the channels.
  int64_t matmulSums = 0, matmulVectors = 0;
  /// A depthwise tile is one vector of channels.
  int64_t depthwiseColumns = 0;
  /// In a step: for each pixel, for each vector of channels, and for each vector of sums.
  double perPixel = 1, perVector = 1, perSum = 1;
};

/// The vector unit that the kernels of one instruction set use.
struct VectorUnit {
  /// The folder under `kernels/`.
  llvm::StringRef kernels;
  /// 32-bit lanes in a register; 1 for scalar code.
  int64_t lanes;
  int64_t registers;
  DotProduct dot;
  std::optional<SerialTiles> serial;
  /// Whether a register also takes its whole width of bytes or halfwords, a partial load or store
  /// is one instruction, and a short stride is a shuffle. Then even a copy or a fill is best as a
  /// loop.
  bool hasNarrowLanes = false;
  /// Whether moving elements between lanes, and between a lane and a scalar register, is cheap
  /// enough to transpose, to gather and to keep several partial sums.
  bool hasShuffles = false;
  /// Whether a table of 256 bytes is looked up faster in vectors than byte by byte.
  bool looksUpInRegisters = false;
  /// Whether a multiplication can take one lane of an operand for all its lanes. A matmul then
  /// loads several steps of each pixel at once, and keeps them in a register.
  bool multipliesByLane = false;
  /// Whether it sums pairs of 16-bit products in a lane.
  bool multipliesHalfwords = false;
  /// Whether it divides floats about as fast as it multiplies them.
  bool divides = true;
  /// Engines that fetch a loop's operands ahead of it.
  int64_t streamEngines = 0;

  /// Whether a load or a store at this stride moves vectors, and not one lane after another.
  [[nodiscard]] bool gathersInVectors(int64_t stride) const;
  [[nodiscard]] bool scattersInVectors(int64_t stride) const;
};

/// Figures for the cost model. They rank choices and predict no time.
struct MemorySystem {
  int64_t l1Bytes;
  int64_t l2Bytes;
  /// Bytes a cycle that one core streams from beyond L2.
  int64_t streamBytesPerCycle;
  /// Addresses `l1WayBytes` apart share a set of the L1 cache, which holds `l1Ways` lines.
  int64_t l1WayBytes = 4096, l1Ways = 8;
};

/// More such figures, in cycles or per cycle. The defaults are those of an out-of-order core.
struct CoreCosts {
  double multipliesPerCycle = 2, loadsPerCycle = 2;
  double multiplyLatency = 4;
  /// Whether a load takes cycles of its own, and does not overlap the multiplications.
  bool issuesInOrder = false;
  /// Entering a tile and leaving it, apart from the work on each accumulator.
  double tileOverhead = 24, cyclesPerAccumulator = 2;
  /// Below this a fork and join costs more than a second thread saves.
  double leastParallelCycles = 6000;
};

/// Memory beside the core that the program manages, and the engine that fills it. The engine has
/// one contiguous transfer in flight.
struct FastMemory {
  /// The budget; 0 if there is no such memory.
  int64_t bytes = 0;
  /// The largest budget that the machine can have.
  int64_t mostBytes = INT32_MAX;
  /// Buffers start and end on a line.
  int64_t lineBytes = 64;
  /// A transfer moves at most `mostBlocks` equal blocks, each a power of two up to `largestBlock`.
  int64_t largestBlock = 1, mostBlocks = INT64_MAX;
  /// The target attribute that sets the budget. `-fast-memory-size` does so on every target.
  llvm::StringRef attribute = "fast-memory-size";
  /// What messages call it, and the memory that it is filled from.
  llvm::StringRef name = "fast memory", slowName = "main memory";
  /// Whether it is the weights that lie in slow memory, as in flash, and not the activations.
  bool takesWeights = false;

  [[nodiscard]] bool canTransfer(int64_t size) const {
    return size > 0 && size / std::min(size & -size, largestBlock) <= mostBlocks;
  }
};

/// How C for the target becomes machine code.
struct Toolchain {
  /// x86_64, aarch64, arm or riscv; empty for portable C.
  std::string architecture;
  /// The cross compiler, for a host of another architecture.
  std::string crossCompiler;
  /// Flags that select the instruction set.
  std::vector<std::string> flags;
  /// Features that the CPU must have: `__builtin_cpu_supports` names on x86-64, `/proc/cpuinfo`
  /// names on AArch64.
  std::vector<std::string> requiredFeatures;
  /// There is no operating system, and so no shared object.
  bool bareMetal = false;
  /// What `-mfloat-abi` may be, with the default first; empty where it does not apply.
  std::vector<llvm::StringRef> floatAbis;
  /// The one that the user asked for, which the C then insists on; otherwise empty.
  std::string statedFloatAbi;
};

/// How a quantised layer changes scale.
enum class Rounding : uint8_t {
  /// As suits the model's format and the processor.
  Unstated,
  NearestEven,
  /// In integers, as TensorFlow Lite Micro's reference kernels do.
  Tflite
};

/// How the compiled code reaches the machine.
enum class ModuleFormat : uint8_t {
  /// What the target's C compiler links.
  Native,
  /// A module for TI's loader; `target/c7x/DloadModule.h` packages it.
  Dload
};

/// What surrounds the generated code when it runs.
struct Platform {
  /// The header under `include/` that defines the macros which the fields below call for, and those
  /// of fast memory. Without one, the user supplies that memory through hooks.
  llvm::StringRef header;
  ModuleFormat moduleFormat = ModuleFormat::Native;
  /// Whether a host calls the code and starts work on a device. If not, all of it is the device's.
  bool hasHost = true;
  /// Whether the text must be valid C++14 as well as C99.
  bool needsCxx = false;
  /// Whether an innermost loop states its trip count, through `FR_MUST_ITERATE`.
  bool hintsTripCounts = false;
  /// Whether layers can fail. Each returns a status, and is called through `FR_LAYER`.
  bool checksLayers = false;
  /// Whether a library computes whole layers, called through `FR_CALL`.
  bool hasLayerLibrary = false;
  /// Whether the manifest counts each layer's work, since the code cannot be timed here.
  bool countsWork = false;
};

struct Target {
  /// Parses `c_static -mcpu=NAME -option=VALUE ...`. The error names the nearest valid spelling.
  static llvm::Expected<Target> parse(llvm::StringRef text);
  /// Every CPU with its default attributes; within an architecture, from least to most able.
  static std::vector<Target> all();
  /// The target of the module around `op`; `generic` if it names none.
  static Target of(mlir::Operation *op);
  static bool isBound(mlir::ModuleOp module);
  void bindTo(mlir::ModuleOp module) const;

  /// Whether the code runs in a process, which can allocate memory and load shared libraries.
  [[nodiscard]] bool hasOperatingSystem() const { return platform.hasHost && !toolchain.bareMetal; }

  /// Whether a quantised `.tflite` model keeps its own arithmetic, bit for bit. A library of layers
  /// has another.
  [[nodiscard]] bool keepsTfliteRounding() const {
    return rounding == Rounding::Unstated ? !offloadsLayers : rounding == Rounding::Tflite;
  }

  /// The canonical spelling, with `native` resolved. It parses back to the same target.
  std::string text;
  std::string cpu;
  VectorUnit vector;
  MemorySystem memory;
  CoreCosts costs;
  Toolchain toolchain;
  FastMemory fastMemory;
  Platform platform;

  /// Whether loops are handed to the caller's parallel-for hook.
  bool parallel = true;
  /// Whether 3x3 convolutions may trade larger weights for fewer multiplications.
  bool winograd = false;
  /// Whether every product with weights in blocks may quantise its input, whatever the model says.
  bool quantizesActivations = false;
  /// Whether layers are fused into blocks that stay in a cache. A fast memory takes transfers
  /// instead.
  bool blocksForCache = true;
  /// Whether layers go to the platform's library.
  bool offloadsLayers = false;
  /// Whether quantised layers change scale in fixed point, and so hold no float.
  bool fixedPoint = false;
  Rounding rounding = Rounding::Unstated;
  bool profileLayers = false;
  bool skipRuntimeChecks = false;
  /// Whether the module also exports its entry function to TVM FFI.
  bool packedApi = false;
  /// The width that loop counters should have, where that is less than an address's; otherwise 0.
  unsigned counterBits = 0;
  /// What the code must not rest on.
  OpenPoints avoided;
};

} // namespace ferrule
