// Indented lines of C, each with the sources that it computes for.
#pragma once

#include "emit/Program.h"

namespace ferrule {

class CWriter {
public:
  using OptionalLoc = std::optional<mlir::Location>;

  CWriter(Program &program, mlir::MLIRContext *context) : program(program), context(context) {}

  void line(const llvm::Twine &text, OptionalLoc loc = std::nullopt);
  /// A line after which the text is indented, until `close`.
  void open(const llvm::Twine &text, OptionalLoc loc = std::nullopt);
  void close(const llvm::Twine &text);
  /// Closes a block and opens the next, as `} else {` does.
  void reopen(const llvm::Twine &text);
  /// `head`, `items` between commas, and `tail`, wrapped to the page's width.
  void list(const std::string &head, llvm::ArrayRef<std::string> items, llvm::StringRef tail,
            OptionalLoc loc = std::nullopt);
  /// The head of a function's definition.
  void openCall(const std::string &head, llvm::ArrayRef<std::string> parameters);

private:
  Program &program;
  mlir::MLIRContext *context;
  size_t depth = 0;
};

} // namespace ferrule
