// The part of Service that answers INFER and INFER_LARGE.
#include "service/service.h"

namespace c7x {
namespace {

constexpr int32_t kCpuDevice = 1;

bool isTensor(const Any &value) { return value.tag == kTagTensor && value.object; }

bool isDense(const TensorObject &tensor) {
  uint64_t expected = 1;
  for (int32_t axis = tensor.rank; tensor.strides && axis-- > 0;) {
    if (tensor.shape[axis] != 1 && uint64_t(tensor.strides[axis]) != expected)
      return false;
    expected *= uint64_t(tensor.shape[axis]);
  }
  return true;
}

} // namespace

Status Service::infer(const Message &request, Message &reply) {
  const Call &call = request.infer.call;
  Module *module = call.handle != 0 ? findModule(call.handle) : nullptr;
  if (!module)
    return refuse(kErrorHandle, "no module has the handle %u", call.handle);
  const Model *model = call.model != 0 ? findModel(call.model) : nullptr;
  if (call.model != 0 && !model)
    return refuse(kErrorHandle, "no weights have the id %u", call.model);
  if (!module->entry)
    return refuse(kErrorSymbol, "the module does not export cg_main_dsp");
  if (const Status status = readInputs(request))
    return status;

  Any output{};
  Any *constants = model ? model->constants : module->constants;
  if (const Status status = run(*module, constants, request, output, reply.inferred))
    return status;
  const bool isLarge = request.header.type == kInferLarge;
  return writeOutputs(output, isLarge && (call.flags & kKeyValueResident) != 0, reply);
}

Status Service::readInputs(const Message &request) {
  const uint32_t count = request.infer.call.inputs;
  const uint8_t *descriptors = request.bytes + offsetof(InferRequest, first);
  uint64_t bytes = request.size - offsetof(InferRequest, first);
  if (request.header.type == kInferLarge) {
    const InferLargeRequest &large = request.inferLarge;
    if (count == 0 || count > kMostInputs)
      return refuse(kErrorTensor, "a request takes 1 to %u inputs, not %u", kMostInputs, count);
    if (!kStaging.holds(large.descriptors, large.descriptorBytes))
      return refuse(kErrorAddress, "the descriptors lie outside staging");
    descriptors = at(large.descriptors);
    bytes = large.descriptorBytes;
  }
  if (count > bytes / sizeof(Descriptor))
    return refuse(kErrorTensor, "the request declares %u inputs, and describes fewer", count);
  for (uint32_t i = 0; i < count; ++i)
    if (const Status status = readInput(i, descriptors + i * sizeof(Descriptor)))
      return status;
  return kSuccess;
}

Status Service::readInput(uint32_t index, const uint8_t *source) {
  // A copy, since the client could change the original after it has been checked.
  Descriptor descriptor;
  memcpy(&descriptor, source, sizeof descriptor);
  TensorObject &tensor = inputTensors[index] = TensorObject();
  memcpy(tensor.shapeStorage, descriptor.shape, sizeof descriptor.shape);

  uint64_t needed;
  if (descriptor.rank > kHighestRank || uint32_t(descriptor.code) > UINT8_MAX ||
      descriptor.bits > UINT8_MAX ||
      !denseBytes(tensor.shapeStorage, descriptor.rank, descriptor.bits, needed))
    return refuse(kErrorTensor, "input %u has an impossible rank, shape or type", index);
  if (descriptor.address != 0 && needed > descriptor.bytes)
    return refuse(kErrorTensor, "input %u has %zu bytes, and its shape needs %zu", index,
                  size_t(descriptor.bytes), size_t(needed));
  if (descriptor.address != 0 && descriptor.bytes != 0) {
    if (!kStaging.holds(descriptor.address, descriptor.bytes) &&
        !kKeyValue.holds(descriptor.address, descriptor.bytes))
      return refuse(kErrorTensor, "input %u lies outside staging and the key-value region", index);
    tensor.data = at(descriptor.address);
  }

  tensor.header = {kTagTensor, 1, nullptr};
  tensor.deviceType = kCpuDevice;
  tensor.rank = descriptor.rank;
  tensor.code = uint8_t(descriptor.code);
  tensor.bits = uint8_t(descriptor.bits);
  tensor.lanes = 1;
  tensor.shape = tensor.shapeStorage;
  inputValues[index] = Any();
  inputValues[index].tag = kTagTensor;
  inputValues[index].object = &tensor;
  return kSuccess;
}

/// INFER reports its last repeat and stops at a failure. INFER_LARGE runs them all, and adds up.
Status Service::run(Module &module, Any *constants, const Message &request, Any &output,
                    InferReply &reply) {
  const Call &call = request.infer.call;
  const bool isLarge = request.header.type == kInferLarge;
  const uint32_t repeats = (call.flags & kRepeatMask) != 0 ? call.flags & kRepeatMask : 1;
  for (uint32_t i = 0; i < repeats; ++i) {
    environment.releaseWorkspace();
    environment.enter(heapOwner(module));
    output = Any();
    const uint64_t start = platform.cycles();
    reply.returned = platform.call(module.entry, inputValues, int(call.inputs), constants, &output);
    reply.cycles = (isLarge ? reply.cycles : 0) + platform.cycles() - start;
    if (module.printProfile && (!isLarge || i + 1 == repeats))
      platform.call(module.printProfile);
    if (!isLarge && reply.returned != 0)
      break;
  }

  if (reply.returned == 0)
    return kSuccess;
  if (reply.returned != kReturnNoMemory && environment.shortage.requested == 0)
    return refuse(kErrorCall, "the module returned %d", reply.returned);
  const Shortage shortage = reply.shortage =
      environment.shortage.requested != 0 ? environment.shortage : environment.ddr.shortage(0);
  return refuse(kErrorNoMemory,
                "the module ran out of memory: it asked for %u bytes, with %u of %u free",
                shortage.requested, shortage.free, shortage.total);
}

Status Service::describe(const Any &value, int32_t index, Descriptor &descriptor,
                         const uint8_t *&data) {
  const TensorObject &tensor = *static_cast<const TensorObject *>(value.object);
  if (tensor.rank > kHighestRank)
    return refuse(kErrorTensor, "output %d has %d dimensions, and the protocol carries %d", index,
                  tensor.rank, kHighestRank);
  uint64_t bytes;
  if ((tensor.rank > 0 && !tensor.shape) ||
      !denseBytes(tensor.shape, tensor.rank, tensor.bits, bytes) ||
      (bytes != 0 && (!tensor.data || !isDense(tensor))))
    return refuse(kErrorTensor, "output %d is not a dense tensor of whole bytes", index);
  descriptor = {0, bytes, tensor.rank, tensor.code, tensor.bits, index, {}};
  for (int32_t axis = 0; axis < tensor.rank; ++axis)
    descriptor.shape[axis] = tensor.shape[axis];
  data = bytes != 0 ? static_cast<const uint8_t *>(tensor.data) + tensor.byteOffset : shared;
  return kSuccess;
}

Status Service::writeOutputs(const Any &output, bool isResident, Message &reply) {
  const Any *values = &output;
  int32_t count = 1;
  if (output.tag == kTagTuple && output.object) {
    const TupleObject &tuple = *static_cast<const TupleObject *>(output.object);
    values = tuple.elements;
    count = tuple.count;
  }
  if (count < 0 || count > kTupleCapacity)
    return refuse(kErrorTensor, "the module returned a tuple of %d elements", count);

  uint32_t outputs = 0;
  uint64_t used = 0;
  for (int32_t i = 0; i < count; ++i) {
    const bool isCache = isResident && i > 0;
    if (!isTensor(values[i]) || (isCache && uint32_t(i) > kKeyValueSlots))
      continue;
    Descriptor &descriptor = outputDescriptors[outputs];
    const uint8_t *data = nullptr;
    if (const Status status = describe(values[i], i, descriptor, data))
      return status;
    if (isCache) {
      if (descriptor.bytes > kKeyValueSlotBytes) {
        refuse(kSuccess, "output %d is cut to the %u bytes of its slot", i, kKeyValueSlotBytes);
        descriptor.bytes = kKeyValueSlotBytes;
      }
      memmove(at(kKeyValue.address) + size_t(i - 1) * kKeyValueSlotBytes, data, descriptor.bytes);
      continue;
    }
    if (!fits(used, descriptor.bytes, kResult.bytes))
      return refuse(kErrorSize, "output %d does not fit in the %zu bytes of the result region", i,
                    size_t(kResult.bytes));
    descriptor.address = kResult.address + used;
    memmove(at(descriptor.address), data, descriptor.bytes);
    used = alignUp(used + descriptor.bytes, kResultAlignment);
    ++outputs;
  }

  InferReply &inferred = reply.inferred;
  const uint32_t bytes = outputs * sizeof(Descriptor);
  if (outputs <= kInlineOutputs) {
    memcpy(inferred.inlined, outputDescriptors, bytes);
    if (outputs > 1)
      reply.size = offsetof(InferReply, inlined) + bytes;
  } else {
    if (!fits(used, bytes, kResult.bytes))
      return refuse(kErrorSize, "the outputs leave no room for their descriptors");
    inferred.descriptors = kResult.address + used;
    inferred.descriptorBytes = bytes;
    memcpy(at(inferred.descriptors), outputDescriptors, bytes);
  }
  inferred.outputs = outputs;
  return kSuccess;
}

} // namespace c7x
