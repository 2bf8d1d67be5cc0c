#include "emit/Program.h"

#include "analysis/Bounds.h"
#include "analysis/ControlFlow.h"
#include "analysis/Elementary.h"
#include "analysis/Sources.h"
#include "emit/CPrinter.h"
#include "emit/EmbeddedFiles.h"
#include "ir/LibraryCall.h"
#include "ir/Loop.h"
#include "ir/StorageMarks.h"
#include "target/Target.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr int64_t kWeightsAlignment = 64;

/// In the order of first use, so that a run reads the weights from front to back. Constants with
/// the same bytes are stored once.
LogicalResult layOutWeights(ModuleOp module, const SymbolTable &symbols,
                            llvm::StringMap<int64_t> &offsets, Program &program) {
  llvm::DenseMap<ArrayRef<char>, int64_t> stored;
  for (const WeightsEntry &entry : program.weights)
    stored[entry.data.bytes()] = entry.offset;
  WalkResult result = module.walk([&](memref::GetGlobalOp reference) -> WalkResult {
    if (offsets.contains(reference.getName()))
      return success();
    auto global = symbols.lookup<memref::GlobalOp>(reference.getName());
    std::optional<ConstantData> data = ConstantData::of(global.getConstantInitValue());
    if (!data)
      return global.emitError("a global must be a constant whose data is present");
    auto [place, isNew] = stored.try_emplace(data->bytes(), program.weightsBytes);
    offsets[reference.getName()] = place->second;
    program.usedWeights.insert(place->second);
    if (!isNew)
      return success();
    program.weights.push_back({program.weightsBytes, *data});
    program.weightsBytes +=
        static_cast<int64_t>(llvm::alignTo(data->bytes().size(), kWeightsAlignment));
    return success();
  });
  return failure(result.wasInterrupted());
}

/// Fills in the facts of a layer whose `function` makes a library call.
void describeLibraryCall(Operation *function, Layer &layer) {
  function->walk([&](Operation *op) {
    std::optional<LibraryCall> call = LibraryCall::of(op);
    if (!call)
      return;
    layer.kernel = call->function;
    layer.macs = call->macs;
    layer.leastCycles = call->leastCycles;
    layer.offloaded = call->offloaded;
    layer.errorUnits = call->errorUnits;
    layer.unconfirmed = call->unconfirmed;
  });
}

/// How often the model's own loops run `call`, for the same sizes as a layer's MACs are for.
double repeatsOf(Operation *call, bool atLeastSizes) {
  double repeats = 1;
  for (auto loop = call->getParentOfType<scf::ForOp>(); loop;
       loop = loop->getParentOfType<scf::ForOp>()) {
    Interval trips = boundsOf(loop.getUpperBound()).value_or(Interval{1, 1});
    repeats *= static_cast<double>(std::max<int64_t>(atLeastSizes ? trips.min : trips.max, 1));
  }
  return repeats;
}

/// Marks the layers that leave the vector unit idle, if they have a share of the work worth a
/// warning, or if a pass has said that no kernel takes them.
void findPlainLoops(MutableArrayRef<Layer> layers, ArrayRef<LayerWork> works,
                    const Target &target) {
  constexpr double kLeastShare = 0.05, kLeastOperations = 1e5, kLeastScalarPart = 0.8;
  double total = 0;
  for (const LayerWork &work : works)
    total += work.operations();
  for (auto [layer, work] : llvm::zip(layers, works)) {
    double share = work.operations() / std::max(total, 1.0);
    bool isScalar = target.vector.lanes > 1 && !target.vector.serial &&
                    work.scalarOps >= kLeastScalarPart * work.operations() &&
                    work.scalarOps >= kLeastOperations && share >= kLeastShare;
    if (isScalar || llvm::any_of(layer.declined, [](StringRef reason) {
          return reason.starts_with("runs as plain loops");
        }))
      layer.plainShare = share;
  }
}

