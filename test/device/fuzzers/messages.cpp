// Any sequence of messages gets well-formed replies, gives a module only tensors that it can read,
// and leaves the pools empty once everything is unloaded.
//
// The input is a list of steps, each a byte for its kind, two for a length, and that many more.
#include "service/service.h"

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <memory>
#include <sys/mman.h>

using namespace c7x;

namespace {

enum Step { Send, Stage, SetBehaviour, Recover, EndSession, StepKinds };

constexpr size_t kPoolBytes = 256 * kKiB, kStagedBytes = 64 * kKiB, kGuardBytes = 1024 * kMiB;

uint8_t *mapBetweenGuards() {
  auto *start = static_cast<uint8_t *>(mmap(nullptr, kShared.bytes + 2 * kGuardBytes, PROT_NONE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  mprotect(start + kGuardBytes, kShared.bytes, PROT_READ | PROT_WRITE);
  return start + kGuardBytes;
}

uint8_t *const shared = mapBetweenGuards();
alignas(128) uint8_t ddr[kPoolBytes], sram[kSramBytes], l2[kL2Bytes];

/// What the stand-in for a module does.
struct Behaviour {
  int8_t returned;
  uint8_t outputs, rank, bits, kilobytes, allocatedKilobytes;
};

/// Runs none of the loaded bytes.
class FuzzedPlatform final : public Platform {
public:
  uint16_t machine() const override { return kMachineX86; }
  uint64_t cycles() override { return ++ticks; }
  uint32_t uptimeMs() override { return 0; }
  void trace(const char *line) override { assert(*line != 0); }
  void abortModule() override { std::abort(); }
  bool protect(uint8_t *start, size_t bytes, uint32_t) override {
    assert(fits(start - ddr, bytes, kPoolBytes));
    return true;
  }
  void call(Hook) override {}

  int call(EntryPoint, Any *inputs, int count, Any *, Any *output) override {
    // One request may ask for 65,535 repeats, of which the first few show all that there is.
    if (++calls > 3)
      return behaviour.returned;
    assert(count >= 0 && uint32_t(count) <= kMostInputs);
    for (int i = 0; i < count; ++i) {
      const auto &input = *static_cast<const TensorObject *>(inputs[i].object);
      uint64_t bytes;
      assert(input.rank <= kHighestRank && denseBytes(input.shape, input.rank, input.bits, bytes));
      const uint64_t address = kShared.address + (uintptr_t(input.data) - uintptr_t(shared));
      assert(!input.data || kStaging.holds(address, bytes) || kKeyValue.holds(address, bytes));
    }
    const size_t allocated = behaviour.allocatedKilobytes * kKiB;
    exported<void *(*)(size_t)>("malloc")(allocated);
    exported<void *(*)(size_t, size_t, int)>("tvm_dsp_alloc")(allocated, 64, behaviour.rank % 3);
    exported<int (*)(const char *, ...)>("printf")("%d inputs", count);

    // The largest size stands for one that the result region cannot hold.
    tensor = {};
    tensor.data = l2;
    tensor.rank = behaviour.rank % 8;
    tensor.bits = behaviour.bits % 33;
    tensor.shape = tensor.shapeStorage;
    std::fill_n(tensor.shape, kObjectRank, 1);
    tensor.shape[0] = behaviour.kilobytes == 255 ? 32 * kMiB : behaviour.kilobytes * kKiB / 4 + 1;
    tuple.count = behaviour.outputs;
    for (Any &element : tuple.elements) {
      element.tag = (&element - tuple.elements) % 7 == 6 ? kTagInt : kTagTensor;
      element.object = &tensor;
    }
    output->tag = behaviour.outputs == 1 ? kTagTensor : kTagTuple;
    output->object = behaviour.outputs == 1 ? static_cast<void *>(&tensor) : &tuple;
    return behaviour.returned;
  }

  Behaviour behaviour{0, 1, 1, 8, 1, 0};
  int calls = 0;

private:
  /// Exports act on whichever service is running a module, so any table finds them.
  template <typename Function> Function exported(const char *name) {
    static const Environment table(*this, {});
    return reinterpret_cast<Function>(const_cast<void *>(table.find(name)));
  }

  uint64_t ticks = 0;
  TensorObject tensor;
  TupleObject tuple;
};

void checkOutputs(const Message &reply) {
  const InferReply &inferred = reply.inferred;
  const bool isInline = inferred.outputs <= kInlineOutputs;
  const uint64_t bytes = inferred.outputs * sizeof(Descriptor);
  assert(inferred.printfBytes <= kPrintfCapacity && isInline == (inferred.descriptors == 0));
  assert(isInline ? offsetof(InferReply, inlined) + bytes <= reply.size
                  : kResult.holds(inferred.descriptors, bytes));
  const uint8_t *descriptors = isInline ? reply.bytes + offsetof(InferReply, inlined)
                                        : shared + sharedOffset(inferred.descriptors);
  for (uint64_t offset = 0; offset < bytes; offset += sizeof(Descriptor)) {
    Descriptor output;
    memcpy(&output, descriptors + offset, sizeof output);
    assert(kResult.holds(output.address, output.bytes) && output.address % kResultAlignment == 0);
  }
}

void check(const Message &request, const Message &reply) {
  assert((reply.size == 0) == (request.size < sizeof(Header)));
  if (reply.size == 0)
    return;
  const Header &header = reply.header;
  assert(reply.size >= sizeof header && reply.size <= kMessageBytes && header.length == reply.size);
  assert(header.sequence == request.header.sequence && (header.type & kReplyBit) != 0);
  assert(header.status <= kSuccess && header.status >= kErrorTensor);
  assert(header.status == kSuccess || Console(shared).size() != 0);
  if (isInference(request.header.type) && header.status != kErrorInvalid)
    checkOutputs(reply);
}

Message ask(Service &service, uint32_t type, uint32_t id = 0) {
  Message request{};
  request.size = messageSizes(type).request;
  request.unload = {{type, 0, 0, 0}, id};
  return service.handle(request);
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  FuzzedPlatform platform;
  Counters counters{};
  const auto service =
      std::make_unique<Service>(platform, Memory{ddr, kPoolBytes, sram, l2}, counters);
  service->attach(shared);
  memset(shared, 0, kStagedBytes);
  Console(shared).clear();

  for (const uint8_t *end = data + size; end - data >= 3;) {
    const int step = data[0] % StepKinds;
    const size_t length = std::min<size_t>(data[1] | data[2] << 8, end - data - 3);
    const uint8_t *content = data + 3;
    data = content + length;
    if (step == Stage) {
      memcpy(shared, content, length);
    } else if (step == SetBehaviour) {
      memcpy(&platform.behaviour, content, std::min(length, sizeof(Behaviour)));
    } else if (step == EndSession) {
      service->endSession();
    } else {
      Message request{};
      request.size = length;
      memcpy(request.bytes, content, std::min(length, kMessageBytes));
      platform.calls = 0;
      check(request, step == Send ? service->handle(request)
                                  : service->recover(request, kErrorCall, "crashed"));
    }
  }

  for (uint32_t handle = 1; handle <= counters.lastHandle; ++handle)
    ask(*service, kDynUnload, handle);
  for (uint32_t model = 1; model <= counters.lastModel; ++model)
    ask(*service, kModelUnload, model);
  const PoolsReply pools = ask(*service, kGetPools).pools;
  assert(pools.modules == 0 && pools.models == 0);
  assert(pools.ddr.usedBytes == 0 && pools.ddr.blocks == 0 && pools.sram.blocks == 0);
  return 0;
}
