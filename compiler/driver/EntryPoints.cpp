#include "driver/EntryPoints.h"

#include "driver/InspectionSetup.h"
#include "ir/NN.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace ferrule {
namespace {

bool isEntryName(StringRef name) { return llvm::Regex("^[A-Za-z][A-Za-z0-9_]{0,39}$").match(name); }

llvm::Error checkEntryNames(ArrayRef<std::string> names) {
  // Macros are in capitals, and some file systems ignore case.
  llvm::StringSet<> taken;
  for (const std::string &name : names) {
    if (!isEntryName(name))
      return llvm::createStringError("the entry point's name '" + name +
                                     "' must be a letter followed by letters, digits and "
                                     "underscores, 40 at most");
    if (!taken.insert(StringRef(name).lower()).second)
      return llvm::createStringError("two entry points are named '" + name +
                                     "'; give each its own name, as in NAME=FILE");
  }
  for (const std::string &name : names)
    if (llvm::is_contained(names, name + "_output"))
      return llvm::createStringError("the entry points '" + name + "' and '" + name +
                                     "_output' would have a C name in common; rename one");
  return llvm::Error::success();
}

std::string typeOfState(const TensorInfo &state) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << state.dtype << " [";
  llvm::interleaveComma(state.shape.getResults(), stream);
  return text + "]";
}

} // namespace

EntryPoint parseEntryPoint(StringRef word) {
  auto [name, path] = word.split('=');
  if (isEntryName(name) && !path.empty())
    return {.name = name.str(), .path = path.str(), .label = path.str()};
  std::string stem = llvm::sys::path::stem(word).str();
  std::ranges::replace_if(stem, [](char c) { return !llvm::isAlnum(c); }, '_');
  return {.name = stem, .path = word.str(), .label = word.str()};
}

std::vector<std::string> valuesFor(StringRef entry, ArrayRef<std::string> names,
                                   ArrayRef<std::string> values) {
  std::vector<std::string> own;
  for (StringRef value : values) {
    auto [scope, rest] = value.split(':');
    if (rest.empty() || !llvm::is_contained(names, scope))
      own.push_back(value.str());
    else if (scope == entry)
      own.push_back(rest.str());
  }
  return own;
}

llvm::Expected<std::vector<CompileRequest>> splitByEntry(const CompileRequest &request) {
  if (request.entries.empty())
    return std::vector{request};
  auto names = llvm::map_to_vector(request.entries, std::mem_fn(&EntryPoint::name));
  if (llvm::Error error = checkEntryNames(names))
    return std::move(error);
  std::vector<CompileRequest> requests;
  for (const EntryPoint &entry : request.entries) {
    CompileRequest &own = requests.emplace_back(request);
    own.entries = {entry};
    own.path = entry.path;
    own.bytes = entry.bytes;
    own.label = entry.label;
    own.isText = entry.isText;
    PipelineOptions &pipeline = own.pipeline;
    for (auto *values : {&own.shapes, &pipeline.outputs, &pipeline.state, &pipeline.constants})
      *values = valuesFor(entry.name, names, *values);
    // Only the first entry point takes the image that preprocessing is for.
    if (requests.size() > 1) {
      pipeline.inputType = pipeline.inputLayout = "";
      pipeline.mean = pipeline.std = {};
    }
    std::string &dumps = own.inspection.dumpFolder;
    if (!dumps.empty())
      if (llvm::Error error = prepareDumpFolder(dumps + "/" + entry.name, "").moveInto(dumps))
        return std::move(error);
  }
  return requests;
}

LogicalResult shareStates(const Signature &signature, SmallVectorImpl<TensorInfo> &shared,
                          Location loc) {
  for (const TensorInfo &own : signature.inputs) {
    if (own.state.empty())
      continue;
    auto *known = llvm::find_if(shared, [&](const TensorInfo &x) { return x.name == own.name; });
    if (known == shared.end())
      shared.push_back(own);
    else if (typeOfState(*known) != typeOfState(own))
      return emitError(loc) << "the state '" << own.name << "' is " << typeOfState(own)
                            << ", but in an earlier entry point it is " << typeOfState(*known)
                            << "; states of one name are shared, and so must be alike";
  }
  return success();
}

double workOf(ModuleOp module) {
  constexpr int64_t kTypicalOpenSize = 64;
  double work = 0;
  module.walk([&](nn::AccumulatingOpInterface op) {
    double sums = 1;
    for (int64_t size : cast<ShapedType>(op.getOutput().getType()).getShape())
      sums *= static_cast<double>(ShapedType::isDynamic(size) ? kTypicalOpenSize : size);
    work += sums;
  });
  return work;
}

} // namespace ferrule
