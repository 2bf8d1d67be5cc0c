// The messages and the shared memory of TI's c7x_compute service, version 2.0.0. Everything is
// little-endian and packed. What is marked as an extension is sent only to Ferrule's own service.
#ifndef FERRULE_DEVICE_PROTOCOL_H
#define FERRULE_DEVICE_PROTOCOL_H

#include <stddef.h>
#include <stdint.h>

namespace c7x {

constexpr uint32_t kServiceVersion = 0x020000;
constexpr size_t kMessageBytes = 512;
constexpr size_t kKiB = 1024, kMiB = 1024 * kKiB;

constexpr uint64_t alignUp(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

/// Whether `bytes` from `offset` lie inside the first `limit`, whatever their sizes.
constexpr bool fits(uint64_t offset, uint64_t bytes, uint64_t limit) {
  return offset <= limit && bytes <= limit - offset;
}

/// A part of the shared buffer. Messages give addresses as the DSP sees them.
struct Region {
  uint64_t address, bytes;

  constexpr bool holds(uint64_t start, uint64_t length) const {
    return start >= address && fits(start - address, length, bytes);
  }
};

constexpr Region kShared{0xC0000000, 512 * kMiB};
constexpr Region kStaging{0xC0000000, 468 * kMiB};
constexpr Region kKeyValue{0xDD400000, 12 * kMiB};
constexpr Region kResult{0xDE000000, 32 * kMiB - 64 * kKiB};
constexpr Region kPrintf{0xDFFF0000, 64 * kKiB};

constexpr uint32_t kKeyValueSlots = 60, kKeyValueSlotBytes = 196608;
constexpr uint32_t kResultAlignment = 64;
constexpr uint32_t kMostInputs = 128, kMostOutputs = 128, kInlineOutputs = 5;
constexpr int32_t kHighestRank = 6;

constexpr uint64_t sharedOffset(uint64_t address) { return address - kShared.address; }

enum MessageType : uint32_t {
  kPing = 0x01,
  kGetStatus = 0x03,
  kDynLoad = 0x10,
  kDynUnload = 0x12,
  kModelLoad = 0x20,
  kInfer = 0x21,
  kModelUnload = 0x22,
  kInferLarge = 0x23,
  kGetPools = 0x0F01, // an extension
  kReplyBit = 0x1000,
};

enum Status : int32_t {
  kSuccess = 0,
  kErrorGeneric = -1,
  kErrorInvalid = -2,
  kErrorNoMemory = -3,
  kErrorBusy = -4,
  kErrorTimeout = -5,
  kErrorAddress = -6,
  kErrorSize = -7,
  kErrorOperation = -8,
  kErrorLoad = -9,
  kErrorSymbol = -10,
  kErrorCall = -11,
  kErrorHandle = -12,
  kErrorWeights = -13,
  kErrorTensor = -14,
};

constexpr uint32_t kRepeatMask = 0xFFFF, kKeyValueResident = 1U << 16;
/// An extension: what is loaded with this flag outlives its client's connection.
constexpr uint32_t kKeepLoaded = 1;
constexpr uint32_t kPrintfMagic = 0x50524E54;

#pragma pack(push, 1)

struct Header {
  uint32_t type, sequence, length;
  int32_t status;
};

/// Meaningful only with kErrorNoMemory.
struct Shortage {
  uint32_t requested, free, total;
};

struct Descriptor {
  uint64_t address, bytes;
  int32_t rank, code, bits, tupleIndex;
  int64_t shape[kHighestRank];
};

struct PingReply {
  Header header;
  uint32_t version, uptimeMs;
};

struct StatusReply {
  Header header;
  uint32_t version, uptimeMs, jobsCompleted, jobsFailed;
};

/// kDynLoad and kModelLoad. The file lies at the start of staging.
struct LoadRequest {
  Header header;
  uint32_t bytes;
  uint32_t flags; // an extension
  uint32_t zero[2];
};

struct DynLoadReply {
  Header header;
  uint32_t handle, textBytes, dataBytes;
  Shortage shortage;
};

struct ModelLoadReply {
  Header header;
  uint32_t model, constants;
  Shortage shortage;
};

/// kDynUnload and kModelUnload.
struct UnloadRequest {
  Header header;
  uint32_t id;
};

struct Call {
  uint32_t handle, model, inputs, flags;
};

/// The other descriptors follow the first.
struct InferRequest {
  Header header;
  Call call;
  Descriptor first;
};

struct InferLargeRequest {
  Header header;
  Call call;
  uint64_t descriptors;
  uint32_t descriptorBytes;
  uint32_t timeoutMs; // an extension; 0 leaves it to the service
};

/// It is sent with only the slots of `inlined` that are in use, but at least one.
struct InferReply {
  Header header;
  int32_t returned;
  uint64_t cycles;
  uint32_t outputs, printfBytes;
  uint64_t descriptors;
  uint32_t descriptorBytes;
  Shortage shortage;
  Descriptor inlined[kInlineOutputs];
};

struct PoolUse {
  uint64_t usedBytes, totalBytes;
  uint32_t blocks;
};

struct PoolsReply {
  Header header;
  PoolUse ddr, sram;
  uint32_t modules, models;
};

/// Starts the printf region, and the text follows.
struct PrintfHeader {
  uint32_t magic, written, capacity, zero;
};

#pragma pack(pop)

constexpr uint32_t kPrintfCapacity = kPrintf.bytes - sizeof(PrintfHeader);
constexpr size_t kShortestInferReply = offsetof(InferReply, inlined) + sizeof(Descriptor);

constexpr bool isInference(uint32_t type) { return type == kInfer || type == kInferLarge; }

constexpr uint32_t replyType(uint32_t type) {
  return (type == kInferLarge ? uint32_t{kInfer} : type) | kReplyBit;
}

/// The least sizes of a request and of its reply. Both are 0 for an unknown type.
struct MessageSizes {
  size_t request, reply;
};

constexpr MessageSizes messageSizes(uint32_t type) {
  switch (type) {
  case kPing:
    return {sizeof(Header), sizeof(PingReply)};
  case kGetStatus:
    return {sizeof(Header), sizeof(StatusReply)};
  case kGetPools:
    return {sizeof(Header), sizeof(PoolsReply)};
  case kDynLoad:
    return {sizeof(LoadRequest), sizeof(DynLoadReply)};
  case kModelLoad:
    return {sizeof(LoadRequest), sizeof(ModelLoadReply)};
  case kDynUnload:
  case kModelUnload:
    return {sizeof(UnloadRequest), sizeof(Header)};
  case kInfer:
    return {sizeof(InferRequest), kShortestInferReply};
  case kInferLarge:
    return {sizeof(InferLargeRequest), kShortestInferReply};
  default:
    return {0, 0};
  }
}

/// One message. A `size` above kMessageBytes stands for a longer one, of which this is the start.
struct Message {
  size_t size;
  union {
    uint8_t bytes[kMessageBytes];
    Header header;
    PingReply ping;
    StatusReply status;
    PoolsReply pools;
    LoadRequest load;
    DynLoadReply dynLoaded;
    ModelLoadReply modelLoaded;
    UnloadRequest unload;
    InferRequest infer;
    InferLargeRequest inferLarge;
    InferReply inferred;
  };
};

/// The reply to a well-formed request, with no field set but its header.
inline Message emptyReply(const Header &request, Status status) {
  Message reply{};
  reply.size = messageSizes(request.type).reply;
  reply.header = {replyType(request.type), request.sequence, uint32_t(reply.size), status};
  return reply;
}

/// How long a request may take, when the service allows `limitMs`. Zero is no limit.
inline uint32_t timeLimitMs(const Message &request, uint32_t limitMs) {
  const bool asks = request.size >= sizeof(InferLargeRequest) && request.header.type == kInferLarge;
  const uint32_t asked = asks ? request.inferLarge.timeoutMs : 0;
  return asked != 0 && (limitMs == 0 || asked < limitMs) ? asked : limitMs;
}

/// The bytes of a dense tensor, or false if its type or shape is impossible.
inline bool denseBytes(const int64_t *shape, int32_t rank, int32_t bits, uint64_t &bytes) {
  if (rank < 0 || bits < 0 || bits % 8 != 0)
    return false;
  bytes = uint64_t(bits) / 8;
  for (int32_t axis = 0; axis < rank; ++axis)
    if (shape[axis] < 0 || __builtin_mul_overflow(bytes, uint64_t(shape[axis]), &bytes))
      return false;
  return true;
}

} // namespace c7x

#include "protocol/layout.h"

#endif
