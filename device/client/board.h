// What Linux shows of a board's C7x, in sysfs and /dev.
#ifndef FERRULE_DEVICE_CLIENT_BOARD_H
#define FERRULE_DEVICE_CLIENT_BOARD_H

#include <string>
#include <vector>

namespace c7x {

/// One thing that was checked. It is in order if `fix` is empty.
struct Finding {
  std::string subject, detail, fix;
};

class Board {
public:
  /// Looks under C7X_COMPUTE_ROOT, which is for a container that mounts /sys and /dev elsewhere.
  Board();

  /// Whether this machine has the DSP, in working order or not.
  bool isPresent() const;
  /// The firmware, its channel, the DMA heap, and access to each.
  std::vector<Finding> examine() const;

  /// Device files. The first two are empty if sysfs does not list them.
  std::string processorFile() const;
  std::string controlFile() const;
  std::string heapFile() const;
  /// The device files of the endpoints called `name` that lead to the DSP.
  std::vector<std::string> endpointFiles(const std::string &name) const;

  std::string traceFile() const;
  /// Where clients note what is loaded. A reboot clears it, as it does the DSP.
  std::string noteFile() const { return root + "/run/lock/c7x_compute"; }

private:
  std::vector<std::string> devicesOfDsp(const std::string &kind, const std::string &prefix) const;
  Finding examineFirmware() const;

  std::string root, processor, control;
};

} // namespace c7x

#endif
