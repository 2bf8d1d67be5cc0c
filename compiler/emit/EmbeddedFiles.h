// The kernel headers and the templates of the output folder, which are built into the compiler.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/JSON.h"

#include <optional>

namespace ferrule {

/// A header under `kernels/` or `include/`, or a file of a `templates` folder, by its base name.
std::optional<llvm::StringRef> embeddedFile(llvm::StringRef name);

/// The base names of `headers` and of every embedded header that they include, sorted.
std::vector<std::string> includeClosure(llvm::ArrayRef<std::string> headers);

/// Fills in the Mustache template `NAME.in`. Nothing is escaped: `values` must be fit for C.
std::string renderTemplate(llvm::StringRef name, const llvm::json::Value &values);

} // namespace ferrule
