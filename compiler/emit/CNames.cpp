#include "emit/CNames.h"

#include "analysis/Sources.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr size_t kLongestName = 56;
constexpr size_t kCommentWidth = 94;

/// Percent-encodes what could close or open a comment, splice a line or form a trigraph.
std::string escapeComment(StringRef text) {
  std::string escaped;
  for (auto [i, c] : llvm::enumerate(text)) {
    bool pairs = i > 0 && llvm::is_contained({"*/", "/*", "??"}, text.substr(i - 1, 2));
    if (llvm::isPrint(c) && c != '\\' && !pairs)
      escaped += c;
    else
      escaped += "%" + llvm::toHex(text.substr(i, 1));
  }
  return escaped;
}

} // namespace

std::string NameScope::declare(const Twine &hint) {
  std::string stem;
  for (char c : hint.str())
    if (llvm::isAlnum(c) || (!stem.empty() && stem.back() != '_'))
      stem += llvm::isAlnum(c) ? c : '_';
  stem = StringRef(stem).take_front(kLongestName).rtrim('_').str();
  if (stem.empty() || llvm::isDigit(stem.front()))
    stem.insert(0, "v");
  std::string name = stem;
  for (unsigned number = 2; !taken.insert(name).second; ++number)
    name = stem + "_" + std::to_string(number);
  return name;
}

std::string stringLiteral(StringRef text) {
  std::string result = "\"";
  for (unsigned char c : text) {
    if (llvm::isPrint(c) && !StringRef("\"\\?").contains(c))
      result += static_cast<char>(c);
    else
      result += llvm::formatv("\\{0}{1}{2}", c / 64, c / 8 % 8, c % 8);
  }
  return result + '"';
}

SmallVector<std::string> commentLines(StringRef text) {
  std::string escaped = escapeComment(text);
  SmallVector<std::string> lines{"/*"};
  for (StringRef word : llvm::split(escaped, ' ')) {
    if (lines.back().size() > 2 && lines.back().size() + word.size() >= kCommentWidth)
      lines.emplace_back(" *");
    lines.back() += " " + word.str();
  }
  lines.back() += " */";
  return lines;
}

std::string describeSources(Location loc) {
  return llvm::join(
      llvm::map_to_vector(sourcesOf(loc), [](const Source &source) { return source.describe(); }),
      ", ");
}

} // namespace ferrule
