#include "driver/InspectionSetup.h"

#include "driver/Environment.h"
#include "driver/Staging.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <fstream>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

std::string noSuch(llvm::StringRef what, llvm::StringRef name,
                   llvm::ArrayRef<std::string> choices) {
  llvm::StringRef nearest = *llvm::min_element(choices, [&](llvm::StringRef a, llvm::StringRef b) {
    return name.edit_distance(a) < name.edit_distance(b);
  });
  bool isClose = 2 * size_t{name.edit_distance(nearest)} <= std::max(name.size(), nearest.size());
  std::string advice =
      isClose ? "did you mean '" + nearest.str() + "'?" : "there are " + llvm::join(choices, ", ");
  return ("there is no " + what + " '" + name + "'; " + advice).str();
}

llvm::Error clearDumps(const fs::path &folder) {
  llvm::Regex isDump(R"(^([0-9]{2,}-.+\.(mlir|diff|unchanged)|mutations\.jsonl)$)");
  fs::create_directories(folder);
  std::vector<fs::path> dumps;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder))
    if (isDump.match(entry.path().filename().string()))
      dumps.push_back(entry.path());
  fs::path marker = folder / ".ferrule-dumps";
  if (!dumps.empty() && !fs::exists(marker))
    return llvm::createStringError(llvm::min_element(dumps)->string() +
                                   ": refusing to overwrite a file that is not ours");
  if (!std::ofstream(marker, std::ios::app))
    throw std::system_error(errno, std::generic_category());
  for (const fs::path &file : dumps)
    fs::remove(file);
  return llvm::Error::success();
}

} // namespace

std::vector<std::string> logWarnings(llvm::ArrayRef<std::string> steps) {
  std::vector<std::string> known{"all", "driver", "matches", "declines", "decisions"}, warnings;
  llvm::append_range(known, steps);
  for (const std::string &name : logCategories())
    if (!llvm::is_contained(known, name))
      warnings.push_back("FERRULE_LOG: " + noSuch("category", name, known));
  return warnings;
}

llvm::Error checkDumpedSteps(llvm::ArrayRef<std::string> dumped,
                             llvm::ArrayRef<std::string> steps) {
  for (const std::string &name : dumped)
    if (name != "all" && !llvm::is_contained(steps, name))
      return llvm::createStringError("--dump-ir: " + noSuch("step", name, steps));
  return llvm::Error::success();
}

llvm::Expected<std::string> prepareDumpFolder(std::string dumpFolder,
                                              const std::string &outputFolder) {
  try {
    // Beside the output and not in it, since a failed compile must leave that as it was.
    if (dumpFolder.empty())
      dumpFolder = resolvePath(outputFolder).string() + ".ir";
    if (!outputFolder.empty() && isInside(resolvePath(dumpFolder), resolvePath(outputFolder)))
      return llvm::createStringError(dumpFolder + ": the dumps cannot go inside the output folder");
    if (llvm::Error error = clearDumps(dumpFolder))
      return std::move(error);
  } catch (const std::system_error &error) {
    return llvm::createStringError((dumpFolder.empty() ? outputFolder : dumpFolder) +
                                   ": cannot write the dumps: " + error.code().message());
  }
  return dumpFolder;
}

} // namespace ferrule
