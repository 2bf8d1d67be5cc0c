#include "driver/Environment.h"

#include "llvm/ADT/StringExtras.h"

namespace ferrule {
namespace {

std::string lowerCaseVariable(const char *name) { return llvm::StringRef(getenv(name)).lower(); }

bool meansOff(llvm::StringRef value) {
  return llvm::is_contained({"", "0", "false", "off"}, value);
}

bool isVariableOn(const char *name) { return !meansOff(lowerCaseVariable(name)); }

} // namespace

bool keepsTemporaries() {
  return isVariableOn("FERRULE_KEEP_TEMP") || isVariableOn("DSP_KEEP_TEMP");
}

std::vector<std::string> logCategories() {
  std::string value = lowerCaseVariable("FERRULE_LOG");
  if (value.empty())
    value = lowerCaseVariable("TVM_LOG_DEBUG");
  llvm::replace(value, '_', '-');
  std::vector<std::string> categories;
  for (llvm::StringRef name : llvm::split(value, ',')) {
    name = name.trim();
    if (meansOff(name) || llvm::is_contained({"1", "true", "on"}, name))
      continue;
    name.consume_front("tvm.");
    name.consume_front("pass.");
    categories.push_back(name.str());
  }
  return categories;
}

bool logsDriver() {
  std::vector<std::string> categories = logCategories();
  return (isVariableOn("FERRULE_LOG") || isVariableOn("TVM_LOG_DEBUG")) &&
         (categories.empty() || llvm::is_contained(categories, "all") ||
          llvm::is_contained(categories, "driver"));
}

} // namespace ferrule
