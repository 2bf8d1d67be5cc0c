// What a compile tells the user about its result.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace ferrule {

/// `manifest` is the text of manifest.json. `whyNoLibrary` is shown if it lists no lib0.out.
std::string summarise(llvm::StringRef manifest, bool isVerbose, llvm::StringRef whyNoLibrary);

} // namespace ferrule
