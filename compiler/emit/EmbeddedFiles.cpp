#include "emit/EmbeddedFiles.h"

#include "llvm/Support/Mustache.h"
#include "llvm/Support/Path.h"

#include <set>

using namespace llvm;

namespace ferrule {
namespace {

struct File {
  StringLiteral name, content;
};

constexpr File kFiles[] = {
#include "emit/EmbeddedFiles.inc"
};

void addWithIncludes(StringRef name, std::set<std::string> &names) {
  std::optional<StringRef> content = embeddedFile(name);
  if (!content || !names.insert(name.str()).second)
    return;
  for (StringRef line : split(*content, '\n'))
    if (line.consume_front("#include \""))
      addWithIncludes(line.split('"').first, names);
}

} // namespace

std::optional<StringRef> embeddedFile(StringRef name) {
  for (const File &file : kFiles)
    if (file.name == name)
      return file.content;
  return std::nullopt;
}

std::vector<std::string> includeClosure(ArrayRef<std::string> headers) {
  std::set<std::string> names;
  for (const std::string &header : headers)
    addWithIncludes(sys::path::filename(header), names);
  return {names.begin(), names.end()};
}

std::string renderTemplate(StringRef name, const json::Value &values) {
  BumpPtrAllocator allocator;
  StringSaver saver(allocator);
  mustache::MustacheContext context(allocator, saver);
  mustache::Template form(embeddedFile((name + ".in").str()).value(), context);
  form.overrideEscapeCharacters(llvm::DenseMap<char, std::string>());
  std::string text;
  raw_string_ostream stream(text);
  form.render(values, stream);
  return text;
}

} // namespace ferrule
