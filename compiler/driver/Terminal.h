// Text for people to read: sizes, counts, and tables of names that may hold any bytes.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <vector>

namespace ferrule {

/// `512 B`, `1.5 MiB`.
std::string formatBytes(double count);

/// `512`, `1.50 M`.
std::string formatCount(double count);

/// Escapes what could break a line or drive the terminal.
std::string printable(llvm::StringRef text);

using TableRow = std::vector<std::string>;

/// Aligns the columns, those whose index is in `right` to the right. Each cell is made printable.
std::string formatTable(std::vector<TableRow> rows, llvm::ArrayRef<size_t> right, size_t indent);

} // namespace ferrule
