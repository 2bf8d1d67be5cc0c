// Finds the files that were installed with this program or library, wherever they were moved.
#ifndef FERRULE_DEVICE_INSTALLATION_H
#define FERRULE_DEVICE_INSTALLATION_H

#include <string>

namespace c7x {

/// `path` is relative to the installation's prefix. Empty if there is no such file.
std::string findInstalled(const std::string &path);

/// Without links, or empty if there is no such file.
std::string realPath(const std::string &path);

} // namespace c7x

#endif
