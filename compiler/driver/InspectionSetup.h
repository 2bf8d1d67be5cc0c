// Turns --dump-ir, --dump-dir and FERRULE_LOG into the options of an `Inspector`.
#pragma once

#include "driver/Inspector.h"

namespace ferrule {

/// FERRULE_LOG's categories that are neither a kind of log nor one of `steps`, as a warning each.
std::vector<std::string> logWarnings(llvm::ArrayRef<std::string> steps);

/// Refuses a name in the argument of --dump-ir that is not one of `steps`.
llvm::Error checkDumpedSteps(llvm::ArrayRef<std::string> dumped, llvm::ArrayRef<std::string> steps);

/// Makes the folder for the dumps, removes those of an earlier compile from it, and returns its
/// path. One of the arguments may be empty: the default lies beside `outputFolder`.
llvm::Expected<std::string> prepareDumpFolder(std::string dumpFolder,
                                              const std::string &outputFolder);

} // namespace ferrule
