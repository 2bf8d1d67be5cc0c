#include "Depfile.h"

#include "import/onnx/ExternalFiles.h"

#include "llvm/Support/MemoryBuffer.h"

#include <filesystem>
#include <fstream>

namespace fs = std::filesystem;

namespace ferrule {
namespace {

/// Links stay as they are, so that a build notices one that comes to lead elsewhere.
std::string makeWord(const fs::path &path) {
  std::string word;
  for (char c : fs::absolute(path).string()) {
    if (c == ' ' || c == '#' || c == '$')
      word += c == '$' ? '$' : '\\';
    word += c;
  }
  return word;
}

} // namespace

llvm::Error writeDepfile(const std::string &file, const CompileRequest &request,
                         const std::string &folder) {
  std::vector<fs::path> inputs;
  for (const std::string &path : request.paths()) {
    inputs.emplace_back(path);
    if (llvm::StringRef(path).ends_with_insensitive(".mlir"))
      continue;
    auto model = llvm::MemoryBuffer::getFile(path);
    if (!model)
      return llvm::createFileError(path, model.getError());
    // The model compiled, so a file that is absent holds only tensors that it does not use.
    std::error_code ignored;
    for (const std::string &name : externalFiles((*model)->getBuffer()))
      if (fs::path data = fs::path(path).parent_path() / name; fs::is_regular_file(data, ignored))
        inputs.push_back(data);
  }
  std::ofstream stream(file);
  stream << makeWord(fs::path(folder) / (request.entries.empty() ? "lib0.c" : "lib0.h")) << ":";
  for (const fs::path &input : inputs)
    stream << " \\\n  " << makeWord(input);
  stream << "\n";
  stream.close();
  if (!stream)
    return llvm::createStringError(file + ": cannot be written: " + strerror(errno));
  return llvm::Error::success();
}

} // namespace ferrule
