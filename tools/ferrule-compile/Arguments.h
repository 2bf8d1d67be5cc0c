// Reads the command line as Python's argparse does, so that both commands take the same ones.
#pragma once

#include "driver/CommandOptions.h"

namespace ferrule {

struct Arguments {
  CompileCommand command;
  std::string depfile;
  /// An option that was given and that only `ferrule compile` can carry out.
  std::string pythonOption;
  /// What --help or --version asks to be printed, in place of a compile.
  std::string answer;
};

constexpr llvm::StringLiteral kUsage = "usage: ferrule-compile MODEL... -o DIR [OPTION...]\n";

/// An error is one of usage.
llvm::Expected<Arguments> parseArguments(llvm::ArrayRef<llvm::StringRef> words);

} // namespace ferrule
