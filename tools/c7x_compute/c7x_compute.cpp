// Checks and drives the compute service from a shell, as TI's command of this name does.
#include "commands.h"

#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <getopt.h>

namespace c7x {

uint32_t parseId(const std::string &text) {
  constexpr size_t kMostDigits = 10;
  if (text.empty() || text.size() > kMostDigits ||
      text.find_first_not_of("0123456789") != std::string::npos || std::stoull(text) > UINT32_MAX)
    throw Error(kErrorHandle, "'" + text + "' is not a handle or an id");
  return uint32_t(std::stoull(text));
}

std::string versionText(uint32_t version) {
  return std::to_string(version >> 16) + "." + std::to_string(version >> 8 & 255) + "." +
         std::to_string(version & 255);
}

std::unique_ptr<Transport> connectToLastingService() {
  if (chooseTransport() == Transport::Kind::Private)
    throw Error(kErrorGeneric, "this needs a service that outlasts the command; start "
                               "`ferrule-service --socket PATH` and set C7X_COMPUTE_SOCKET, or use "
                               "`c7x_compute run`");
  return connect();
}

namespace {

constexpr char kUsage[] = R"(usage: c7x_compute COMMAND [OPTION...]

  doctor [MODULE]     check the firmware, the DMA heap, permissions and a module; name each fix
  ping                the service's version, its uptime and the transport
  status              the same, with its job counts and pools
  run MODULE          load, infer and unload; print one line of JSON
  profile MODULE      the same with two inferences, and the cycles of the second
  session-run MODULE  load once, then serve requests from standard input
  load MODULE         load a module, leave it loaded, and print its handle
  infer HANDLE ID     one inference; ID is 0 for a module that holds its weights
  unload HANDLE
  model-load FILE     load a weights file of TI's compiler, and print its id
  model-unload ID
  trace               follow the DSP's trace buffer
  help

