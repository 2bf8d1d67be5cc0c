// The options of `ferrule compile` and `ferrule-compile`. Each builds its parser and its help from
// this one table.
#pragma once

#include "driver/Compile.h"
#include "driver/Options.h"

namespace ferrule {

/// What a command line asks for.
struct CompileCommand {
  /// The fields that an option sets just as it is given.
  CompileRequest request;
  std::optional<std::string> output, dspMode;
  Preprocessing preprocessing;
  std::optional<int64_t> maxFlash;
  bool isQuiet = false, isVerbose = false;
};

struct CommandOption {
  enum class Arity : uint8_t {
    Switch,
    /// One value. The last use of the option counts.
    One,
    Optional,
    /// One value for each use, and all count.
    Repeated,
    /// One or more values for each use, and all count.
    Many
  };
  using Apply = std::function<llvm::Error(CompileCommand &, llvm::StringRef value)>;

  /// Without its dashes.
  std::string name;
  Arity arity;
  /// What the help calls the value, unless there are `choices`.
  std::string placeholder;
  std::string help;
  /// Called for each value. It is null for an option that only Python can carry out.
  Apply apply;
  /// The argument of `ferrule.compile`, where that is not `name` with underscores.
  std::string keyword;
  std::vector<std::string> choices;
  /// The short form, if there is one.
  std::string letter;
};

struct OptionGroup {
  /// Empty for the first group.
  std::string title;
  std::string note;
  /// Whether they decide what code a model becomes. Every command that compiles takes those.
  bool shapesCode;
  std::vector<CommandOption> options;
};

std::vector<OptionGroup> compileOptions();

} // namespace ferrule
