// The subcommands of c7x_compute. Each returns the exit status, or throws what went wrong.
#ifndef FERRULE_C7X_COMPUTE_COMMANDS_H
#define FERRULE_C7X_COMPUTE_COMMANDS_H

#include "client/client.h"

namespace c7x {

struct Arguments {
  std::string module, input, output, shape, dtype;
  double timeout = 0;
  std::vector<std::string> operands;
};

// running.cpp
int inferCommand(const Arguments &arguments);
int runCommand(const Arguments &arguments);
int profileCommand(const Arguments &arguments);
int sessionCommand(const Arguments &arguments);

// doctor.cpp
int doctorCommand(const Arguments &arguments);
int traceCommand(const Arguments &arguments);

// c7x_compute.cpp
uint32_t parseId(const std::string &text);
std::string versionText(uint32_t version);
/// For the subcommands that leave something loaded, or use it: a private service would forget it.
std::unique_ptr<Transport> connectToLastingService();

} // namespace c7x

#endif
