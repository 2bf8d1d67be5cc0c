#include "emit/Firmware.h"

#include "ir/LibraryCall.h"
#include "ir/NN.h"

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
constexpr int64_t kResultAlignment = 64, kDocumentedChannels = 64;

constexpr StringLiteral kLibc[] = {"memcpy", "memset",  "memcmp",   "memmove",   "printf",
                                   "puts",   "vprintf", "snprintf", "vsnprintf", "fputs",
                                   "fflush", "malloc",  "calloc",   "free",      "abort"};
/// What ferrule_firmware.h calls by itself.
constexpr StringLiteral kAlwaysImported[] = {"tvm_dsp_log", "tvm_dsp_get_l2_base",
                                             "tvm_dsp_get_l2_size"};
/// The rest of the export table that a layer may use. BeagleY-AI's firmware has all of these.
constexpr StringLiteral kLayerExports[] = {
    "tvm_dsp_dma_copy",           "tvm_dsp_dma_wait",
    "mmalib_conv2d_i8",           "mmalib_conv2d_i16",
    "mmalib_conv2d_i8_sliced",    "mmalib_conv2d_i8_grouped_loop",
    "mmalib_depthwise_conv2d_i8", "mmalib_depthwise_conv2d_i16",
    "mmalib_matmul_bias_i8",      "mmalib_matmul_bias_i16",
    "c7x_int8_max_pool"};

/// The points that TI's own tests and documents leave open, and that `conv` rests on.
std::vector<std::string> unconfirmedPoints(nn::ConvOp conv, StringRef function) {
  std::vector<std::string> points;
  bool isDepthwise = function.contains("depthwise");
  bool isMatmul = function.contains("matmul");
  if (isDepthwise || isMatmul || function.ends_with("i16"))
    points.emplace_back("this wrapper rounds as the int8 convolution does");
  if (function == "mmalib_matmul_bias_i8")
    points.emplace_back("the bias is added exactly; TI's test of it tolerates 25 units");
  int64_t channels = conv.getWeights().getType().getDimSize(0) / conv.getGroups();
  if (!isDepthwise && !isMatmul && channels % kDocumentedChannels != 0)
    points.push_back("a call may have " + std::to_string(channels) +
                     " output channels; TI's documents ask for a multiple of 64");
  return points;
}

int64_t totalBytes(ArrayRef<InterfaceTensor> tensors) {
  int64_t total = 0;
  for (const InterfaceTensor &tensor : tensors)
    total += llvm::alignTo(tensor.maxElements * tensor.type->bytes, kResultAlignment);
  return total;
}

} // namespace

ArrayRef<StringLiteral> firmwareLibc() { return kLibc; }

std::vector<std::string> firmwareImports(const Program &program) {
  std::vector<std::string> names(std::begin(kLibc), std::end(kLibc));
  names.insert(names.end(), std::begin(kAlwaysImported), std::end(kAlwaysImported));
  llvm::append_range(names, program.imports);
  return names;
}

void describeLibraryCall(Operation *function, Layer &layer) {
  function->walk([&](Operation *op) {
    std::optional<LibraryCall> call = LibraryCall::of(op);
    if (!call)
      return;
    layer.kernel = call->function;
    layer.macs = call->macs;
    layer.offloaded = call->offloaded;
    layer.errorUnits = call->errorUnits;
    if (auto conv = dyn_cast<nn::ConvOp>(op))
      layer.unconfirmed = unconfirmedPoints(conv, call->function);
  });
}

LogicalResult checkFirmwareLimits(const Program &program, const Interface &interface,
                                  Location loc) {
  for (const std::string &name : program.imports)
    if (!llvm::is_contained(kLayerExports, name))
      return emitError(loc) << "the firmware does not export '" << name << "'";

  int64_t inputs = totalBytes(interface.inputs);
  int64_t outputs = totalBytes(interface.outputs);
  int64_t writable = program.arenaBytes + interface.stateBytes + inputs + outputs + kReserveBytes;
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

} // namespace ferrule
