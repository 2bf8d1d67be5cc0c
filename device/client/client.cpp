// The part of Client that connects, loads and unloads.
#include "client/client.h"

#include "loader/elf_format.h"
#include "protocol/module_abi.h"
#include "service/console.h"

#include "ferrule_entry.h"

#include <cmath>
#include <cstdlib>
#include <fcntl.h>

namespace c7x {
namespace {

constexpr char kTimeoutVariable[] = "C7X_COMPUTE_TIMEOUT";
/// About 23 days, which the protocol's 32 bits of milliseconds can hold.
constexpr double kLongestTimeout = 2e6;

void forget(std::vector<uint32_t> &ids, uint32_t id) {
  ids.erase(std::remove(ids.begin(), ids.end(), id), ids.end());
}

const char *targetFor(uint16_t machine) {
  switch (machine) {
  case kMachineC7x:
    return "--target 'c_static -mcpu=c7x -mmalib=1' --dsp-mode c7x_dload";
  case kMachineArm:
    return "--target 'c_static -mcpu=cortex-a53'";
  default:
    return "--target 'c_static -mcpu=x86-64-v3'";
  }
}

/// What is wrong with the weights.bin that a module holds, or null. The magic number may also be a
/// constant of the code, so a header counts only if its size fits the file.
const char *problemWithWeights(const uint8_t *file, size_t bytes) {
  const uint64_t start[] = {FR_WEIGHTS_MAGIC, FR_WEIGHTS_VERSION};
  const char *problem = nullptr;
  for (size_t at = 0; const void *found = memmem(file + at, bytes - at, start, sizeof start);
       ++at) {
    at = size_t(static_cast<const uint8_t *>(found) - file);
    fr_weights_header header{};
    std::memcpy(&header, found, std::min(sizeof header, bytes - at));
    if (header.bytes == 0 || header.bytes % FERRULE_ALIGNMENT != 0 ||
        !fits(at, header.bytes, bytes))
      continue;
    // The firmware runs read-only data where it lies in the file.
    if (header.checksum == fr_checksum(file + at + sizeof header, header.bytes - sizeof header))
      return at % FERRULE_ALIGNMENT == 0
                 ? nullptr
                 : "do not start at a multiple of 64 in the file, as the MMA needs";
    problem = "are damaged; copy or compile it again";
  }
  return problem;
}

} // namespace

constexpr Channel::Milliseconds Client::kBriefly, Client::kAtLength;

const char *statusText(int status) {
  static const char *const kTexts[] = {"success",
                                       "the service cannot be reached",
                                       "invalid message",
                                       "out of memory",
                                       "the service is busy",
                                       "timed out",
                                       "an address lies outside the shared buffer",
                                       "a file or an output is empty or too large",
                                       "unknown operation",
                                       "the module cannot be loaded",
                                       "the module does not export cg_main_dsp",
                                       "the module failed",
                                       "no such module or weights",
                                       "the weights cannot be read",
                                       "a tensor is invalid"};
  return status <= kSuccess && status >= kErrorTensor ? kTexts[-status] : "unknown status";
}

void checkModule(const std::string &path, const void *file, size_t bytes, uint16_t machine,
                 const std::string &service) {
  elf::FileHeader header{};
  std::memcpy(&header, file, std::min(bytes, sizeof header));
  if (std::memcmp(header.magic, elf::kMagic, sizeof elf::kMagic) != 0)
    throw Error(kErrorLoad, path + ": is not an ELF file; give the lib0.out of an output folder");
  if (bytes >= sizeof header && header.machine != machine)
    throw Error(kErrorLoad, path + ": is for " + machineName(header.machine) + ", but " + service +
                                " runs " + machineName(machine) + "; compile it with " +
                                targetFor(machine));
  // Ferrule's service asks the module itself, which TI's firmware does not.
  if (machine != kMachineC7x)
    return;
  if (const char *problem = problemWithWeights(static_cast<const uint8_t *>(file), bytes))
    throw Error(kErrorWeights, path + ": its weights " + problem);
}

Client::Client(std::unique_ptr<Transport> transport)
    : channel(std::move(transport)), shared(channel.transport().buffer.get()),
      stagedBytes(channel.transport().resident().fileBytes), reservedEnd(fileEnd()) {
  const char *variable = std::getenv(kTimeoutVariable);
  if (!variable || *variable == 0)
    return;
  char *end;
  const double seconds = std::strtod(variable, &end);
  if (*end != 0 || !(seconds > 0))
    throw Error(kErrorInvalid, std::string(kTimeoutVariable) +
                                   " must be a positive number of seconds, not '" + variable + "'");
  setTimeout(seconds);
}

void Client::setTimeout(double seconds) {
  if (!(seconds > 0))
    throw Error(kErrorInvalid, "a timeout must be a positive number of seconds");
  timeout = Channel::Milliseconds(int64_t(std::ceil(std::min(seconds, kLongestTimeout) * 1000)));
}

Message Client::requestOf(uint32_t type) {
  Message request{};
  request.size = messageSizes(type).request;
  request.header.type = type;
  return request;
}

std::string Client::readLog(uint32_t bytes) const {
  return {Console(shared).text(), std::min(bytes, kPrintfCapacity)};
}

/// Ferrule's service gives its reason in the printf region, and TI's in its trace.
Message Client::exchange(Message request, Channel::Milliseconds patience,
                         const std::string &subject) {
  channel.settle(patience);
  const bool isExplained = !transport().isTiFirmware();
  if (isExplained)
    Console(shared).clear();
  Message reply;
  channel.send(request, patience);
  channel.receive(reply, /*isInterruptible=*/false);
  last.log = isExplained ? readLog(Console(shared).size()) : "";
  const int status = reply.header.status;
  last.shortage = {};
  if (status == kSuccess)
    return reply;
  if (status == kErrorNoMemory)
    last.shortage =
        request.header.type == kModelLoad ? reply.modelLoaded.shortage : reply.dynLoaded.shortage;

  std::string reason = last.log.substr(0, last.log.find_last_not_of('\n') + 1);
  if (reason.empty())
    reason = std::string(statusText(status)) + (isExplained ? "" : "; see `c7x_compute trace`");
  if (status == kErrorNoMemory && isExplained && reply.dynLoaded.shortage.total != 0)
    reason += "; `ferrule-service --pool` sets its size";
  throw Error(status, subject + reason);
}

void Client::makeRoomOnFirmware(bool mayEvictKept) {
  channel.settle(timeout);
  const Resident resident = transport().resident();
  if (resident.handle == 0)
    return;
  if (!ownModules.empty() || (resident.isKept != 0 && !mayEvictKept))
    throw Error(kErrorBusy,
                "TI's firmware can load nothing while it holds a module; unload handle " +
                    std::to_string(resident.handle) + " first");
  try {
    unloadModule(resident.handle);
  } catch (const Error &error) {
    // The firmware has been restarted since.
    if (error.status() != kErrorHandle)
      throw;
  }
}

uint32_t Client::stageFile(const std::string &path) {
  if (hasReserved)
    throw Error(kErrorBusy, path + ": loading it would overwrite the inputs in staging");
  const File file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file)
    throw Error(kErrorLoad, path + ": " + std::strerror(errno));
  stagedHandle = 0;
  // One byte more than staging holds is enough to tell that the file is too large.
  uint64_t bytes = 0;
  for (ssize_t count = -1; count != 0;) {
    char excess;
    count = bytes < kStaging.bytes ? read(file.get(), shared + bytes, kStaging.bytes - bytes)
                                   : read(file.get(), &excess, 1);
    if (count < 0 && errno != EINTR)
      throw Error(kErrorLoad, path + ": " + std::strerror(errno));
    bytes += count > 0 ? uint64_t(count) : 0;
    if (bytes > kStaging.bytes)
      throw Error(kErrorSize, path + ": is larger than the 468 MiB that the service takes");
  }
  if (bytes == 0)
    throw Error(kErrorSize, path + ": is empty");
  return uint32_t(bytes);
}

