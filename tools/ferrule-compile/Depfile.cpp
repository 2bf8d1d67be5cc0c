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
  std::vector<fs::path> inputs{request.path};
  if (!request.isMlir()) {
    auto model = llvm::MemoryBuffer::getFile(request.path);
    if (!model)
      return llvm::createFileError(request.path, model.getError());
    // The model compiled, so a file that is absent holds only tensors that it does not use.
    std::error_code ignored;
    for (const std::string &name : externalFiles((*model)->getBuffer()))
      if (fs::path data = inputs.front().parent_path() / name; fs::is_regular_file(data, ignored))
        inputs.push_back(data);
  }
  std::ofstream stream(file);
  stream << makeWord(fs::path(folder) / "lib0.c") << ":";
  for (const fs::path &input : inputs)
    stream << " \\\n  " << makeWord(input);
  stream << "\n";
  stream.close();
  if (!stream)
    return llvm::createStringError(file + ": cannot be written: " + strerror(errno));
  return llvm::Error::success();
}

} // namespace ferrule