void collectLayers(ModuleOp module, const SymbolTable &symbols, Program &program) {
  SmallVector<std::pair<SmallVector<Source>, std::string>> declines;
  for (const Decline &decline : recordedDeclines(module))
    declines.emplace_back(sourcesOf(decline.loc), decline.reason);
  Target target = Target::of(module);
  llvm::StringSet<> taken;
  bool isUnbounded = program.signature.hasUnboundedDims();
  std::vector<LayerWork> works;
  llvm::MapVector<Value, ArenaBuffer> buffers;
  for (auto call : stepsOf<func::CallOp>(findEntry(module))) {
    Operation *callee = symbols.lookup(call.getCallee());
    DictionaryAttr attribute = mark::kLayer.of(callee);
    if (!attribute)
      continue;
    StringAttr hint = mark::kName.of(callee);
    std::string stem = hint ? hint.str() : call.getCallee().str();
    std::string name = stem;
    for (int number = 2; !taken.insert(name).second; ++number)
      name = stem + "#" + std::to_string(number);
    loop::LayerInfo info = loop::LayerInfo::from(attribute);
    Layer layer{name, "", info.kernel, info.dtype, info.macs, {}, call.getLoc()};
    describeLibraryCall(callee, layer);
    constexpr double kMostMacs = 0x1p56;
    layer.macs = static_cast<int64_t>(
        std::min(static_cast<double>(layer.macs) * repeatsOf(call, isUnbounded), kMostMacs));
    works.push_back(LayerWork::of(call, symbols, target, isUnbounded));
    if (target.platform.countsWork) {
      layer.work = works.back();
      layer.slowForms = layer.work->slowForms(target);
    }
    SmallVector<Source> sources = sourcesOf(call.getLoc());
    for (const auto &[declined, reason] : declines)
      if (!declined.empty() && llvm::is_contained(sources, declined.front()) &&
          !llvm::is_contained(layer.declined, reason))
        layer.declined.push_back(reason);

    auto number = std::ssize(program.layers);
    program.layers.push_back(std::move(layer));
    for (Value operand : call.getOperands()) {
      auto view = loop::underlyingBuffer(operand).getDefiningOp<memref::ViewOp>();
      if (!view || view.getSource().getDefiningOp<loop::FastMemoryOp>())
        continue;
      Interval range =
          view.getSizes().empty()
              ? Interval{view.getType().getNumElements(), view.getType().getNumElements()}
              : boundsOf(view.getSizes().front()).value_or(Interval{});
      // The least dimensions together may break a condition.
      int64_t count = std::max<int64_t>(program.arenaSlots.empty() ? range.max : range.min, 0);
      ArenaBuffer buffer{view.getLoc(), getConstantIntValue(view.getByteShift()).value_or(0),
                         count * elementBytes(view.getType().getElementType()), number, number};
      if (mark::kHoldsInput.isOn(view))
        buffer.firstLayer = 0;
      buffers.insert({view, buffer}).first->second.lastLayer = number;
    }
  }
  llvm::append_range(program.buffers, llvm::make_second_range(buffers));
  // Beside a library, the counts of each layer say more.
  if (!target.platform.countsWork)
    findPlainLoops(program.layers, works, target);
}

LogicalResult sizeArena(func::FuncOp entry, Program &program) {
  auto arena = cast<MemRefType>(entry.getArgumentTypes().back());
  program.arenaBytes = arena.hasStaticShape() ? arena.getNumElements() : 0;
  if (arena.hasStaticShape())
    return success();
  ArrayAttr slots = mark::kArenaSlots.of(entry);
  if (!slots)
    return entry.emitError("the arena has no size");
  auto least = llvm::map_to_vector(program.signature.dims, [&](const SymbolicDim &dim) {
    return getAffineConstantExpr(dim.min, entry.getContext());
  });
  for (AffineMap slot : slots.getAsValueRange<AffineMapAttr>()) {
    program.arenaSlots.push_back(slot);
    program.arenaBytes +=
        *llvm::max_element(slot.replaceDimsAndSymbols({}, least, 0, 0).getConstantResults());
  }
  return success();
}

bool holdsAny(ModuleOp module, llvm::function_ref<bool(Operation *)> matches) {
  return module.walk([&](Operation *op) { return WalkResult(failure(matches(op))); })
      .wasInterrupted();
}

template <typename... Ops> bool holdsAny(ModuleOp module) {
  return holdsAny(module, llvm::IsaPred<Ops...>);
}

/// Whether some tile has the attribute that `get` reads.
template <typename Getter> bool holdsTile(ModuleOp module, Getter get) {
  return module
      .walk([&](loop::TileOp tile) { return WalkResult(failure((tile.*get)().has_value())); })
      .wasInterrupted();
}

bool computesFloats(ModuleOp module) {
  auto isFloat = [](Type type) { return isa<FloatType>(getElementTypeOrSelf(type)); };
  return module
      .walk([&](Operation *op) {
        return WalkResult(failure(llvm::any_of(op->getOperandTypes(), isFloat)));
      })
      .wasInterrupted();
}

/// Firmware is built with its project's flags, so the code itself checks that they suit it.
void guardFirmwareBuild(ModuleOp module, const Toolchain &toolchain, Program &program) {
  if (!toolchain.statedFloatAbi.empty())
    program.defines.push_back(
        llvm::formatv("FR_FLOAT_ABI_{0} 1", StringRef(toolchain.statedFloatAbi).upper()));
  if (computesFloats(module))
    program.defines.emplace_back("FR_COMPUTES_FLOATS 1");
  program.includes.insert(program.includes.begin(), "ferrule_bare_metal.h");
}

