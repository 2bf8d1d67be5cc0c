// weights.bin, whose format include/ferrule_entry.h defines, and the same bytes as C.
#pragma once

#include "emit/OutputFolder.h"

namespace ferrule {

class WeightsFile {
public:
  explicit WeightsFile(llvm::ArrayRef<CompiledModel> entries);

  [[nodiscard]] llvm::StringRef bytes() const { return content; }
  /// Differs between any two programs whose code or weights differ.
  [[nodiscard]] uint64_t fingerprint() const { return hash; }

private:
  std::string content;
  uint64_t hash;
};

/// Prints lib1.c for `bytes`, the content of a weights.bin.
void printWeightsSource(llvm::raw_ostream &stream, llvm::StringRef bytes,
                        const FolderOptions &options);

} // namespace ferrule
