// Text from a model, made safe for C.
#pragma once

#include "mlir/IR/Location.h"
#include "llvm/ADT/StringSet.h"

namespace ferrule {

/// Hands out distinct identifiers.
class NameScope {
public:
  /// `hint` reduced to letters, digits and underscores, and numbered if it is taken. A hint that
  /// comes from a model must start with a word of ours, which keeps it clear of C's own names.
  std::string declare(const llvm::Twine &hint);
  /// `v1`, `v2`...
  std::string temporary() { return declare("v" + llvm::Twine(++temporaries)); }

private:
  llvm::StringSet<> taken;
  unsigned temporaries = 0;
};

/// A `/* */` comment, wrapped into lines, that nothing in `text` can end or splice.
llvm::SmallVector<std::string> commentLines(llvm::StringRef text);

/// The sources of `loc` for a comment.
std::string describeSources(mlir::Location loc);

/// Quotes any bytes, leaving no trigraph.
std::string stringLiteral(llvm::StringRef text);

} // namespace ferrule
