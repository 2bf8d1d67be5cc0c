// Fully lowered IR as C text, with all that the output folder says about it.
#pragma once

#include "analysis/Signature.h"
#include "emit/LayerWork.h"
#include "ir/Constants.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/JSON.h"

#include <map>
#include <set>

namespace ferrule {

/// `weights.bin` starts with a header of this size, which the program never reads.
constexpr int64_t kWeightsHeaderBytes = 64;

struct Layer {
  /// The name of its main source operation, made unique.
  std::string name;
  /// The C function that runs it.
  std::string function;
  std::string kernel;
  /// Of its operands: f32, i8 for either sign, i16...
  std::string dtype;
  /// Of the source operation, at the largest symbolic dimensions, over all iterations of a loop.
  int64_t macs;
  std::vector<std::string> declined;
  mlir::Location loc;
  /// Whether it runs on the matrix unit. If so, how far its result can be from the exact one, in
  /// units and before rounding, and what it assumes that no source confirms.
  bool offloaded = false;
  double errorUnits = 0;
  std::vector<std::string> unconfirmed;
  int64_t leastCycles = 0;
  /// For a platform that counts it.
  std::optional<LayerWork> work;
  std::vector<std::string> slowForms;
  /// If it runs in plain loops, and that matters: its share of the model's operations.
  std::optional<double> plainShare;
};

/// Bytes that the weights have beyond those of the model's files, for one reason.
struct GrownWeights {
  int64_t bytes;
  std::string reason;
};

struct ArenaBuffer {
  /// The source operations that produce it.
  mlir::Location loc;
  int64_t offset, bytes;
  /// The first and last layer that use it.
  int64_t firstLayer, lastLayer;
};

struct WeightsEntry {
  /// From the start of `weights.bin`, header included; a multiple of 64, in increasing order.
  int64_t offset;
  ConstantData data;
};

/// What a module format of a platform's own adds to the output folder.
struct Packaging {
  /// Further files, each written from the template of its name.
  std::vector<std::string> files;
  /// Templates for the gaps that the usual templates leave, by the name of the gap.
  std::map<std::string, std::string> parts;
  /// Further values, for those templates and the usual ones.
  llvm::json::Object values;
  /// Every name that the module takes from its loader.
  std::vector<std::string> imports;
};

struct Program {
  Signature signature;

  /// Static functions only, ending with
  ///   static void PREFIX_forward(const ferrule_context *context, ptrdiff_t DIM...,
  ///                              const T *INPUT..., T *OUTPUT...)
  /// which checks nothing, and returns a status instead if `canFail`. It goes after the
  /// includes of `ferrule_abi.h` and `includes`.
  std::string code;
  /// The sources of each line of `code`; unknown for a line that computes nothing.
  std::vector<mlir::Location> lineSources;
  /// The headers that `code` needs, as paths under `kernels/`. They include one another and are
  /// included by base name, in this order, and no two in `kernels/` share a base name.
  std::vector<std::string> includes;
  /// `NAME VALUE` pairs to define before the includes.
  std::vector<std::string> defines;

  /// With those of the folder's other entry points.
  std::vector<WeightsEntry> weights;
  /// The size of `weights.bin`, header included.
  int64_t weightsBytes = kWeightsHeaderBytes;
  /// The offsets of the weights that this program reads.
  std::set<int64_t> usedWeights;
  std::vector<GrownWeights> grownWeights;

  /// The functions of the platform's library that layers call.
  std::set<std::string> imports;
  Packaging packaging;

  /// Whether `PREFIX_forward` returns a status.
  bool canFail = false;
  /// Whether it checks sizes, and takes a `ferrule_report *` after the context.
  bool reports = false;
  /// Whether `code` also defines `PREFIX_packed_main`, an `fr_packed_main`.
  bool hasPackedEntry = false;

  /// With unbounded dimensions, when they are at their least.
  int64_t arenaBytes;
  /// With unbounded dimensions: the arena's size is the sum, over these, of the greatest result.
  llvm::SmallVector<mlir::AffineMap> arenaSlots;
  /// By name, where in the arena `PREFIX_forward` reads an input, instead of from its argument.
  std::map<std::string, int64_t> inputOffsets;
  int64_t fastMemoryBytes = 0;
  /// Whether any of it is filled by DMA.
  bool hasTransfers = false;
  /// Whether the user supplies that memory and the transfers, since the platform does not.
  bool needsFastMemoryHooks = false;
  std::vector<ArenaBuffer> buffers;
  /// In run order, which is also the order of `ferrule_context::layer_ticks`.
  std::vector<Layer> layers;
};

/// Prints the result of `runPipeline`. Fails with a diagnostic on IR outside the printable subset.
/// Among several entry points, each has a `prefix` of its own, and adds to the weights of the
/// `previous` one. The hooks that the user defines start with `folderPrefix`.
mlir::FailureOr<Program> emitProgram(mlir::ModuleOp module, llvm::StringRef prefix,
                                     llvm::StringRef folderPrefix, const Program *previous);

} // namespace ferrule