  -m, --module FILE      MODULE, as an option
  -i, --input FILE       the raw inputs, back to back
  -o, --output FILE      where the raw outputs go, back to back
  -s, --shape SHAPES     such as '1,3,224,224;1,16' (default: one vector)
  -d, --dtype TYPES      such as 'float32;int64' (default: float32)
  -t, --timeout SECONDS  for an inference (default: C7X_COMPUTE_TIMEOUT, or 600)

It uses the socket in C7X_COMPUTE_SOCKET if that is set, else a board's DSP, else a private service.
)";

void printService(const Client &client, uint32_t version, uint32_t uptimeMs) {
  std::printf("Transport: %s\nVersion: %s\nUptime: %u ms\n", client.transport().description.c_str(),
              versionText(version).c_str(), uptimeMs);
}

int ping(const Arguments & /*arguments*/) {
  Client client;
  const PingReply reply = client.ping();
  printService(client, reply.version, reply.uptimeMs);
  return EXIT_SUCCESS;
}

void printPool(const char *name, const PoolUse use) {
  std::printf("%s pool: %" PRIu64 " of %" PRIu64 " bytes in use\n", name, use.usedBytes,
              use.totalBytes);
}

int status(const Arguments & /*arguments*/) {
  Client client;
  const StatusReply reply = client.status();
  printService(client, reply.version, reply.uptimeMs);
  std::printf("Jobs completed: %u\nJobs failed: %u\n", reply.jobsCompleted, reply.jobsFailed);
  if (client.transport().isTiFirmware())
    return EXIT_SUCCESS;
  const PoolsReply pools = client.pools();
  std::printf("Modules loaded: %u\nWeights loaded: %u\n", pools.modules, pools.models);
  printPool("DDR", pools.ddr);
  printPool("SRAM", pools.sram);
  return EXIT_SUCCESS;
}

int load(const Arguments &arguments) {
  Client client(connectToLastingService());
  std::printf("Loaded module, handle=%u\n",
              client.loadModule(arguments.module, Client::Lifetime::UntilUnloaded));
  return EXIT_SUCCESS;
}

int unload(const Arguments &arguments) {
  const uint32_t handle = parseId(arguments.operands[0]);
  Client(connectToLastingService()).unloadModule(handle);
  std::printf("Unloaded module, handle=%u\n", handle);
  return EXIT_SUCCESS;
}

int loadModel(const Arguments &arguments) {
  Client client(connectToLastingService());
  const ModelLoadReply reply =
      client.loadModel(arguments.operands[0], Client::Lifetime::UntilUnloaded);
  std::printf("Loaded %u constants, model_id=%u\n", reply.constants, reply.model);
  return EXIT_SUCCESS;
}

int unloadModel(const Arguments &arguments) {
  const uint32_t id = parseId(arguments.operands[0]);
  Client(connectToLastingService()).unloadModel(id);
  std::printf("Unloaded weights, model_id=%u\n", id);
  return EXIT_SUCCESS;
}

int help(const Arguments & /*arguments*/) {
  std::fputs(kUsage, stdout);
  return EXIT_SUCCESS;
}

enum class TakesModule { No, Maybe, Yes };

struct Command {
  const char *name;
  int (*run)(const Arguments &);
  TakesModule module;
  size_t operands;
};

constexpr Command kCommands[] = {{"doctor", doctorCommand, TakesModule::Maybe, 0},
                                 {"ping", ping, TakesModule::No, 0},
                                 {"status", status, TakesModule::No, 0},
                                 {"run", runCommand, TakesModule::Yes, 0},
                                 {"profile", profileCommand, TakesModule::Yes, 0},
                                 {"session-run", sessionCommand, TakesModule::Yes, 0},
                                 {"load", load, TakesModule::Yes, 0},
                                 {"infer", inferCommand, TakesModule::No, 2},
                                 {"unload", unload, TakesModule::No, 1},
                                 {"model-load", loadModel, TakesModule::No, 1},
                                 {"model-unload", unloadModel, TakesModule::No, 1},
                                 {"trace", traceCommand, TakesModule::No, 0},
                                 {"help", help, TakesModule::No, 0}};

[[noreturn]] void misuse(const std::string &reason) {
  throw Error(kErrorInvalid, reason + "; see `c7x_compute help`");
}

double parseTimeout(const char *text) {
  char *end;
  const double seconds = std::strtod(text, &end);
  if (*end != 0 || !(seconds > 0))
    misuse(std::string("--timeout takes a positive number of seconds, not '") + text + "'");
  return seconds;
}

/// The first operand is the subcommand.
Arguments parse(int argc, char **argv) {
  static const option kOptions[] = {
      {"module", required_argument, nullptr, 'm'}, {"input", required_argument, nullptr, 'i'},
      {"output", required_argument, nullptr, 'o'}, {"shape", required_argument, nullptr, 's'},
      {"dtype", required_argument, nullptr, 'd'},  {"timeout", required_argument, nullptr, 't'},
      {"help", no_argument, nullptr, 'h'},         {}};
  Arguments arguments;
  for (int key; (key = getopt_long(argc, argv, "m:i:o:s:d:t:h", kOptions, nullptr)) != -1;) {
    switch (key) {
    case 'm':
      arguments.module = optarg;
      break;
    case 'i':
      arguments.input = optarg;
      break;
    case 'o':
      arguments.output = optarg;
      break;
    case 's':
      arguments.shape = optarg;
      break;
    case 'd':
      arguments.dtype = optarg;
      break;
    case 't':
      arguments.timeout = parseTimeout(optarg);
      break;
    case 'h':
      arguments.operands = {"help"};
      return arguments;
    default:
      misuse("wrong usage");
    }
  }
  arguments.operands.assign(argv + optind, argv + argc);
  return arguments;
}

int dispatch(Arguments arguments) {
  std::vector<std::string> &operands = arguments.operands;
  if (operands.empty()) {
    std::fputs(kUsage, stderr);
    return EXIT_FAILURE;
  }
  const std::string name = operands.front();
  operands.erase(operands.begin());
  const Command *command = std::find_if(std::begin(kCommands), std::end(kCommands),
                                        [&](const Command &known) { return name == known.name; });
  if (command == std::end(kCommands))
    misuse("unknown command '" + name + "'");
  if (command->module != TakesModule::No && arguments.module.empty() && operands.size() == 1) {
    arguments.module = operands.back();
    operands.clear();
  }
  if (operands.size() != command->operands)
    misuse("wrong number of arguments for " + name);
  if (command->module == TakesModule::Yes && arguments.module.empty())
    misuse(name + " needs a module");
  if (arguments.input.empty() && !arguments.shape.empty())
    misuse("--shape needs --input");
  return command->run(arguments);
}

} // namespace
} // namespace c7x

int main(int argc, char **argv) try {
  // A reader that goes away must not keep this from unloading its module.
  std::signal(SIGPIPE, SIG_IGN);
  // The connection must not take the number of a closed stream, and receive what is printed.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(stream, F_GETFD) < 0)
      open("/dev/null", O_RDONLY);
  const int status = c7x::dispatch(c7x::parse(argc, argv));
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw c7x::Error(c7x::kErrorGeneric, "standard output: cannot be written");
  return status;
} catch (const std::exception &error) {
  std::fprintf(stderr, "c7x_compute: error: %s\n", error.what());
  return EXIT_FAILURE;
}
