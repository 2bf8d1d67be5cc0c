// The JSON files of the output folder.
#pragma once

#include "emit/OutputFolder.h"

namespace ferrule {

/// Prints manifest.json, as far as it is known before the C compiler runs. `files` are the
/// folder's.
void printManifest(llvm::raw_ostream &stream, const CompiledModel &model,
                   llvm::ArrayRef<std::string> files);

/// Prints source_map.json. `program.code` starts at `firstLine` of lib0.c, counting from 1.
void printSourceMap(llvm::raw_ostream &stream, const Program &program, int64_t firstLine);

} // namespace ferrule
