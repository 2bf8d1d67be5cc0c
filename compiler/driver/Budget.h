// Fails a compile that needs more memory than the user has. `manifest` is the text of
// manifest.json, and `label` is what messages call the model.
#pragma once

#include "llvm/Support/Error.h"

namespace ferrule {

llvm::Error checkArena(llvm::StringRef manifest, int64_t limit, llvm::StringRef label);

/// Until the code has been built and measured, the weights alone are held to the limit.
llvm::Error checkFlash(llvm::StringRef manifest, int64_t limit, llvm::StringRef label);

} // namespace ferrule
