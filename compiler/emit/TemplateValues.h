// What the templates of the output folder are filled in with.
#pragma once

#include "emit/OutputFolder.h"

#include "llvm/Support/JSON.h"

namespace ferrule {

/// Every string in the result is a piece of C: names from the model are escaped here.
llvm::json::Value templateValues(const CompiledModel &model, uint64_t fingerprint);

/// For the files that a folder has once, however many entry points it has.
llvm::json::Value folderValues(llvm::ArrayRef<CompiledModel> entries, uint64_t fingerprint);

} // namespace ferrule
