// What a run checks of the states that grow.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace ferrule {

/// The `kind` of a `loop.assert` that fails if a state has no room for the rows of this run. It
/// comes before any write to a state.
constexpr llvm::StringLiteral kStateFullError = "StateFullError";

} // namespace ferrule