Message Client::load(uint32_t type, const std::string &path, uint32_t bytes, Lifetime lifetime) {
  Message request = requestOf(type);
  request.load.bytes = bytes;
  if (lifetime == Lifetime::UntilUnloaded && !transport().isTiFirmware())
    request.load.flags = kKeepLoaded;
  return exchange(request, std::max(timeout, kAtLength), path + ": cannot be loaded: ");
}

uint32_t Client::loadModule(const std::string &path, Lifetime lifetime) {
  makeRoomOnFirmware(/*mayEvictKept=*/true);
  const uint32_t bytes = stageFile(path);
  checkModule(path, shared, bytes, transport().machine,
              "the service, " + transport().description + ",");
  const uint32_t handle = loadStaged(path, bytes, lifetime);
  stagedBytes = bytes;
  reservedEnd = fileEnd();
  return handle;
}

uint32_t Client::reloadModule(uint32_t handle) {
  if (handle == 0 || handle != stagedHandle)
    throw Error(kErrorHandle, "only the module that was loaded last can be loaded again");
  unloadModule(handle);
  return loadStaged("the module", uint32_t(stagedBytes), Lifetime::Connection);
}

uint32_t Client::loadStaged(const std::string &path, uint32_t bytes, Lifetime lifetime) {
  const uint32_t handle = stagedHandle = load(kDynLoad, path, bytes, lifetime).dynLoaded.handle;
  transport().setResident({handle, bytes, lifetime == Lifetime::UntilUnloaded});
  if (lifetime == Lifetime::Connection)
    ownModules.push_back(handle);
  return handle;
}

