// Neither getopt nor LLVM's parsers have options that take several words, as `--outputs A B` does.
#include "Arguments.h"

#include "driver/EntryPoints.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

using namespace llvm;

namespace ferrule {
namespace {

using Arity = CommandOption::Arity;

constexpr size_t kHelpColumn = 24, kHelpWidth = 80;

constexpr StringLiteral kDescription = R"(
Compile an .onnx or .mlir model to a folder of self-contained C, with its
weights and a manifest. A compile that fails leaves the folder as it was.
Several models, each FILE or NAME=FILE, become the folder's entry points.
`ferrule compile` also builds lib0.out, and takes .pt2 files and --passes.
)";

constexpr StringLiteral kEpilogue = R"(
exit status: 1 for bad input, 2 for wrong usage, 70 for a bug in Ferrule
)";

std::string synopsisOf(const CommandOption &option) {
  std::string value =
      option.choices.empty() ? option.placeholder : "{" + join(option.choices, ",") + "}";
  if (option.arity == Arity::Optional)
    value = "[" + value + "]";
  if (option.arity == Arity::Many)
    value += " ...";
  return (option.letter.empty() ? "" : "-" + option.letter + ", ") + "--" + option.name +
         (value.empty() ? "" : " " + value);
}

std::string helpOf(const CommandOption &option) {
  std::string text, line = "  " + synopsisOf(option) + " ";
  auto endLine = [&] { text += StringRef(std::exchange(line, "")).rtrim().str() + "\n"; };
  if (line.size() >= kHelpColumn)
    endLine();
  for (StringRef word : split(option.help, ' ')) {
    if (line.size() + word.size() >= kHelpWidth)
      endLine();
    line.resize(std::max(line.size(), kHelpColumn), ' ');
    line += word.str() + " ";
  }
  endLine();
  return text;
}

/// A negative number is a value, as is a word with a space before any `=`.
bool isOption(StringRef word) {
  return word.size() > 1 && word.starts_with("-") && !word.split('=').first.contains(' ') &&
         !Regex(R"(^-\.?[0-9])").match(word);
}

class Parser {
public:
  explicit Parser(ArrayRef<StringRef> words) : words(words) {
    auto sets = [](std::string &field, auto make) {
      return [&field, make](CompileCommand &, StringRef value) {
        field = make(value);
        return Error::success();
      };
    };
    append_values(
        groups.front().options,
        CommandOption{"depfile", Arity::One, "FILE",
                      "list the files that the output depends on, as a rule for Make or Ninja",
                      sets(result.depfile, [](StringRef value) { return value.str(); })},
        CommandOption{"help",
                      Arity::Switch,
                      "",
                      "show this help and exit",
                      sets(result.answer, [this](StringRef) { return help(); }),
                      "",
                      {},
                      "h"},
        CommandOption{
            "version", Arity::Switch, "", "show the version and exit",
            sets(result.answer, [](StringRef) { return "ferrule " FERRULE_VERSION "\n"; })});
  }

  Expected<Arguments> run() {
    while (!words.empty() && result.answer.empty()) {
      StringRef word = words.consume_front();
      if (word == "--")
        append_range(positionals, std::exchange(words, {}));
      else if (!isOption(word))
        positionals.push_back(word);
      else if (Error error = word.starts_with("--") ? readLong(word) : readShort(word))
        return std::move(error);
    }
    if (result.answer.empty())
      if (Error error = finish())
        return std::move(error);
    return std::move(result);
  }

private:
  [[nodiscard]] std::string help() const {
    std::string text = (kUsage + kDescription).str();
    for (const OptionGroup &group : groups) {
      text += "\n" + (group.title.empty() ? "options" : group.title) + ":\n";
      if (!group.note.empty())
        text += "  " + group.note + "\n\n";
      for (const CommandOption &option : group.options)
        if (option.apply)
          text += helpOf(option);
    }
    return text + kEpilogue.str();
  }

