#include "target/c7x/DloadModule.h"

#include "target/c7x/Wrappers.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr int64_t kMiB = 1 << 20;
/// The region in the linker's command file, the pool that writable data is loaded into, the buffer
/// that holds the file and the inputs, and the one for results less its printf area.
constexpr int64_t kLinkRegionBytes = 400 * kMiB, kPoolBytes = 352 * kMiB,
                  kStagingBytes = 468 * kMiB, kResultBytes = 32 * kMiB - 65536;
/// Kept free for code and for the wrappers' own scratch, whose sizes are not known here.
constexpr int64_t kReserveBytes = 8 * kMiB;
constexpr int64_t kMostInputs = 128, kMostOutputs = 64, kHighestRank = 6;
constexpr int64_t kResultAlignment = 64;

/// The C library functions that a module takes from the firmware, and not from TI's own library.
constexpr StringLiteral kLibc[] = {"memcpy", "memset",  "memcmp",   "memmove",   "printf",
                                   "puts",   "vprintf", "snprintf", "vsnprintf", "fputs",
                                   "fflush", "malloc",  "calloc",   "free",      "abort"};
/// What ferrule_firmware.h calls by itself, and for a transfer.
constexpr StringLiteral kAlwaysImported[] = {"tvm_dsp_log", "tvm_dsp_get_l2_base",
                                             "tvm_dsp_get_l2_size"};
constexpr StringLiteral kTransferFunctions[] = {"tvm_dsp_dma_copy", "tvm_dsp_dma_wait"};

int64_t totalBytes(ArrayRef<InterfaceTensor> tensors) {
  int64_t total = 0;
  for (const InterfaceTensor &tensor : tensors)
    total += llvm::alignTo(tensor.maxElements * tensor.type->bytes(), kResultAlignment);
  return total;
}

LogicalResult checkLimits(const Program &program, const Interface &interface, Location loc) {
  int64_t inputs = totalBytes(interface.inputs);
  int64_t outputs = totalBytes(interface.outputs);
  int64_t writable = program.arenaBytes + interface.stateBytes + inputs + outputs + kReserveBytes;
  // The service takes an output's size to be its elements times the whole bytes of each.
  for (const InterfaceTensor &output : interface.outputs)
    if (output.type->bits() > 1 && output.type->bits() < CHAR_BIT)
      return emitError(loc) << "output '" << output.info.name << "' has " << output.type->bits()
                            << "-bit elements, which the C7x firmware cannot return; cast it to 8 "
                               "bits or more";
  int64_t rank = 0;
  for (const auto &tensor :
       llvm::concat<const InterfaceTensor>(interface.inputs, interface.outputs))
    rank = std::max<int64_t>(rank, tensor.info.shape.getNumResults());
  const std::tuple<StringRef, int64_t, int64_t> limits[] = {
      {"inputs", std::ssize(interface.inputs), kMostInputs},
      {"outputs", std::ssize(interface.outputs), kMostOutputs},
      {"dimensions in an input or output", rank, kHighestRank},
      {"bytes of outputs", outputs, kResultBytes},
      {"bytes of the DDR pool", writable, kPoolBytes},
      {"bytes for the whole module", writable + program.weightsBytes, kLinkRegionBytes},
      {"bytes for its file and inputs", program.weightsBytes + inputs + kReserveBytes,
       kStagingBytes}};
  for (auto [what, needed, most] : limits)
    if (needed > most)
      return emitError(loc) << "the model needs " << needed << " " << what
                            << ", and the C7x firmware allows " << most;
  return success();
}

} // namespace

LogicalResult packageForDload(Program &program, const Interface &interface, Location loc) {
  for (const std::string &name : program.imports)
    if (!Wrapper::named(name))
      return emitError(loc) << "the firmware does not export '" << name << "'";

  Packaging &packaging = program.packaging;
  packaging.files = {"build_dload.sh", "dsp_syms.c", "module.cmd"};
  packaging.parts = {{"platform_exports", "emulator_export.c"},
                     {"platform_weights", "assembled_weights.c"}};
  packaging.values["libc"] = llvm::json::Array(kLibc);
  // It stands inside a string literal.
  packaging.values["tick_unit"] = R"(" FR_TICK_UNIT ")";
  packaging.imports.assign(std::begin(kLibc), std::end(kLibc));
  packaging.imports.insert(packaging.imports.end(), std::begin(kAlwaysImported),
                           std::end(kAlwaysImported));
  llvm::append_range(packaging.imports, program.imports);
  if (program.hasTransfers)
    packaging.imports.insert(packaging.imports.end(), std::begin(kTransferFunctions),
                             std::end(kTransferFunctions));
  return checkLimits(program, interface, loc);
}

} // namespace ferrule
