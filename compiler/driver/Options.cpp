#include "driver/Options.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <cmath>

using llvm::createStringError;
using llvm::StringRef;

namespace ferrule {
namespace {

/// NumPy's name for each type, and the pass's.
constexpr std::pair<StringRef, StringRef> kInputTypes[] = {
    {"uint8", "u8"}, {"int8", "i8"}, {"uint16", "u16"}, {"int16", "i16"}, {"float32", "f32"}};

llvm::Error checkChoice(StringRef what, const std::optional<std::string> &value,
                        const std::vector<std::string> &choices) {
  if (!value || llvm::is_contained(choices, *value))
    return llvm::Error::success();
  return createStringError("unknown " + what + " '" + *value + "'; the choices are " +
                           llvm::join(choices, ", "));
}

} // namespace

std::vector<std::string> inputTypes() {
  auto names = llvm::make_first_range(kInputTypes);
  return std::vector<std::string>(names.begin(), names.end());
}

std::vector<std::string> inputLayouts() { return {"nchw", "nhwc"}; }

llvm::Expected<int64_t> parseSize(StringRef text) {
  std::string lower = text.trim().lower();
  llvm::SmallVector<StringRef> groups;
  double count = 0;
  if (!llvm::Regex(R"(^([0-9]+(\.[0-9]+)?) ?(([kmg])i?)?b?$)").match(lower, &groups) ||
      !llvm::to_float(groups[1], count))
    return createStringError("'" + text + "' is not a size such as 65536, 512K or 2M");
  if (StringRef suffix = groups[4]; !suffix.empty())
    count = std::ldexp(count, 10 * (1 + StringRef("kmg").find(suffix)));
  return count < 0x1p63 ? static_cast<int64_t>(count) : INT64_MAX;
}

llvm::Expected<std::vector<double>> parseNumbers(StringRef text) {
  llvm::SmallVector<StringRef> parts;
  text.split(parts, ',');
  std::vector<double> numbers;
  for (StringRef part : parts)
    if (part.trim().empty() || !llvm::to_float(part.trim(), numbers.emplace_back()))
      return createStringError("'" + text + "' is not a list of numbers");
  return numbers;
}

std::vector<std::string> splitNames(const std::vector<std::string> &lists) {
  std::vector<std::string> names;
  for (const std::string &list : lists)
    for (StringRef name : llvm::split(list, ','))
      if (!name.trim().empty())
        names.push_back(name.trim().str());
  return names;
}

llvm::Error Preprocessing::applyTo(PipelineOptions &pipeline) const {
  if (llvm::Error error = checkChoice("input type", inputType, inputTypes()))
    return error;
  if (llvm::Error error = checkChoice("input layout", inputLayout, inputLayouts()))
    return error;
  for (auto [option, values] : {std::pair("mean", &mean), {"std", &std}})
    for (double value : *values)
      if (!std::isfinite(value))
        return createStringError("%s must be finite numbers, not %g", option, value);
  if (llvm::is_contained(std, 0.0))
    return createStringError("std must not be 0");
  for (auto [name, shortName] : kInputTypes)
    if (inputType == name.str())
      pipeline.inputType = shortName;
  pipeline.inputLayout = inputLayout.value_or("");
  pipeline.mean = mean;
  pipeline.std = std;
  return llvm::Error::success();
}

llvm::Expected<std::string> chooseDspMode(const std::optional<std::string> &wanted, StringRef cpu) {
  if (llvm::Error error = checkChoice("DSP mode", wanted, {kEmulatedMode.str(), kBoardMode.str()}))
    return std::move(error);
  if (cpu == "c7x")
    return wanted.value_or(kEmulatedMode.str());
  if (wanted)
    return createStringError("the DSP mode " + *wanted + " needs -mcpu=c7x, not -mcpu=" + cpu);
  return "";
}

llvm::Error checkHasFlash(StringRef dspMode) {
  if (dspMode != kBoardMode)
    return llvm::Error::success();
  return createStringError("--max-flash does not apply to " + dspMode +
                           ", which is loaded into DDR");
}

} // namespace ferrule
