#include "emit/OutputFolder.h"

#include "emit/AddressSpace.h"
#include "emit/EmbeddedFiles.h"
#include "emit/Manifest.h"
#include "emit/TemplateValues.h"
#include "emit/WeightsFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace ferrule {
namespace {

/// Build systems make file names from the prefix, and those have at most 255 bytes.
constexpr size_t kLongestPrefix = 200;

/// Writes files until one fails, and remembers their names.
class Writer {
public:
  explicit Writer(StringRef folder) : folder(folder) {}

  void write(StringRef name, llvm::function_ref<void(raw_ostream &)> fill) {
    if (problem)
      return;
    SmallString<128> path(folder);
    sys::path::append(path, name);
    names.push_back(name.str());
    raw_fd_ostream stream(path, problem);
    if (problem)
      return;
    fill(stream);
    stream.close();
    problem = stream.error();
    stream.clear_error();
  }

  void write(StringRef name, StringRef text) {
    write(name, [&](raw_ostream &stream) { stream << text; });
  }

  [[nodiscard]] ArrayRef<std::string> written() const { return names; }
  [[nodiscard]] Error result() const { return errorCodeToError(problem); }

private:
  StringRef folder;
  std::vector<std::string> names;
  std::error_code problem;
};

void writeEntry(Writer &writer, const CompiledModel &model, uint64_t fingerprint) {
  json::Value values = templateValues(model, fingerprint);
  if (!model.entry.empty())
    writer.write(model.file("lib0.h"), renderTemplate("lib0.h", values));
  std::string head = renderTemplate("lib0_head.c", values), code = model.file("lib0.c");
  writer.write(code, head + model.program.code + renderTemplate("lib0_tail.c", values));
  writer.write(model.file("source_map.json"), [&](raw_ostream &stream) {
    printSourceMap(stream, model.program, code, /*firstLine=*/count(head, '\n') + 1);
  });
  writer.write(model.file("history.json"), model.history);
}

bool isIdentifierCharacter(char c) { return isAlnum(c) || c == '_'; }

} // namespace

Error FolderOptions::validate() const {
  if (prefix.empty() || !isAlpha(prefix.front()) || !all_of(prefix, isIdentifierCharacter))
    return createStringError("the name '" + prefix +
                             "' must be a letter followed by letters, digits and underscores");
  if (prefix.size() > kLongestPrefix)
    return createStringError("the name has " + Twine(prefix.size()) + " characters, and at most " +
                             Twine(kLongestPrefix) + " are allowed");
  std::string symbolStart = StringRef(prefix).lower() + "_";
  if (symbolStart == "ferrule_" || symbolStart.starts_with("fr_"))
    return createStringError("the name '" + prefix + "' would clash with Ferrule's own symbols");
  if (!all_of(weightsSection, [](char c) { return isIdentifierCharacter(c) || c == '.'; }))
    return createStringError("the section '" + weightsSection +
                             "' must consist of letters, digits, dots and underscores");
  if (!weightsSection.empty() && !embedWeights)
    return createStringError("a section for the weights needs --embed-weights");
  return Error::success();
}

std::vector<std::string> cFlags(const Target &target) {
  // Contraction would change how quantised layers round, and the arena holds one type after
  // another in the same bytes.
  std::vector<std::string> flags{"-O2", "-ffp-contract=off", "-fno-strict-aliasing",
                                 "-fno-math-errno"};
  append_range(flags, target.toolchain.flags);
  return flags;
}

Error writeFile(StringRef folder, StringRef name, StringRef text) {
  Writer writer(folder);
  writer.write(name, text);
  return writer.result();
}

std::string entryPrefix(StringRef folderPrefix, StringRef entry) {
  return (folderPrefix + (entry.empty() ? "" : "_") + entry).str();
}

std::string CompiledModel::file(StringRef name) const {
  return entryPrefix(sys::path::stem(name), entry) + sys::path::extension(name).str();
}

Expected<std::string> writeOutputFolder(ArrayRef<CompiledModel> entries, StringRef folder) {
  const CompiledModel &first = entries.front();
  Writer writer(folder);
  WeightsFile weights(entries);
  writer.write("weights.bin", weights.bytes());
  if (first.options.embedWeights)
    writer.write("lib1.c", [&](raw_ostream &stream) {
      printWeightsSource(stream, weights.bytes(), first.options);
    });

  json::Value values = folderValues(entries, weights.fingerprint());
  writer.write("lib0.h", renderTemplate(first.entry.empty() ? "lib0.h" : "entries.h", values));
  for (StringRef name : {"module.c", "CMakeLists.txt"})
    writer.write(name, renderTemplate(name, values));
  for (const std::string &name : first.program.packaging.files)
    writer.write(name, renderTemplate(name, values));
  if (first.program.weightsBytes >= kLargeBytes)
    writer.write("large_weights.ld", renderTemplate("large_weights.ld", values));

  std::vector<std::string> headers{"ferrule_cpu.h", "ferrule_module.h"};
  for (const CompiledModel &model : entries) {
    writeEntry(writer, model, weights.fingerprint());
    append_range(headers, model.program.includes);
    if (hasLargeBlock(model))
      headers.emplace_back("ferrule_large.h");
  }
  for (const std::string &name : includeClosure(headers))
    writer.write(name, *embeddedFile(name));

  std::vector<std::string> files = writer.written();
  files.emplace_back(kManifestFile);
  std::string manifest = manifestOf(entries, files);
  writer.write(kManifestFile, manifest);
  if (Error error = writer.result())
    return std::move(error);
  return manifest;
}

} // namespace ferrule
