// The subcommands for bringing a board up.
#include "client/board.h"
#include "commands.h"
#include "protocol/module_abi.h"
#include "raw_tensors.h"

#include <cstdio>

namespace c7x {
namespace {

class Report {
public:
  void add(const Finding &finding) {
    std::printf("%-4s  %s: %s\n", finding.fix.empty() ? "ok" : "FAIL", finding.subject.c_str(),
                finding.detail.c_str());
    if (!finding.fix.empty())
      std::printf("      fix: %s\n", finding.fix.c_str());
    problems += !finding.fix.empty();
  }

  /// The client's errors end in their fix, where it knows one.
  void add(const char *subject, const Error &error, const char *otherwise) {
    const std::string text = error.what();
    const size_t end = text.rfind("; ");
    const bool hasFix =
        end != std::string::npos && text.find("`c7x_compute doctor`", end) == std::string::npos;
    add({subject, text.substr(0, end), hasFix ? text.substr(end + 2) : otherwise});
  }

  int problems = 0;
};

const char *describeChoice(Transport::Kind kind) {
  switch (kind) {
  case Transport::Kind::Rpmsg:
    return "rpmsg, since this board has a C7x";
  case Transport::Kind::Socket:
    return "the socket in C7X_COMPUTE_SOCKET";
  default:
    return "a private service, since there is no C7x here and C7X_COMPUTE_SOCKET is not set";
  }
}

void examineModule(Client &client, const std::string &path, Report &report) {
  try {
    const uint32_t handle = client.loadModule(path);
    const bool lacksEntry = client.result().log.find("cg_main_dsp") != std::string::npos;
    client.unloadModule(handle);
    if (lacksEntry)
      throw Error(kErrorSymbol, path + ": does not export cg_main_dsp");
    report.add({"module",
                path + " is for " + machineName(client.transport().machine) + ", and loads", ""});
  } catch (const Error &error) {
    report.add("module", error, "compile it again, and copy the whole of lib0.out");
  }
}

void examineService(const std::string &module, Report &report) {
  try {
    Client client;
    const uint32_t version = client.ping().version;
    const bool isKnown = version >> 16 == kServiceVersion >> 16;
    report.add({"service",
                "version " + versionText(version) + " on " + client.transport().description,
                isKnown ? "" : "install firmware of version " + versionText(kServiceVersion)});
    if (!module.empty())
      examineModule(client, module, report);
  } catch (const Error &error) {
    report.add("service", error,
               error.status() == kErrorBusy ? "close the other client"
                                            : "restart the service, as the user that runs this");
  }
}

/// For when there is no service to ask.
void examineArchitecture(const std::string &path, Report &report) {
  try {
    const std::string file = readFile(path);
    checkModule(path, file.data(), file.size(), kMachineC7x, "this board");
    report.add({"module", path + " is for the C7x", ""});
  } catch (const Error &error) {
    report.add("module", error, "copy lib0.out to this board");
  }
}

} // namespace

int doctorCommand(const Arguments &arguments) {
  Report report;
  const Transport::Kind kind = chooseTransport();
  report.add({"transport", describeChoice(kind), ""});
  if (kind == Transport::Kind::Rpmsg)
    for (const Finding &finding : Board().examine())
      report.add(finding);
  if (report.problems == 0)
    examineService(arguments.module, report);
  else if (!arguments.module.empty())
    examineArchitecture(arguments.module, report);
  return report.problems == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int traceCommand(const Arguments & /*arguments*/) {
  constexpr int kPollUs = 200000;
  if (chooseTransport() != Transport::Kind::Rpmsg)
    throw Error(kErrorOperation,
                "only a board's DSP has a trace buffer; ferrule-service writes its "
                "trace on its standard error");
  const std::string path = Board().traceFile();
  if (access(path.c_str(), R_OK) != 0)
    throw Error(kErrorGeneric,
                path + ": " + std::strerror(errno) + "; run as root, with debugfs mounted");
  // Each read gives the whole buffer, which starts again when it is full.
  for (std::string shown; std::fflush(stdout) == 0; usleep(kPollUs)) {
    const std::string text = readFile(path);
    const size_t start = text.compare(0, shown.size(), shown) == 0 ? shown.size() : 0;
    std::fwrite(text.data() + start, 1, text.size() - start, stdout);
    shown = text;
  }
  return EXIT_FAILURE;
}

} // namespace c7x
