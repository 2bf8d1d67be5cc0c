// Tells a build system which files an output folder was made from.
#pragma once

#include "driver/Compile.h"

namespace ferrule {

/// Writes a Make rule by which lib0.c in `folder` depends on the model and its external data.
llvm::Error writeDepfile(const std::string &file, const CompileRequest &request,
                         const std::string &folder);

} // namespace ferrule
