// What code for the C7x assumes, and only a board can settle. `ferrule probe` tries each point on
// one, and a target may then avoid those that failed.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <set>

namespace ferrule {

enum class OpenPoint : uint8_t {
  VectorCode,
  StreamingEngine,
  ConvI8,
  ConvI16,
  DepthwiseI8,
  DepthwiseI16,
  MatmulI8,
  MatmulI16,
  WideProducts,
  MatmulBias,
  Unpadded,
  ChannelCounts,
  LargeKernels,
  GroupAlignment,
  L2
};
using OpenPoints = std::set<OpenPoint>;

/// As `-avoid=` and a board's report spell it.
llvm::StringRef nameOf(OpenPoint point);
std::optional<OpenPoint> openPointNamed(llvm::StringRef name);
std::vector<llvm::StringRef> openPointNames();

/// The names of the points that the report of `ferrule probe` in `path` does not show to hold.
llvm::Expected<std::vector<std::string>> readFailedPoints(llvm::StringRef path);

} // namespace ferrule
