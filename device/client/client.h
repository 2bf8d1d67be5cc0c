// The protocol from the client's side, under the C and C++ interfaces and c7x_compute.
//
// TI's firmware has defects, which these rules avoid:
//  - a module's file stays at the start of staging, untouched, since the firmware runs from it;
//  - inputs and descriptors lie after it, each aligned to 128;
//  - one module is loaded at a time, after unloading any that a dead client left;
//  - weights are not loaded while a module is;
//  - inference is always INFER_LARGE, unless there is no input;
//  - every address in a reply is checked.
#ifndef FERRULE_DEVICE_CLIENT_H
#define FERRULE_DEVICE_CLIENT_H

#include "c7x_compute_client.h"
#include "client/channel.h"

namespace c7x {

constexpr uint64_t kInputAlignment = 128;

using Tensor = c7x_tensor_desc_t;

struct Result {
  /// They point into the result region.
  std::vector<Tensor> outputs;
  /// What the module printed.
  std::string log;
  uint64_t cycles = 0, bytesCopied = 0;
  int32_t returned = 0;
  /// Zeros, unless the pool ran out.
  Shortage shortage{};
};

struct Inference {
  uint32_t handle = 0, model = 0;
  const Tensor *inputs = nullptr;
  size_t count = 0;
  bool isKeyValueResident = false;
};

const char *statusText(int status);

/// Throws unless the file is ELF for `machine`. TI's firmware would refuse it, but not say why.
/// For the C7x it also checks the weights, which that firmware would run damaged.
void checkModule(const std::string &path, const void *file, size_t bytes, uint16_t machine,
                 const std::string &service);

/// Everything here throws Error.
class Client {
public:
  enum class Lifetime { Connection, UntilUnloaded };

  explicit Client(std::unique_ptr<Transport> transport = connect());
  ~Client() { disconnect(); }

  Transport &transport() const { return channel.transport(); }
  void setTimeout(double seconds);

  PingReply ping() { return exchange(requestOf(kPing), kBriefly).ping; }
  StatusReply status() { return exchange(requestOf(kGetStatus), kBriefly).status; }
  /// Not for TI's firmware.
  PoolsReply pools() { return exchange(requestOf(kGetPools), kBriefly).pools; }

  /// The result's log has the service's remarks on the module.
  uint32_t loadModule(const std::string &path, Lifetime lifetime = Lifetime::Connection);
  ModelLoadReply loadModel(const std::string &path, Lifetime lifetime = Lifetime::Connection);
  /// Unloads the module that was loaded last, and loads it again from staging.
  uint32_t reloadModule(uint32_t handle);
  void unloadModule(uint32_t handle);
  void unloadModel(uint32_t id);

  uint8_t *at(uint64_t address) const { return shared + sharedOffset(address); }
  /// The first aligned offset in staging after the module's file.
  uint64_t fileEnd() const { return alignUp(stagedBytes, kInputAlignment); }
  /// Room in staging for as long as the client lasts, or null.
  void *reserve(uint64_t bytes);

  /// The log has that of every repeat, and the rest is the last one's.
  const Result &infer(const Inference &inference, uint32_t repeats = 1);
  /// The same in two steps. `finish` returns false if a signal interrupts it.
  void start(const Inference &inference);
  bool finish(bool isInterruptible);
  /// It is filled in as far as possible after a failure too.
  const Result &result() const { return last; }

  /// Unloads what is not to be kept. Pointers into the regions stay safe to use.
  void disconnect() noexcept;

private:
  static constexpr Channel::Milliseconds kBriefly{10000}, kAtLength{600000};

  static Message requestOf(uint32_t type);
  Message exchange(Message request, Channel::Milliseconds patience,
                   const std::string &subject = "");
  std::string readLog(uint32_t bytes) const;

  void makeRoomOnFirmware(bool mayEvictKept);
  uint32_t stageFile(const std::string &path);
  Message load(uint32_t type, const std::string &path, uint32_t bytes, Lifetime lifetime);

  uint32_t loadStaged(const std::string &path, uint32_t bytes, Lifetime lifetime);

  uint64_t stageInputs(const Inference &inference);
  void readOutputs(const Message &reply);
  std::string explainFailure(const InferReply &reply) const;

  Channel channel;
  uint8_t *shared;
  Mapping closedBuffer;
  Channel::Milliseconds timeout = kAtLength;
  /// Staging holds a file, then what `reserve` gave out, and at its far end each call's copies.
  uint64_t stagedBytes = 0, reservedEnd = 0;
  bool hasReserved = false;
  /// The module whose file that is, if this client put it there.
  uint32_t stagedHandle = 0;
  std::vector<uint32_t> ownModules, ownModels;
  Result last;
};

} // namespace c7x

#endif
