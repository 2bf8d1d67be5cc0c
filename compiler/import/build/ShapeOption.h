// Reads the sizes that --shape gives.
#pragma once

#include "analysis/Interval.h"
#include "import/build/Limits.h"
#include "import/build/Refusal.h"

#include "llvm/ADT/StringExtras.h"

namespace ferrule::importer {

/// The `max` of a range that has no upper bound.
constexpr int64_t kOpen = INT64_MAX;

/// `text` is like `1..4x3x224x224`. A refusal quotes the whole `option`.
inline llvm::SmallVector<Interval> parseRanges(llvm::StringRef text, llvm::StringRef option) {
  llvm::SmallVector<Interval> ranges;
  text = text.trim();
  // As Python prints a shape, where `(5,)` has one size.
  if ((text.starts_with('(') && text.ends_with(')')) ||
      (text.starts_with('[') && text.ends_with(']')))
    (text = text.drop_front().drop_back().trim()).consume_back(",");
  if (text.empty())
    return ranges;
  std::string sizes = text.str();
  llvm::replace(sizes, 'X', 'x');
  llvm::replace(sizes, ',', 'x');
  for (llvm::StringRef part : llvm::split(sizes, 'x')) {
    part = part.trim();
    // As model viewers and other frameworks write an open size.
    if (part == "-1")
      part = "1..";
    auto [low, high] = part.contains("..") ? part.split("..") : std::pair(part, part);
    Interval range{0, kOpen};
    require(llvm::to_integer(low, range.min, 10) &&
                (high.empty() || llvm::to_integer(high, range.max, 10)) && range.min >= 0,
            "--shape {0}: '{1}' is not a size or a range; write it like x=1..4x3x224x224", option,
            part);
    require(range.min <= range.max, "--shape {0}: the range {1} is empty", option, part);
    int64_t largest = high.empty() ? range.min : range.max;
    require(largest <= kMaxElements, "--shape {0}: {1} is too large", option, largest);
    ranges.push_back(range);
  }
  return ranges;
}

} // namespace ferrule::importer