ModelLoadReply Client::loadModel(const std::string &path, Lifetime lifetime) {
  makeRoomOnFirmware(/*mayEvictKept=*/false);
  const ModelLoadReply reply = load(kModelLoad, path, stageFile(path), lifetime).modelLoaded;
  if (lifetime == Lifetime::Connection)
    ownModels.push_back(uint32_t{reply.model});
  return reply;
}

void Client::unloadModule(uint32_t handle) {
  channel.settle(timeout);
  Message request = requestOf(kDynUnload);
  request.unload.id = handle;
  // Whatever the reply, the handle is no longer good.
  forget(ownModules, handle);
  if (transport().resident().handle == handle)
    transport().setResident({});
  exchange(request, std::max(timeout, kBriefly));
}

void Client::unloadModel(uint32_t id) {
  Message request = requestOf(kModelUnload);
  request.unload.id = id;
  forget(ownModels, id);
  exchange(request, std::max(timeout, kBriefly));
}

void *Client::reserve(uint64_t bytes) {
  constexpr uint64_t kLimit = kStaging.bytes - kMostInputs * sizeof(Descriptor);
  if (!fits(reservedEnd, bytes, kLimit))
    return nullptr;
  hasReserved = true;
  return shared + std::exchange(reservedEnd, alignUp(reservedEnd + bytes, kInputAlignment));
}

void Client::disconnect() noexcept {
  // A service that is still at work is not waited for: ours unloads by itself, and on a board the
  // next client does.
  try {
    timeout = kBriefly;
    while (channel.isOpen() && !channel.isOwedReply() && !ownModules.empty())
      unloadModule(ownModules.back());
    while (channel.isOpen() && !channel.isOwedReply() && !ownModels.empty())
      unloadModel(ownModels.back());
  } catch (const std::exception &) {
    ownModules.clear();
  }
  if (!closedBuffer.get())
    closedBuffer = channel.disconnect();
}

} // namespace c7x