  SmallVector<const CommandOption *> find(function_ref<bool(const CommandOption &)> matches) const {
    SmallVector<const CommandOption *> found;
    for (const OptionGroup &group : groups)
      append_range(found, make_pointer_range(make_filter_range(group.options, matches)));
    return found;
  }

  /// Any start of a name that no other shares will do.
  Error readLong(StringRef word) {
    auto [name, value] = word.drop_front(2).split('=');
    auto found = find([&](const CommandOption &option) { return option.name == name; });
    if (found.empty())
      found = find([&](const CommandOption &option) { return option.name.starts_with(name); });
    if (found.empty())
      return createStringError("unrecognized arguments: " + word);
    if (found.size() > 1)
      return createStringError(
          "ambiguous option: " + word + " could match " +
          join(map_range(found, [](const auto *option) { return "--" + option->name; }), ", "));
    return read(*found.front(), word.contains('=') ? std::optional(value) : std::nullopt);
  }

  /// Switches may be joined, and the last letter may have its value attached: `-qoout`.
  Error readShort(StringRef word) {
    for (StringRef rest = word.drop_front(); !rest.empty();) {
      auto found =
          find([&](const CommandOption &option) { return option.letter == rest.take_front(); });
      if (found.empty())
        return createStringError("unrecognized arguments: " + word);
      rest = rest.drop_front();
      if (found.front()->arity != Arity::Switch && !rest.empty())
        return read(*found.front(), rest.drop_front(rest.starts_with("=")));
      if (Error error = read(*found.front(), std::nullopt))
        return error;
    }
    return Error::success();
  }

  Error read(const CommandOption &option, std::optional<StringRef> attached) {
    Error error = readValues(option, attached);
    if (!error)
      return error;
    std::string letter = option.letter.empty() ? "" : "-" + option.letter + "/";
    return createStringError("argument " + letter + "--" + option.name + ": " +
                             toString(std::move(error)));
  }

  Error readValues(const CommandOption &option, std::optional<StringRef> attached) {
    bool isSwitch = option.arity == Arity::Switch, takesMany = option.arity == Arity::Many;
    if (isSwitch && attached)
      return createStringError("ignored explicit argument '" + *attached + "'");
    SmallVector<StringRef> values;
    if (attached || isSwitch)
      values.push_back(attached.value_or(""));
    else
      while (!words.empty() && !isOption(words.front()) && (values.empty() || takesMany))
        values.push_back(words.consume_front());
    if (values.empty() && option.arity == Arity::Optional)
      values.emplace_back();
    if (values.empty())
      return createStringError(takesMany ? "expected at least one argument"
                                         : "expected one argument");

    for (StringRef value : values) {
      if (!option.choices.empty() && !is_contained(option.choices, value))
        return createStringError("invalid choice: '" + value + "' (choose from '" +
                                 join(option.choices, "', '") + "')");
      if (!option.apply)
        result.pythonOption = "--" + option.name;
      else if (Error error = option.apply(result.command, value))
        return error;
    }
    return Error::success();
  }

  Error finish() {
    CompileCommand &command = result.command;
    if (command.isQuiet && command.isVerbose)
      return createStringError("argument -v/--verbose: not allowed with argument -q/--quiet");
    SmallVector<StringRef> missing;
    if (positionals.empty())
      missing.push_back("MODEL");
    if (!command.output)
      missing.push_back("-o/--output");
    if (!missing.empty())
      return createStringError("the following arguments are required: " + join(missing, ", "));
    // An empty path is the working directory, as it is to Python.
    command.request.path = command.request.label = positionals[0].empty() ? "." : positionals[0];
    if (positionals.size() > 1) {
      append_range(command.request.entries, map_range(positionals, parseEntryPoint));
      command.request.label = join(positionals, ", ");
    }
    if (command.output->empty())
      command.output = ".";
    return Error::success();
  }

  ArrayRef<StringRef> words;
  std::vector<OptionGroup> groups = compileOptions();
  SmallVector<StringRef> positionals;
  Arguments result;
};

} // namespace

Expected<Arguments> parseArguments(ArrayRef<StringRef> words) { return Parser(words).run(); }

} // namespace ferrule
