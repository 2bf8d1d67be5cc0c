// The JSON files of the output folder.
#pragma once

#include "emit/OutputFolder.h"

#include <nlohmann/json_fwd.hpp>

namespace ferrule {

constexpr llvm::StringLiteral kManifestFile = "manifest.json", kLibraryFile = "lib0.out";

/// A manifest in memory. Its keys keep their order.
using Json = nlohmann::ordered_json;

/// The text of manifest.json for a folder that holds `files`, and no lib0.out yet.
std::string manifestOf(llvm::ArrayRef<CompiledModel> entries, llvm::ArrayRef<std::string> files);

/// What was learnt by building lib0.out with a C compiler that Ferrule can measure.
struct LibraryFacts {
  std::string cCompiler;
  /// Portable C takes its architecture from the compiler.
  std::string architecture;
  int64_t codeBytes;
  /// Nothing if the compiler gives no bound.
  std::optional<int64_t> stackBytes;
};

/// Writes the manifest in `folder` again, now that lib0.out is there, and returns its new text.
llvm::Expected<std::string> recordLibrary(llvm::StringRef folder, llvm::StringRef manifest,
                                          const std::optional<LibraryFacts> &facts);

/// Throws `Json::exception` if `text` is not JSON.
Json parseManifest(llvm::StringRef text);

/// For each entry point, a manifest like that of a folder which has no other.
std::vector<Json> entryManifests(const Json &manifest);

/// Prints source_map.json. `program.code` starts at `firstLine` of `file`, counting from 1.
void printSourceMap(llvm::raw_ostream &stream, const Program &program, llvm::StringRef file,
                    int64_t firstLine);

} // namespace ferrule
