#include "emit/AddressSpace.h"

#include "ferrule_abi.h"

#include "llvm/TargetParser/Triple.h"

using namespace mlir;

namespace ferrule {

int64_t moduleMemoryBytes(const Program &program, const Interface &interface) {
  if (program.signature.hasUnboundedDims())
    return 0;
  uint64_t bytes = FERRULE_ALIGNMENT + llvm::alignTo(program.arenaBytes, FERRULE_ALIGNMENT);
  for (const auto &tensor :
       llvm::concat<const InterfaceTensor>(interface.inputs, interface.outputs, interface.states))
    bytes = llvm::SaturatingAdd(
        bytes, llvm::alignTo(tensor.maxElements * tensor.type->bytes(), FERRULE_ALIGNMENT));
  return static_cast<int64_t>(std::min<uint64_t>(bytes, INT64_MAX));
}

bool hasLargeBlock(const CompiledModel &model) {
  return std::max(moduleMemoryBytes(model.program, model.interface), model.program.weightsBytes) >=
         kLargeBytes;
}

std::string largeWeightsSection(const FolderOptions &options) {
  // Linkers for x86-64 know `.lrodata`, and place it well even without large_weights.ld.
  return options.weightsSection.empty() ? ".lrodata." + options.prefix : options.weightsSection;
}

bool needs64Bits(const Program &program, const Interface &interface) {
  return std::max(moduleMemoryBytes(program, interface), program.weightsBytes) > INT32_MAX;
}

LogicalResult checkAddressSpace(const Program &program, const Interface &interface,
                                const Target &target, Location loc) {
  if (!needs64Bits(program, interface) ||
      !llvm::Triple(target.toolchain.architecture).isArch32Bit())
    return success();
  return emitError(loc) << "the model needs " << moduleMemoryBytes(program, interface)
                        << " bytes for its arena and tensors and " << program.weightsBytes
                        << " for its weights, and on the 32-bit " << target.cpu
                        << " each must be under 2 GiB";
}

} // namespace ferrule
