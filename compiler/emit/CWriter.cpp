#include "emit/CWriter.h"

using namespace mlir;

namespace ferrule {

constexpr size_t kPageWidth = 100;
constexpr size_t kIndent = 2;

void CWriter::line(const Twine &text, OptionalLoc loc) {
  std::string content = text.str();
  program.code.append(content.empty() ? 0 : depth * kIndent, ' ').append(content).append("\n");
  program.lineSources.push_back(loc.value_or(UnknownLoc::get(context)));
}

void CWriter::open(const Twine &text, OptionalLoc loc) {
  line(text, loc);
  ++depth;
}

void CWriter::close(const Twine &text) {
  --depth;
  line(text);
}

void CWriter::reopen(const Twine &text) {
  close(text);
  ++depth;
}

void CWriter::list(const std::string &head, ArrayRef<std::string> items, StringRef tail,
                   OptionalLoc loc) {
  std::string text = head;
  for (auto [i, item] : llvm::enumerate(items)) {
    std::string piece = i + 1 < items.size() ? item + "," : item;
    if (depth * kIndent + text.size() + piece.size() + tail.size() >= kPageWidth) {
      line(text, loc);
      text.assign(2 * kIndent, ' ');
    } else if (i > 0) {
      text += ' ';
    }
    text += piece;
  }
  line(text + tail, loc);
}

void CWriter::openCall(const std::string &head, ArrayRef<std::string> parameters) {
  list(head + "(", parameters, ") {");
  ++depth;
}

} // namespace ferrule
