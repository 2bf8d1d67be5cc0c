#include "driver/Terminal.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Unicode.h"

namespace ferrule {
namespace {

std::string escaped(uint32_t code) {
  if (size_t index = std::u32string_view(U"\t\n\r").find(code); index != std::string::npos)
    return {'\\', "tnr"[index]};
  if (code <= 0xff)
    return llvm::formatv("\\x{0:x-2}", code);
  return llvm::formatv(code <= 0xffff ? "\\u{0:x-4}" : "\\U{0:x-8}", code);
}

size_t characterCount(llvm::StringRef utf8) {
  return llvm::count_if(utf8, [](char byte) { return (byte & 0xc0) != 0x80; });
}

} // namespace

std::string formatBytes(double count) {
  for (auto [unit, size] : {std::pair("GiB", 1 << 30), {"MiB", 1 << 20}, {"KiB", 1 << 10}})
    if (count >= size)
      return llvm::formatv("{0:f1} {1}", count / size, unit);
  return llvm::formatv("{0:f0} B", count);
}

std::string formatCount(double count) {
  for (auto [unit, size] : {std::pair("G", 1e9), {"M", 1e6}, {"k", 1e3}})
    if (count >= size)
      return llvm::formatv("{0:f2} {1}", count / size, unit);
  return llvm::formatv("{0:f0}", count);
}

std::string printable(llvm::StringRef text) {
  std::string result;
  for (const llvm::UTF8 *next = text.bytes_begin(); next != text.bytes_end();) {
    const llvm::UTF8 *start = next;
    llvm::UTF32 code = 0;
    if (llvm::convertUTF8Sequence(&next, text.bytes_end(), &code, llvm::strictConversion) !=
        llvm::conversionOK) {
      next = start + 1;
      result += escaped(*start);
    } else if (llvm::sys::unicode::isPrintable(static_cast<int>(code))) {
      result.append(start, next);
    } else {
      result += escaped(code);
    }
  }
  return result;
}

std::string formatTable(std::vector<TableRow> rows, llvm::ArrayRef<size_t> right, size_t indent) {
  std::vector<size_t> widths;
  for (TableRow &row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (auto [cell, width] : llvm::zip(row, widths)) {
      cell = printable(cell);
      width = std::max(width, characterCount(cell));
    }
  }
  std::vector<std::string> lines;
  for (TableRow &row : rows) {
    for (auto [column, cell] : llvm::enumerate(row))
      cell.insert(llvm::is_contained(right, column) ? 0 : cell.size(),
                  widths[column] - characterCount(cell), ' ');
    lines.push_back(std::string(indent, ' ') +
                    llvm::StringRef(llvm::join(row, "  ")).rtrim().str());
  }
  return llvm::join(lines, "\n");
}

} // namespace ferrule
