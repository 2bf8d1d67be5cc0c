// Holds the structures of protocol.h, which includes this, to the offsets in TI's firmware.
#ifndef FERRULE_DEVICE_LAYOUT_H
#define FERRULE_DEVICE_LAYOUT_H

#define C7X_SIZE(type, bytes) static_assert(sizeof(c7x::type) == (bytes), #type)
// NOLINTNEXTLINE(bugprone-macro-parentheses): a member's name takes none.
#define C7X_AT(type, field, offset) static_assert(offsetof(c7x::type, field) == (offset), #field)

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "messages are little-endian");

C7X_SIZE(Header, 16);
C7X_AT(Header, type, 0);
C7X_AT(Header, sequence, 4);
C7X_AT(Header, length, 8);
C7X_AT(Header, status, 12);

C7X_SIZE(Shortage, 12);
C7X_AT(Shortage, requested, 0);
C7X_AT(Shortage, free, 4);
C7X_AT(Shortage, total, 8);

C7X_SIZE(Descriptor, 80);
C7X_AT(Descriptor, address, 0);
C7X_AT(Descriptor, bytes, 8);
C7X_AT(Descriptor, rank, 16);
C7X_AT(Descriptor, code, 20);
C7X_AT(Descriptor, bits, 24);
C7X_AT(Descriptor, tupleIndex, 28);
C7X_AT(Descriptor, shape, 32);

C7X_SIZE(PingReply, 24);
C7X_AT(PingReply, version, 16);
C7X_AT(PingReply, uptimeMs, 20);

C7X_SIZE(StatusReply, 32);
C7X_AT(StatusReply, version, 16);
C7X_AT(StatusReply, uptimeMs, 20);
C7X_AT(StatusReply, jobsCompleted, 24);
C7X_AT(StatusReply, jobsFailed, 28);

C7X_SIZE(LoadRequest, 32);
C7X_AT(LoadRequest, bytes, 16);

C7X_SIZE(DynLoadReply, 40);
C7X_AT(DynLoadReply, handle, 16);
C7X_AT(DynLoadReply, textBytes, 20);
C7X_AT(DynLoadReply, dataBytes, 24);
C7X_AT(DynLoadReply, shortage, 28);

C7X_SIZE(ModelLoadReply, 36);
C7X_AT(ModelLoadReply, model, 16);
C7X_AT(ModelLoadReply, constants, 20);
C7X_AT(ModelLoadReply, shortage, 24);

C7X_SIZE(UnloadRequest, 20);
C7X_AT(UnloadRequest, id, 16);

C7X_SIZE(InferRequest, 112);
C7X_AT(InferRequest, call.handle, 16);
C7X_AT(InferRequest, call.model, 20);
C7X_AT(InferRequest, call.inputs, 24);
C7X_AT(InferRequest, call.flags, 28);
C7X_AT(InferRequest, first, 32);

C7X_SIZE(InferLargeRequest, 48);
C7X_AT(InferLargeRequest, call, 16);
C7X_AT(InferLargeRequest, descriptors, 32);
C7X_AT(InferLargeRequest, descriptorBytes, 40);

C7X_AT(InferReply, returned, 16);
C7X_AT(InferReply, cycles, 20);
C7X_AT(InferReply, outputs, 28);
C7X_AT(InferReply, printfBytes, 32);
C7X_AT(InferReply, descriptors, 36);
C7X_AT(InferReply, descriptorBytes, 44);
C7X_AT(InferReply, shortage, 48);
C7X_AT(InferReply, inlined, 60);
static_assert(c7x::kShortestInferReply == 140 && sizeof(c7x::InferReply) <= c7x::kMessageBytes, "");

C7X_SIZE(PrintfHeader, 16);
C7X_AT(PrintfHeader, written, 4);
C7X_AT(PrintfHeader, capacity, 8);
static_assert(c7x::kPrintfCapacity == 65520, "");

static_assert(c7x::kStaging.address + c7x::kStaging.bytes == c7x::kKeyValue.address, "");
static_assert(c7x::kKeyValue.address + c7x::kKeyValue.bytes == c7x::kResult.address, "");
static_assert(c7x::kResult.address + c7x::kResult.bytes == c7x::kPrintf.address, "");
static_assert(c7x::sharedOffset(c7x::kPrintf.address) + c7x::kPrintf.bytes == c7x::kShared.bytes,
              "");
static_assert(c7x::kKeyValueSlots * c7x::kKeyValueSlotBytes <= c7x::kKeyValue.bytes, "");

#undef C7X_SIZE
#undef C7X_AT

#endif
