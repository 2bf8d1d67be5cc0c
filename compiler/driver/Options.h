// Reads and checks the values of a compile's options, for the commands and for Python alike.
#pragma once

#include "driver/Pipeline.h"

namespace ferrule {

constexpr llvm::StringLiteral kDefaultTarget = "c_static -mcpu=native";

/// What a C7x model is built for: this machine with an emulated firmware, or a board.
constexpr llvm::StringLiteral kEmulatedMode = "c7x_host", kBoardMode = "c7x_dload";

/// The choices of --input-type and --input-layout.
std::vector<std::string> inputTypes();
std::vector<std::string> inputLayouts();

/// Reads `4096`, `512K`, `512KiB` or `1.5MB`. Every suffix is a power of 1024.
llvm::Expected<int64_t> parseSize(llvm::StringRef text);

/// Reads `0.5,-1e3`.
llvm::Expected<std::vector<double>> parseNumbers(llvm::StringRef text);

/// The names in `lists`, each of which has commas between its names.
std::vector<std::string> splitNames(const std::vector<std::string> &lists);

/// Preprocessing as the user names it.
struct Preprocessing {
  std::optional<std::string> inputType, inputLayout;
  std::vector<double> mean, std;

  llvm::Error applyTo(PipelineOptions &pipeline) const;
};

/// The mode for a C7x target, and an empty one for any other.
llvm::Expected<std::string> chooseDspMode(const std::optional<std::string> &wanted,
                                          llvm::StringRef cpu);

/// Refuses --max-flash for a mode whose code is not kept in flash.
llvm::Error checkHasFlash(llvm::StringRef dspMode);

} // namespace ferrule
