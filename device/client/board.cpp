#include "client/board.h"

#include "client/installation.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <dirent.h>
#include <fstream>
#include <unistd.h>

namespace c7x {
namespace {

/// The first C7x in the device tree. Its numbers in sysfs change from boot to boot.
constexpr char kDsp[] = "7e000000.dsp";
constexpr char kHeap[] = "carveout_vision_apps_shared-memories";
constexpr char kChip[] = "ti,j722s";

std::string firstLine(const std::string &path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

bool exists(const std::string &path) { return access(path.c_str(), F_OK) == 0; }

Finding examineAccess(const std::string &path, int mode) {
  if (access(path.c_str(), mode) == 0)
    return {"permissions", path, ""};
  if (errno == ENOENT)
    return {"permissions", path + " does not exist",
            "use a kernel that has it, and in a container pass the device in"};
  return {"permissions", path + ": " + std::strerror(errno),
          "run as root, or add a udev rule that opens it, and /dev/rpmsg*, to your group"};
}

} // namespace

Board::Board() {
  if (const char *variable = std::getenv("C7X_COMPUTE_ROOT"))
    root = variable;
  for (const std::string &name : devicesOfDsp("remoteproc", "remoteproc"))
    processor = name;
  for (const std::string &name : devicesOfDsp("rpmsg", "rpmsg_ctrl"))
    control = name;
}

/// The entries of a class in sysfs that have `prefix` and a number, and lie under the DSP.
std::vector<std::string> Board::devicesOfDsp(const std::string &kind,
                                             const std::string &prefix) const {
  const std::string path = root + "/sys/class/" + kind + "/";
  std::vector<std::string> names;
  DIR *folder = opendir(path.c_str());
  while (const dirent *entry = folder ? readdir(folder) : nullptr) {
    const std::string name = entry->d_name;
    if (name.compare(0, prefix.size(), prefix) == 0 &&
        name.find_first_of("0123456789") == prefix.size() &&
        realPath(path + name + "/device").find(kDsp) != std::string::npos)
      names.push_back(name);
  }
  if (folder)
    closedir(folder);
  // The lowest number comes last.
  std::sort(names.rbegin(), names.rend());
  return names;
}

bool Board::isPresent() const {
  return !processor.empty() || !control.empty() ||
         exists(root + "/sys/bus/platform/devices/" + kDsp) ||
         firstLine(root + "/sys/firmware/devicetree/base/compatible").find(kChip) !=
             std::string::npos;
}

std::string Board::processorFile() const {
  return processor.empty() ? "" : root + "/dev/" + processor;
}

std::string Board::controlFile() const { return control.empty() ? "" : root + "/dev/" + control; }

std::string Board::heapFile() const { return root + "/dev/dma_heap/" + kHeap; }

std::string Board::traceFile() const {
  return root + "/sys/kernel/debug/remoteproc/" + processor + "/trace0";
}

std::vector<std::string> Board::endpointFiles(const std::string &name) const {
  std::vector<std::string> files;
  for (const std::string &device : devicesOfDsp("rpmsg", "rpmsg"))
    if (firstLine(root + "/sys/class/rpmsg/" + device + "/name") == name)
      files.push_back(root + "/dev/" + device);
  return files;
}

Finding Board::examineFirmware() const {
  if (processor.empty())
    return {"firmware", std::string("Linux has no remoteproc for ") + kDsp,
            "enable the C7x in the device tree, and run `modprobe ti_k3_dsp_remoteproc`"};
  const std::string folder = root + "/sys/class/remoteproc/" + processor;
  const std::string state = firstLine(folder + "/state"), name = firstLine(folder + "/firmware");
  const std::string detail = processor + " is " + state + ", with " + name;
  if (state == "running" || state == "attached")
    return {"firmware", detail, ""};
  return {"firmware", detail,
          "install TI's c7x_compute.out as /lib/firmware/" + name + ", and run `" +
              (state == "offline" ? "" : "echo stop > " + folder + "/state; ") + "echo start > " +
              folder + "/state`"};
}

std::vector<Finding> Board::examine() const {
  std::vector<Finding> findings{examineFirmware()};
  if (control.empty())
    findings.push_back({"rpmsg", "the DSP has no rpmsg_ctrl device",
                        "start TI's c7x_compute firmware, and run `modprobe -a rpmsg_char "
                        "rpmsg_ctrl`"});
  else
    findings.push_back({"rpmsg", control, ""});
  const bool hasHeap = exists(heapFile());
  findings.push_back({"DMA heap", heapFile() + (hasHeap ? "" : " does not exist"),
                      hasHeap ? ""
                              : "boot with the device tree overlay that reserves the 512 MiB of "
                                "vision_apps_shared-memories"});
  for (const std::string &file : {processorFile(), controlFile(), hasHeap ? heapFile() : ""})
    if (!file.empty())
      findings.push_back(examineAccess(file, file == controlFile() ? R_OK | W_OK : R_OK));
  return findings;
}

} // namespace c7x
