// The files that an ONNX model keeps its external data in.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <set>

namespace ferrule {

/// As the serialised `ModelProto` names them, which is relative to its folder.
std::set<std::string> externalFiles(llvm::StringRef bytes);

} // namespace ferrule
