// The compute service on a Linux host: in a worker process, or as firmware under QEMU.
#include "client/installation.h"
#include "linux/process_backend.h"
#include "qemu/qemu_backend.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <getopt.h>
#include <memory>
#include <stdexcept>

using namespace c7x;

namespace {

constexpr char kUsage[] = R"(usage: ferrule-service --socket PATH [OPTION...]

Loads and runs compiled models (lib0.out) for one client at a time, with the protocol of TI's
c7x_compute firmware. Clients find it through C7X_COMPUTE_SOCKET. It admits only its own user.

  --socket PATH      the Unix socket to make (default: C7X_COMPUTE_SOCKET)
  --platform NAME    linux: run modules for this machine, in a process of their own (default)
                     qemu: run AArch64 modules on bare-metal firmware, in qemu-system-aarch64
  --firmware FILE    with qemu, another image than the installed one
  --pool MIB         with linux, the memory for modules (default: 352, as on a board)
  --timeout SECONDS  stop any request after this long; 0 for never (default: 600)
  --quiet            log nothing but what stops the service
  --connection FD    serve only this connected socket, and exit when it closes
  -h, --help
)";

constexpr int kWrongUsage = 2;
constexpr double kLongestTimeout = 2e6, kLargestPool = 1 << 20, kHighestDescriptor = 1 << 20;

struct Options {
  std::string socket, platform = "linux", firmware;
  size_t poolBytes = 0;
  uint32_t limitMs = 600000;
  int connection = -1;
  bool isQuiet = false;
};

[[noreturn]] void misuse(const std::string &reason) {
  std::fprintf(stderr, "ferrule-service: error: %s; see --help\n", reason.c_str());
  std::exit(kWrongUsage);
}

double number(const char *option, double least, double most) {
  char *end;
  const double value = std::strtod(optarg, &end);
  if (end == optarg || *end != 0 || !(value >= least && value <= most))
    misuse(std::string(option) + " takes a number from " + std::to_string(long(least)) + " to " +
           std::to_string(long(most)) + ", not '" + optarg + "'");
  return value;
}

Options parse(int argc, char **argv) {
  static const option kOptions[] = {{"socket", required_argument, nullptr, 's'},
                                    {"platform", required_argument, nullptr, 'p'},
                                    {"firmware", required_argument, nullptr, 'f'},
                                    {"pool", required_argument, nullptr, 'm'},
                                    {"timeout", required_argument, nullptr, 't'},
                                    {"connection", required_argument, nullptr, 'c'},
                                    {"quiet", no_argument, nullptr, 'q'},
                                    {"help", no_argument, nullptr, 'h'},
                                    {}};
  Options options;
  for (int key; (key = getopt_long(argc, argv, "h", kOptions, nullptr)) != -1;) {
    switch (key) {
    case 's':
      options.socket = optarg;
      break;
    case 'p':
      options.platform = optarg;
      break;
    case 'f':
      options.firmware = optarg;
      break;
    case 'm':
      options.poolBytes = size_t(number("--pool", 1, kLargestPool)) * kMiB;
      break;
    case 't':
      options.limitMs = uint32_t(std::ceil(number("--timeout", 0, kLongestTimeout) * 1000));
      break;
    case 'c':
      options.connection = int(number("--connection", 0, kHighestDescriptor));
      break;
    case 'q':
      options.isQuiet = true;
      break;
    case 'h':
      std::fputs(kUsage, stdout);
      std::exit(EXIT_SUCCESS);
    default:
      misuse("wrong usage");
    }
  }
  if (optind != argc)
    misuse(std::string("unexpected argument '") + argv[optind] + "'");
  if (options.platform != "linux" && options.platform != "qemu")
    misuse("--platform takes linux or qemu, not '" + options.platform + "'");
  if (options.platform == "qemu" ? options.poolBytes != 0 : !options.firmware.empty())
    misuse("--pool is for the linux platform, and --firmware for qemu");
  const char *inherited = std::getenv(kSocketVariable);
  if (options.socket.empty() && inherited)
    options.socket = inherited;
  if (options.socket.empty() && options.connection < 0)
    misuse("--socket is required");
  return options;
}

std::unique_ptr<Backend> makeBackend(const Options &options) {
  if (options.platform == "linux")
    return std::make_unique<ProcessBackend>(options.poolBytes != 0 ? options.poolBytes : kDdrBytes,
                                            options.limitMs, options.isQuiet);
  const std::string firmware =
      options.firmware.empty() ? findInstalled("share/ferrule/firmware.bin") : options.firmware;
  if (firmware.empty())
    throw std::runtime_error("this installation has no share/ferrule/firmware.bin; building it "
                             "needs clang, lld and stb_sprintf.h");
  return std::make_unique<QemuBackend>(firmware, options.limitMs, options.isQuiet);
}

} // namespace

int main(int argc, char **argv) try {
  const Options options = parse(argc, argv);
  Server server;
  const std::unique_ptr<Backend> backend = makeBackend(options);
  if (options.connection >= 0) {
    server.admit(File(options.connection), *backend);
  } else {
    server.listen(options.socket);
    if (!options.isQuiet)
      trace(("listening on " + options.socket + ", for " + machineName(backend->machine()) +
             " modules on " + backend->platform())
                .c_str());
  }
  server.run(*backend);
  return EXIT_SUCCESS;
} catch (const std::exception &error) {
  std::fprintf(stderr, "ferrule-service: error: %s\n", error.what());
  return EXIT_FAILURE;
}
