// Several models that become the entry points of one output folder.
#pragma once

#include "driver/Compile.h"

namespace ferrule {

/// Reads `NAME=FILE`, or a `FILE` that gives its own name, from a command line.
EntryPoint parseEntryPoint(llvm::StringRef word);

/// Those values of an option that are for `entry`: `ENTRY:VALUE` is for that entry point alone, and
/// any other is for all that `names` holds.
std::vector<std::string> valuesFor(llvm::StringRef entry, llvm::ArrayRef<std::string> names,
                                   llvm::ArrayRef<std::string> values);

/// A request for each entry point, with the options that apply to it.
llvm::Expected<std::vector<CompileRequest>> splitByEntry(const CompileRequest &request);

/// Adds the states of an entry point to `shared`, where those of one name must be alike.
mlir::LogicalResult shareStates(const Signature &signature,
                                llvm::SmallVectorImpl<TensorInfo> &shared, mlir::Location loc);

/// A rough count of the sums that a run of an imported model computes. The entry point with the
/// most is lowered first, and so chooses how the weights that it shares are packed.
double workOf(mlir::ModuleOp module);

} // namespace ferrule
