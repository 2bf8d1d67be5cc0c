// The compute service: one request in, one reply out. Freestanding C++14, with no heap.
#ifndef FERRULE_DEVICE_SERVICE_H
#define FERRULE_DEVICE_SERVICE_H

#include "service/constants.h"
#include "service/environment.h"

namespace c7x {

/// What must keep counting when a platform takes the service back to an earlier state.
struct Counters {
  uint32_t jobsCompleted, jobsFailed, lastHandle, lastModel;
};

class Service {
public:
  static constexpr size_t kMostModules = 8, kMostModels = 8;

  Service(Platform &platform, const Memory &memory, Counters &counters)
      : platform(platform), environment(platform, memory), counters(counters) {}

  /// Gives the service the kShared.bytes that it shares with a client. `handle` needs them.
  void attach(uint8_t *buffer);

  /// A reply of size 0 is not to be sent. An error's reason is the last line of the printf region.
  Message handle(const Message &request);

  /// The reply to a request whose `handle` never returned, because the platform stopped a module
  /// that crashed or ran too long. The service may be as that left it, or as it was at any earlier
  /// time between two requests.
  Message recover(const Message &request, Status status, const char *reason);

  /// Unloads what a client that has gone left behind. If a module's hooks crash, call it again
  /// without them.
  void endSession(bool runHooks = true);

  /// Changes whenever something is loaded or unloaded.
  uint32_t revision() const { return changes; }

private:
  struct Module {
    uint32_t handle; // 0 until it is loaded
    bool isKept;
    Image image;
    uint8_t *memory;
    size_t bytes;
    EntryPoint entry;
    Hook printProfile, cleanUp;
    Any *constants;
  };
  struct Model {
    uint32_t id; // 0 if the slot is free
    bool isKept;
    Any *constants;
  };

  // service.cpp
  Status dispatch(const Message &request, Message &reply);
  __attribute__((format(printf, 3, 4))) Status refuse(Status status, const char *format, ...);
  Status refuseShortage(const char *what, uint64_t bytes, Shortage &shortage);
  uint8_t *at(uint64_t address) const { return shared + sharedOffset(address); }

  // loading.cpp
  Status loadModule(const LoadRequest &request, DynLoadReply &reply);
  Status placeModule(Module &module, uint32_t fileBytes, Shortage &shortage);
  bool protect(const Module &module);
  Status checkWeights(const Module &module);
  void loadEmbeddedConstants(Module &module);
  Status unloadModule(uint32_t handle, bool runHooks);
  void release(Module &module);
  Status loadModel(const LoadRequest &request, ModelLoadReply &reply);
  Status unloadModel(uint32_t id);
  Status checkFileSize(uint32_t bytes);
  Status placeConstants(const uint8_t *file, size_t bytes, Pool::Owner owner, Any *&values,
                        uint32_t &count, Shortage &shortage);
  Module *findModule(uint32_t handle);
  Model *findModel(uint32_t id);
  Pool::Owner imageOwner(const Module &module) const { return 0x100 + (&module - modules); }
  Pool::Owner heapOwner(const Module &module) const { return 0x200 + (&module - modules); }
  Pool::Owner modelOwner(const Model &model) const { return 0x300 + (&model - models); }

  // inference.cpp
  Status infer(const Message &request, Message &reply);
  Status readInputs(const Message &request);
  Status readInput(uint32_t index, const uint8_t *source);
  Status run(Module &module, Any *constants, const Message &request, Any &output,
             InferReply &reply);
  Status writeOutputs(const Any &output, bool isResident, Message &reply);
  Status describe(const Any &value, int32_t index, Descriptor &descriptor, const uint8_t *&data);

  Platform &platform;
  Environment environment;
  Counters &counters;
  uint8_t *shared = nullptr;
  uint32_t changes = 0;
  Module modules[kMostModules] = {};
  Model models[kMostModels] = {};
  Any inputValues[kMostInputs];
  TensorObject inputTensors[kMostInputs];
  Descriptor outputDescriptors[kMostOutputs];
};

} // namespace c7x

#endif
