#include "target/OpenPoints.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MemoryBuffer.h"

#include <nlohmann/json.hpp>

namespace ferrule {
namespace {

constexpr int kReportFormat = 1;

constexpr llvm::StringLiteral kPointNames[] = {
    "vector-code",   "streaming-engine", "conv-i8",       "conv-i16",        "depthwise-i8",
    "depthwise-i16", "matmul-i8",        "matmul-i16",    "wide-products",   "matmul-bias",
    "unpadded",      "channel-counts",   "large-kernels", "group-alignment", "l2"};
static_assert(std::size(kPointNames) == static_cast<size_t>(OpenPoint::L2) + 1);

} // namespace

llvm::StringRef nameOf(OpenPoint point) { return kPointNames[static_cast<size_t>(point)]; }

std::optional<OpenPoint> openPointNamed(llvm::StringRef name) {
  const auto *found = llvm::find(kPointNames, name);
  if (found == std::end(kPointNames))
    return std::nullopt;
  return static_cast<OpenPoint>(found - std::begin(kPointNames));
}

std::vector<llvm::StringRef> openPointNames() {
  return {std::begin(kPointNames), std::end(kPointNames)};
}

llvm::Expected<std::vector<std::string>> readFailedPoints(llvm::StringRef path) {
  auto refuse = [&](const llvm::Twine &problem) {
    return llvm::createStringError("-board: '" + path + "' " + problem);
  };
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return refuse("cannot be read: " + file.getError().message());
  auto report = nlohmann::json::parse((*file)->getBufferStart(), (*file)->getBufferEnd(), nullptr,
                                      /*allow_exceptions=*/false);
  if (!report.is_object() || !report["points"].is_array() || !report["format"].is_number())
    return refuse("is not a report of `ferrule probe`, which writes JSON in UTF-8");
  if (report["format"] != kReportFormat)
    return refuse("has format " + report["format"].dump() + "; probe the board with this version");
  std::vector<std::string> failed;
  for (nlohmann::json &point : report["points"]) {
    if (!point.is_object() || !point["name"].is_string() || !point["passed"].is_boolean())
      return refuse("is damaged: each of its points needs a name, and whether it passed");
    if (point["passed"] == false)
      failed.push_back(point["name"]);
  }
  return failed;
}

} // namespace ferrule
