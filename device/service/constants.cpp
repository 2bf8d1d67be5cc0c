#include "service/constants.h"

#include "protocol/protocol.h"

#include <string.h>

namespace c7x {
namespace {

constexpr uint64_t kTensorMagic = 0xDD5E40F096B4A13F;
constexpr uint64_t kDataAlignment = 64;

struct TensorRecord {
  uint64_t magic, reserved;
  int32_t deviceType, deviceId, rank;
  uint8_t code, bits;
  uint16_t lanes;
};

/// The file is a u64 count, and then for each constant an i32 tag and its content.
class Reader {
public:
  Reader(const uint8_t *file, size_t fileBytes, uint8_t *memory, uint64_t memoryBytes)
      : file(file), fileBytes(fileBytes), memory(memory), memoryBytes(memoryBytes) {}

  bool readAll(Constants &constants) {
    uint64_t count;
    if (!read(&count, sizeof count) || count > fileBytes)
      return false;
    Any *values = static_cast<Any *>(place(count * sizeof(Any), alignof(Any)));
    for (uint64_t i = 0; i < count; ++i) {
      Any value{};
      if (!readValue(value))
        return false;
      if (values)
        values[i] = value;
    }
    constants = {uint32_t(count), placed};
    return !memory || placed <= memoryBytes;
  }

private:
  /// Skips the bytes if `to` is null.
  bool read(void *to, uint64_t bytes) {
    if (!fits(position, bytes, fileBytes))
      return false;
    if (to)
      memcpy(to, file + position, bytes);
    position += bytes;
    return true;
  }

  /// Null while measuring, and once the memory is full.
  void *place(uint64_t bytes, uint64_t alignment) {
    const uint64_t start = alignUp(placed, alignment);
    placed = start + bytes;
    return memory && placed <= memoryBytes ? memory + start : nullptr;
  }

  bool readValue(Any &value) {
    // Some writers pad to 4 bytes ahead of a tensor. No tag starts with a zero byte.
    if (position % 4 != 0 && position < fileBytes && file[position] == 0)
      position = alignUp(position, 4);
    if (!read(&value.tag, sizeof value.tag))
      return false;
    switch (value.tag) {
    case kTagInt:
    case kTagFloat:
      return read(&value.bits, sizeof(uint64_t));
    case kTagDataType:
      return read(&value.bits, sizeof(uint32_t));
    case kTagString:
      return readSequence(value, sizeof(char));
    case kTagShape:
      return readSequence(value, sizeof(int64_t));
    case kTagTensor:
      return readTensor(value);
    default:
      return false;
    }
  }

  bool readSequence(Any &value, uint64_t elementBytes) {
    uint64_t size;
    if (!read(&size, sizeof size) || size > fileBytes)
      return false;
    const uint64_t bytes = size * elementBytes;
    value.object = place(sizeof(SequenceObject), alignof(SequenceObject));
    auto *data = static_cast<uint8_t *>(place(bytes + 1, alignof(int64_t)));
    if (data) {
      data[bytes] = 0;
      *static_cast<SequenceObject *>(value.object) = {{value.tag, 1, nullptr}, data, size};
    }
    return read(data, bytes);
  }

  bool readTensor(Any &value) {
    TensorRecord record;
    TensorObject tensor{};
    uint64_t bytes, needed;
    if (!read(&record, sizeof record) || record.magic != kTensorMagic || record.rank < 0 ||
        record.rank > kObjectRank || !read(tensor.shapeStorage, record.rank * sizeof(int64_t)) ||
        !read(&bytes, sizeof bytes) || bytes > fileBytes ||
        !denseBytes(tensor.shapeStorage, record.rank, record.bits / 8 * 8, needed) ||
        needed > bytes)
      return false;
    auto *object = static_cast<TensorObject *>(place(sizeof tensor, alignof(TensorObject)));
    tensor.header = {kTagTensor, 1, nullptr};
    tensor.data = place(bytes, kDataAlignment);
    tensor.deviceType = record.deviceType;
    tensor.deviceId = record.deviceId;
    tensor.rank = record.rank;
    tensor.code = record.code;
    tensor.bits = record.bits;
    tensor.lanes = record.lanes;
    if (object) {
      tensor.shape = object->shapeStorage;
      *object = tensor;
    }
    value.object = object;
    return read(tensor.data, bytes);
  }

  const uint8_t *file;
  size_t fileBytes;
  uint8_t *memory;
  uint64_t memoryBytes;
  uint64_t position = 0, placed = 0;
};

} // namespace

bool readConstants(const uint8_t *file, size_t fileBytes, uint8_t *memory, uint64_t memoryBytes,
                   Constants &constants) {
  return Reader(file, fileBytes, memory, memoryBytes).readAll(constants);
}

} // namespace c7x
