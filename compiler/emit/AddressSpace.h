// What a model's size asks of the target's addresses, and of the linker.
#pragma once

#include "emit/OutputFolder.h"

namespace ferrule {

/// A block of this size is kept apart from a program's other data, as ferrule_large.h describes.
/// It is well under the 2 GiB that all the rest must fit in, since a program may hold several.
constexpr int64_t kLargeBytes = int64_t{512} << 20;

/// The static memory of module.c: the arena, then room for each input, output and state.
int64_t moduleMemoryBytes(const Program &program, const Interface &interface);

/// Whether that memory or the weights take `kLargeBytes` or more.
bool hasLargeBlock(const CompiledModel &model);

/// The section that holds weights of `kLargeBytes` or more.
std::string largeWeightsSection(const FolderOptions &options);

/// Whether the memory or the weights are more than one object of a 32-bit program can hold.
bool needs64Bits(const Program &program, const Interface &interface);

/// Refuses a model that `needs64Bits` on a target that lacks them.
mlir::LogicalResult checkAddressSpace(const Program &program, const Interface &interface,
                                      const Target &target, mlir::Location loc);

} // namespace ferrule