void chooseHeaders(ModuleOp module, StringRef prefix, Program &program) {
  Target target = Target::of(module);
  const VectorUnit &unit = target.vector;
  program.defines.push_back(llvm::formatv("FR_LANES {0}", unit.lanes));
  if (mark::kReference.isOn(module)) {
    program.includes = {"portable/ferrule_lanes.h", "ferrule_math.h"};
    if (unit.hasNarrowLanes)
      program.includes.emplace_back("portable/ferrule_narrow_lanes.h");
  } else {
    if (target.avoided.contains(OpenPoint::VectorCode))
      program.defines.emplace_back("FR_PLAIN_LANES 1");
    program.defines.push_back(llvm::formatv("FR_DOT_GROUP {0}", unit.dot.group));
    // Only a quantised model promises the same bits on every target.
    bool hasBlocks = holdsTile(module, &loop::TileOp::getBlockFormat);
    if (hasBlocks || !holdsAny<nn::RoundSaturateOp, nn::RescaleOp>(module))
      program.defines.emplace_back("FR_FUSED_MATH 1");
    program.includes = {llvm::formatv("{0}/ferrule_{0}.h", unit.kernels), "ferrule_math.h",
                        "ferrule_matmul.h", "ferrule_pool.h", "ferrule_winograd.h"};
    if (hasBlocks || holdsTile(module, &loop::TileOp::getWeightFloat))
      program.includes.insert(program.includes.begin() + 1, "ferrule_half.h");
    if (holdsAny(module, [](Operation *op) {
          auto tile = dyn_cast<loop::TileOp>(op);
          return tile && tile.getAccumulatorType().isInteger(64);
        }))
      program.includes.emplace_back("ferrule_halfwords.h");
    if (holdsAny(module, [](Operation *op) {
          auto tile = dyn_cast<loop::TileOp>(op);
          return tile && tile.getMicrokernel() == "fr_tile_matmul_i16_wrapping";
        }))
      program.includes.emplace_back("avx2/ferrule_integer_winograd.h");
    if (hasBlocks) {
      std::string own = llvm::formatv("ferrule_{0}_blocks.h", unit.kernels);
      program.includes.push_back(embeddedFile(own) ? (unit.kernels + "/" + own).str()
                                                   : "portable/ferrule_portable_blocks.h");
      program.includes.emplace_back("ferrule_blocks.h");
    }
  }
  if (target.toolchain.bareMetal)
    guardFirmwareBuild(module, target.toolchain, program);
  if (holdsAny(module, [](Operation *op) {
        return isElementaryFunction(op) && isa<VectorType>(op->getResultTypes().front());
      }))
    program.includes.emplace_back("ferrule_elementary.h");
  if (holdsAny(module, [](Operation *op) {
        auto copy = dyn_cast<memref::CopyOp>(op);
        return copy && copy.getTarget().getType().getRank() == 2;
      }))
    program.includes.emplace_back("ferrule_transpose.h");
  if (holdsAny<nn::RescaleOp>(module))
    program.includes.emplace_back("ferrule_rescale.h");
  if (holdsAny<loop::DecodeFloatOp, loop::EncodeFloatOp>(module))
    program.includes.emplace_back("ferrule_narrow_float.h");
  if (!target.platform.header.empty()) {
    program.includes.emplace_back(target.platform.header);
  } else if (program.fastMemoryBytes > 0) {
    program.needsFastMemoryHooks = true;
    program.defines.push_back(llvm::formatv("FR_HOOK(name) {0}_##name", prefix));
    program.defines.push_back(llvm::formatv("FR_FAST_MEMORY_BYTES {0}", program.fastMemoryBytes));
    program.includes.emplace_back("ferrule_fast_memory.h");
  }
  if (target.packedApi)
    program.includes.emplace_back("ferrule_packed.h");
  if (target.profileLayers)
    program.includes.emplace_back("ferrule_profile.h");
}

} // namespace

FailureOr<Program> emitProgram(ModuleOp module, StringRef prefix, StringRef folderPrefix,
                               const Program *previous) {
  func::FuncOp entry = findEntry(module);
  if (!entry || entry.getNumArguments() == 0 ||
      !mark::kArena.isOn(entry, entry.getNumArguments() - 1))
    return module.emitError("the module has no entry function with planned storage");
  FailureOr<Signature> signature = Signature::read(entry);
  if (failed(signature))
    return failure();

  Program program{.signature = *signature};
  if (previous) {
    program.weights = previous->weights;
    program.weightsBytes = previous->weightsBytes;
  }
  if (failed(sizeArena(entry, program)))
    return failure();
  for (auto memory : entry.getOps<loop::FastMemoryOp>())
    program.fastMemoryBytes = memory.getType().getNumElements();
  for (auto view : entry.getOps<memref::ViewOp>())
    if (IntegerAttr input = mark::kHoldsInput.of(view))
      program.inputOffsets[signature->inputs[input.getInt()].name] =
          getConstantIntValue(view.getByteShift()).value_or(0);
  program.hasTransfers =
      module.walk([](loop::DmaStartOp) { return WalkResult::interrupt(); }).wasInterrupted();
  SymbolTable symbols(module);
  llvm::StringMap<int64_t> offsets;
  if (failed(layOutWeights(module, symbols, offsets, program)))
    return failure();
  collectLayers(module, symbols, program);
  chooseHeaders(module, folderPrefix, program);
  if (failed(printFunctions(module, prefix, offsets, program)))
    return failure();
  return program;
}

} // namespace ferrule
