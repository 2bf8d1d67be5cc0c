#include "driver/Budget.h"

#include "driver/Terminal.h"
#include "emit/Manifest.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <nlohmann/json.hpp>

using llvm::formatv;

namespace ferrule {
namespace {

constexpr size_t kShownTensors = 12;

std::string quotedName(const Json &name) { return "'" + printable(name.get<std::string>()) + "'"; }

std::string describeBuffer(const Json &buffer) {
  std::vector<std::string> others;
  for (const Json &source : buffer.at("sources"))
    if (source != buffer.at("layer"))
      others.push_back(quotedName(source));
  return (buffer.at("scratch").get<bool>() ? "scratch of " : "result of ") +
         quotedName(buffer.at("layer")) +
         (others.empty() ? "" : " (with " + llvm::join(others, ", ") + ")");
}

std::string excess(int64_t needed, int64_t limit) {
  return formatv("{0} bytes, {1} more than the limit of {2}", needed, needed - limit, limit);
}

llvm::Error checkEntrysArena(const Json &content, int64_t limit, const std::string &label) {
  for (const Json &dim : content.at("dims"))
    if (dim.value("unbounded", false))
      return llvm::createStringError(label + ": dimension " + quotedName(dim.at("name")) +
                                     " has no bound, and so neither has the arena (--max-arena); "
                                     "give it one with --shape");
  int64_t needed = content.at("memory").at("arena_bytes");
  if (needed <= limit)
    return llvm::Error::success();

  std::multimap<int64_t, std::string, std::greater<>> largestFirst;
  for (const Json &buffer : content.at("memory").at("peak"))
    largestFirst.emplace(buffer.at("bytes").get<int64_t>(), describeBuffer(buffer));
  std::vector<std::pair<int64_t, std::string>> peak(largestFirst.begin(), largestFirst.end());
  if (peak.size() > kShownTensors) {
    auto rest = llvm::drop_begin(peak, kShownTensors);
    peak[kShownTensors] = {llvm::sum_of(llvm::make_first_range(rest)),
                           formatv("in {0} more", peak.size() - kShownTensors)};
    peak.resize(kShownTensors + 1);
  }
  std::string message = formatv(
      "{0}: the arena needs {1} (--max-arena). These tensors are live together at its peak:", label,
      excess(needed, limit));
  for (const auto &[bytes, description] : peak)
    message += formatv("\n  {0,10} bytes  {1}", bytes, description);
  return llvm::createStringError(message);
}

} // namespace

llvm::Error checkArena(llvm::StringRef manifest, int64_t limit, llvm::StringRef label) {
  for (const Json &entry : entryManifests(parseManifest(manifest))) {
    std::string name = entry.contains("entry") ? ": " + quotedName(entry.at("entry")) : "";
    if (llvm::Error error = checkEntrysArena(entry, limit, label.str() + name))
      return error;
  }
  return llvm::Error::success();
}

llvm::Error checkFlash(llvm::StringRef manifest, int64_t limit, llvm::StringRef label) {
  const Json memory = parseManifest(manifest).at("memory");
  int64_t weights = memory.at("weights_bytes"), code = memory.value("code_bytes", int64_t{0});
  if (weights + code <= limit)
    return llvm::Error::success();
  std::string parts = "the weights alone take that";
  if (memory.contains("code_bytes"))
    parts = "the weights take " + formatBytes(weights) + " and the code " + formatBytes(code);
  return llvm::createStringError(label + ": flash needs " + excess(weights + code, limit) +
                                 " (--max-flash): " + parts);
}

} // namespace ferrule
