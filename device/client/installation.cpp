#include "client/installation.h"

#include <climits>
#include <cstdlib>
#include <dlfcn.h>
#include <link.h>

namespace c7x {
namespace {

/// Found when the library loads, since its name may be relative to the working directory.
std::string findOwnFile() {
  Dl_info info;
  link_map *object = nullptr;
  dladdr1(reinterpret_cast<void *>(&findOwnFile), &info, reinterpret_cast<void **>(&object),
          RTLD_DL_LINKMAP);
  return realPath(object && *object->l_name != 0 ? object->l_name : "/proc/self/exe");
}

const std::string ownFile = findOwnFile();

} // namespace

std::string realPath(const std::string &path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) ? resolved : "";
}

std::string findInstalled(const std::string &path) {
  const std::string folder = ownFile.substr(0, ownFile.rfind('/'));
  // The second is for a library in a folder such as lib/aarch64-linux-gnu.
  const std::string found = realPath(folder + "/../" + path);
  const bool isMultiarch = folder.find("-linux-", folder.rfind('/')) != std::string::npos;
  return found.empty() && isMultiarch ? realPath(folder + "/../../" + path) : found;
}

} // namespace c7x
