// The files of the output folder, but for lib0.out.
#pragma once

#include "emit/Interface.h"
#include "emit/Program.h"
#include "target/Target.h"

namespace ferrule {

struct FolderOptions {
  /// Starts every external symbol.
  std::string prefix = "model";
  /// Also write the weights as constant data, in lib1.c.
  bool embedWeights = false;
  /// The linker section of that data; empty for the compiler's usual one.
  std::string weightsSection;

  /// Refuses a prefix or section that could not stand in C as it is.
  [[nodiscard]] llvm::Error validate() const;
};

std::string entryPrefix(llvm::StringRef folderPrefix, llvm::StringRef entry);

/// Everything that the files of one entry point are made from.
struct CompiledModel {
  const Program &program;
  const Interface &interface;
  const Target &target;
  const FolderOptions &options;
  /// The text of history.json.
  llvm::StringRef history;
  /// The machine that lib0.out is meant for, and the value of --dsp-mode where that applies.
  std::string architecture, dspMode;
  /// Empty if the folder has just the one entry point.
  std::string entry;

  /// Starts its external symbols.
  [[nodiscard]] std::string prefix() const { return entryPrefix(options.prefix, entry); }
  /// Its own form of a file that each entry point has: `lib0_encode.c` for `lib0.c`.
  [[nodiscard]] std::string file(llvm::StringRef name) const;
};

/// The options that GCC and Clang should compile lib0.c with.
std::vector<std::string> cFlags(const Target &target);

/// Writes into `folder`, which exists. The bytes depend on `entries` alone. Returns the text of
/// manifest.json.
llvm::Expected<std::string> writeOutputFolder(llvm::ArrayRef<CompiledModel> entries,
                                              llvm::StringRef folder);

/// Replaces one file of `folder`.
llvm::Error writeFile(llvm::StringRef folder, llvm::StringRef name, llvm::StringRef text);

} // namespace ferrule
