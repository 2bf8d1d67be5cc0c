// The part of Client that runs a module.
#include "client/client.h"

#include "ferrule_abi.h"
#include "protocol/module_abi.h"

namespace c7x {
namespace {

/// Ferrule's service stops a module at its timeout, and gets this long to say so.
constexpr Channel::Milliseconds kGrace{15000};
constexpr int kWrongInputCount = -1;

std::string inputName(size_t index) { return "input " + std::to_string(index); }

Descriptor describe(const Tensor &tensor, size_t index) {
  if (tensor.ndim < 0 || tensor.ndim > kHighestRank)
    throw Error(kErrorTensor, inputName(index) + " has " + std::to_string(tensor.ndim) +
                                  " dimensions, and the protocol carries at most 6");
  uint64_t bytes;
  if (tensor.dtype_bits == 0 || !denseBytes(tensor.shape, tensor.ndim, tensor.dtype_bits, bytes))
    throw Error(kErrorTensor, inputName(index) + " has an impossible shape or type");
  if (bytes > tensor.data_size || (bytes != 0 && !tensor.data))
    throw Error(kErrorTensor, inputName(index) + " has " +
                                  std::to_string(tensor.data ? tensor.data_size : 0) +
                                  " bytes, and its shape needs " + std::to_string(bytes));
  Descriptor descriptor{0, bytes, tensor.ndim, tensor.dtype_code, tensor.dtype_bits, 0, {}};
  for (int32_t axis = 0; axis < tensor.ndim; ++axis)
    descriptor.shape[axis] = tensor.shape[axis];
  return descriptor;
}

} // namespace

/// Returns the address of the descriptors. They and the copies lie at the far end of staging, clear
/// of whatever the caller has placed from its start.
uint64_t Client::stageInputs(const Inference &inference) {
  Descriptor descriptors[kMostInputs];
  const uint64_t descriptorBytes = inference.count * sizeof(Descriptor);
  uint64_t floor = reservedEnd, needed = alignUp(descriptorBytes, kInputAlignment);
  for (size_t i = 0; i < inference.count; ++i) {
    Descriptor &descriptor = descriptors[i] = describe(inference.inputs[i], i);
    const uint64_t offset = uintptr_t(inference.inputs[i].data) - uintptr_t(shared);
    const uint64_t address = kShared.address + offset;
    if (descriptor.bytes == 0)
      continue;
    if (kStaging.holds(address, descriptor.bytes)) {
      descriptor.address = address;
      floor = std::max(floor, offset + descriptor.bytes);
    } else if (kKeyValue.holds(address, descriptor.bytes)) {
      descriptor.address = address;
    } else {
      needed += alignUp(std::min<uint64_t>(descriptor.bytes, kShared.bytes), kInputAlignment);
    }
  }
  if (!fits(floor, needed, kStaging.bytes))
    throw Error(kErrorSize, "the inputs do not fit in the " +
                                std::to_string(kStaging.bytes - floor) +
                                " bytes that are left of staging");

  uint64_t next = kStaging.address + kStaging.bytes - needed;
  for (size_t i = 0; i < inference.count; ++i) {
    Descriptor &descriptor = descriptors[i];
    if (descriptor.address != 0 || descriptor.bytes == 0)
      continue;
    descriptor.address = next;
    std::memcpy(at(next), inference.inputs[i].data, descriptor.bytes);
    last.bytesCopied += descriptor.bytes;
    next += alignUp(descriptor.bytes, kInputAlignment);
  }
  std::memcpy(at(next), descriptors, descriptorBytes);
  return next;
}

void Client::start(const Inference &inference) {
  last.outputs.clear();
  last.log.clear();
  last.cycles = last.bytesCopied = last.returned = 0;
  last.shortage = {};
  if (inference.count > kMostInputs)
    throw Error(kErrorTensor,
                "the protocol carries at most 128 inputs, not " + std::to_string(inference.count));
  channel.settle(timeout);

  const bool isTi = transport().isTiFirmware();
  const bool isTimedByService = !isTi && inference.count != 0;
  Message request = requestOf(inference.count != 0 ? kInferLarge : kInfer);
  request.infer.call = {inference.handle, inference.model, uint32_t(inference.count),
                        inference.isKeyValueResident ? kKeyValueResident : 0};
  if (inference.count != 0) {
    request.inferLarge.descriptors = stageInputs(inference);
    request.inferLarge.descriptorBytes = uint32_t(inference.count * sizeof(Descriptor));
    request.inferLarge.timeoutMs = isTimedByService ? uint32_t(timeout.count()) : 0;
  }
  // The firmware would run whatever is loaded, for any handle but 0.
  const uint32_t resident = transport().resident().handle;
  if (isTi && resident != 0 && inference.handle != resident)
    throw Error(kErrorHandle, "no module has the handle " + std::to_string(inference.handle));
  channel.send(request, isTimedByService ? timeout + kGrace : timeout);
}

bool Client::finish(bool isInterruptible) {
  Message reply;
  if (!channel.receive(reply, isInterruptible))
    return false;
  const InferReply &inferred = reply.inferred;
  last.cycles = inferred.cycles;
  last.returned = inferred.returned;
  last.shortage = reply.header.status == kErrorNoMemory ? inferred.shortage : Shortage{};
  if (inferred.printfBytes != 0)
    last.log = readLog(inferred.printfBytes);
  if (reply.header.status != kSuccess)
    throw Error(reply.header.status, explainFailure(inferred));
  readOutputs(reply);
  return true;
}

const Result &Client::infer(const Inference &inference, uint32_t repeats) {
  // INFER_LARGE would give the sum of its repeats, so each is a request.
  std::string earlier;
  for (uint32_t i = 1; i < repeats; ++i)
    earlier += infer(inference).log;
  start(inference);
  finish(/*isInterruptible=*/false);
  last.log.insert(0, earlier);
  return last;
}

std::string Client::explainFailure(const InferReply &reply) const {
  std::string log = last.log.substr(0, last.log.find_last_not_of('\n') + 1), reason;
  if (!transport().isTiFirmware() && !log.empty()) {
    const size_t lineBreak = log.rfind('\n');
    reason = log.substr(lineBreak + 1);
    log.resize(lineBreak == std::string::npos ? 0 : lineBreak);
  } else if (reply.header.status == kErrorCall) {
    reason = "the module returned " + std::to_string(reply.returned);
  } else if (reply.header.status == kErrorNoMemory) {
    reason = "the module ran out of memory: it asked for " +
             std::to_string(reply.shortage.requested) + " bytes, with " +
             std::to_string(reply.shortage.free) + " of " + std::to_string(reply.shortage.total) +
             " free";
  } else {
    reason = statusText(reply.header.status);
  }

  // The meaning of a positive value is known only for a module that Ferrule compiled.
  if (reply.returned == kWrongInputCount)
    reason += ": wrong number of inputs";
  else if (reply.returned > 0 &&
           memmem(shared, stagedBytes, FERRULE_MODULE_SYMBOL, sizeof FERRULE_MODULE_SYMBOL))
    reason += std::string(": ") + ferrule_status_text(reply.returned);
  return log.empty() ? reason : reason + "\nIt printed:\n" + log;
}

void Client::readOutputs(const Message &reply) {
  const InferReply &inferred = reply.inferred;
  const uint64_t bytes = uint64_t{inferred.outputs} * sizeof(Descriptor);
  const bool isInline = inferred.descriptors == 0;
  if (inferred.outputs > kMostOutputs ||
      !(isInline ? fits(offsetof(InferReply, inlined), bytes, reply.size)
                 : kResult.holds(inferred.descriptors, bytes)))
    throw Error(kErrorAddress, "the descriptors of the outputs lie outside the result region");
  const uint8_t *descriptors =
      isInline ? reply.bytes + offsetof(InferReply, inlined) : at(inferred.descriptors);

  for (uint32_t i = 0; i < inferred.outputs; ++i) {
    Descriptor descriptor;
    std::memcpy(&descriptor, descriptors + i * sizeof descriptor, sizeof descriptor);
    Tensor tensor{at(kResult.address), descriptor.bytes, descriptor.rank,
                  descriptor.code,     descriptor.bits,  {}};
    std::memcpy(tensor.shape, descriptor.shape, sizeof tensor.shape);
    uint64_t needed;
    if (tensor.ndim > kHighestRank ||
        !denseBytes(tensor.shape, tensor.ndim, tensor.dtype_bits, needed) ||
        needed != descriptor.bytes)
      throw Error(kErrorTensor, "the shape of output " + std::to_string(i) + " belies its size");
    if (descriptor.bytes != 0 && !kResult.holds(descriptor.address, descriptor.bytes))
      throw Error(kErrorSize, "output " + std::to_string(i) + " does not fit in the " +
                                  std::to_string(kResult.bytes) + " bytes of the result region");
    if (descriptor.bytes != 0)
      tensor.data = at(descriptor.address);
    last.outputs.push_back(tensor);
  }
}

} // namespace c7x
