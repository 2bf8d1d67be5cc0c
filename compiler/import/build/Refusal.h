// How the importer gives up on a node.
//
// Nearly every line of an operator's import checks something about untrusted input, so a refusal is
// an exception. It is caught in the walk over the graph and never leaves the importer. MLIR is
// built without exceptions: do not refuse inside a callback that MLIR calls.
#pragma once

#include "llvm/Support/FormatVariadic.h"

#include <string>

namespace ferrule::importer {

struct Refusal {
  /// Empty if it follows from one that was reported.
  std::string reason;
};

template <typename... Args> [[noreturn]] void refuse(const char *format, const Args &...args) {
  throw Refusal{llvm::formatv(format, args...).str()};
}

template <typename... Args> void require(bool holds, const char *format, const Args &...args) {
  if (!holds)
    refuse(format, args...);
}

} // namespace ferrule::importer
