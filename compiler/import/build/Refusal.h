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

  enum class Kind : uint8_t {
    /// The node is wrong for its operands. In a branch, that matters only to a run that takes it.
    Invalid,
    /// The fault is the file's or the importer's, whatever the shapes.
    Outright,
    /// A size may overflow, or be above a limit.
    TooLarge
  };
  Kind kind = Kind::Invalid;
};

template <typename... Args> [[noreturn]] void refuse(const char *format, const Args &...args) {
  throw Refusal{llvm::formatv(format, args...).str()};
}

template <typename... Args>
[[noreturn]] void refuseOutright(const char *format, const Args &...args) {
  throw Refusal{llvm::formatv(format, args...).str(), Refusal::Kind::Outright};
}

template <typename... Args> void require(bool holds, const char *format, const Args &...args) {
  if (!holds)
    refuse(format, args...);
}

} // namespace ferrule::importer
