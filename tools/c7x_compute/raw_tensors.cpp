#include "raw_tensors.h"

#include "client/installation.h"
#include "ferrule_element_types.h"

#include <cstdlib>
#include <fcntl.h>
#include <sys/stat.h>

namespace c7x {
namespace {

using ferrule::ElementType;

std::vector<std::string> split(const std::string &text, char separator) {
  std::vector<std::string> parts(1);
  for (const char character : text) {
    if (character == separator)
      parts.emplace_back();
    else
      parts.back() += character;
  }
  for (std::string &part : parts) {
    part.erase(part.find_last_not_of(' ') + 1);
    part.erase(0, part.find_first_not_of(' '));
  }
  return parts;
}

ElementType parseType(const std::string &name) {
  std::string choices;
  for (const ElementType &type : ferrule::kElementTypes) {
    // The service takes only whole bytes.
    if (type.bits() < 8)
      continue;
    if (name == type.longName)
      return type;
    choices += std::string(choices.empty() ? "" : ", ") + type.longName;
  }
  throw Error(kErrorTensor, "unknown dtype '" + name + "'; the choices are " + choices);
}

void parseShape(const std::string &text, Tensor &tensor) {
  constexpr size_t kMostDigits = 12;
  if (text.empty())
    return;
  for (const std::string &extent : split(text, ',')) {
    if (extent.empty() || extent.size() > kMostDigits || tensor.ndim == kHighestRank ||
        extent.find_first_not_of("0123456789") != std::string::npos)
      throw Error(kErrorTensor,
                  "the shape '" + text + "' is not up to 6 numbers with commas between them");
    tensor.shape[tensor.ndim++] = std::stoll(extent);
  }
}

bool writeAll(const File &file, const Tensor &tensor) {
  for (size_t done = 0; done < tensor.data_size;) {
    const ssize_t count =
        write(file.get(), static_cast<const char *>(tensor.data) + done, tensor.data_size - done);
    if (count < 0)
      return false;
    done += size_t(count);
  }
  return true;
}

} // namespace

std::vector<Tensor> splitTensors(std::string &data, const std::string &shapes,
                                 const std::string &dtypes) {
  const std::vector<std::string> shapeTexts = split(shapes, ';');
  std::vector<std::string> names = split(dtypes, ';');
  if (names.size() > shapeTexts.size())
    throw Error(kErrorTensor, "there are more dtypes than shapes");
  names.resize(shapeTexts.size());

  std::vector<Tensor> tensors;
  uint64_t used = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty())
      names[i] = i == 0 ? "float32" : names[0];
    const ElementType type = parseType(names[i]);
    Tensor tensor{&data[std::min<uint64_t>(used, data.size())], 0, 0, type.code(), type.bits(), {}};
    parseShape(shapes.empty() ? std::to_string(data.size() * 8 / type.bits()) : shapeTexts[i],
               tensor);
    uint64_t bytes;
    if (!denseBytes(tensor.shape, tensor.ndim, type.bits(), bytes) || bytes > kStaging.bytes)
      throw Error(kErrorSize, describeTensor(tensor) + " is larger than the service takes");
    tensor.data_size = bytes;
    used += bytes;
    tensors.push_back(tensor);
  }
  if (used != data.size())
    throw Error(kErrorTensor, "the input has " + std::to_string(data.size()) +
                                  " bytes, but its shapes and dtypes account for " +
                                  std::to_string(used));
  return tensors;
}

std::string describeTensor(const Tensor &tensor) {
  std::string text =
      "type " + std::to_string(tensor.dtype_code) + "/" + std::to_string(tensor.dtype_bits);
  for (const ElementType &type : ferrule::kElementTypes)
    if (type.code() == tensor.dtype_code && type.bits() == tensor.dtype_bits)
      text = type.longName;
  for (int32_t axis = 0; axis < tensor.ndim; ++axis)
    text += (axis == 0 ? " " : "x") + std::to_string(tensor.shape[axis]);
  return tensor.ndim == 0 ? text + " scalar" : text;
}

std::string readFile(const std::string &path) {
  const File file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string data;
  char chunk[64 * kKiB];
  ssize_t count = -1;
  while (file && (count = read(file.get(), chunk, sizeof chunk)) > 0) {
    data.append(chunk, size_t(count));
    if (data.size() > kStaging.bytes)
      throw Error(kErrorSize, path + ": is larger than the 468 MiB that the service takes");
  }
  if (count < 0)
    throw Error(kErrorGeneric, path + ": " + std::strerror(errno));
  return data;
}

void writeTensors(const std::string &path, const std::vector<Tensor> &tensors) {
  // A device or a pipe is written where it is.
  struct stat status;
  const bool exists = stat(path.c_str(), &status) == 0;
  const bool isReplaced = !exists || S_ISREG(status.st_mode);
  const std::string target = exists && isReplaced ? realPath(path) : path;
  const std::string draft = isReplaced ? target + "." + std::to_string(getpid()) : target;
  const File file(open(draft.c_str(), O_WRONLY | O_CLOEXEC | (isReplaced ? O_CREAT | O_EXCL : 0),
                       exists ? status.st_mode & 0777 : 0666));
  if (file &&
      std::all_of(tensors.begin(), tensors.end(),
                  [&](const Tensor &tensor) { return writeAll(file, tensor); }) &&
      (!isReplaced || rename(draft.c_str(), target.c_str()) == 0))
    return;
  const std::string reason = std::strerror(errno);
  if (file && isReplaced)
    unlink(draft.c_str());
  throw Error(kErrorGeneric, path + ": " + reason);
}

} // namespace c7x
