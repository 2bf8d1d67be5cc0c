// The objects that the service and a module's cg_main_dsp pass to each other.
#ifndef FERRULE_DEVICE_MODULE_ABI_H
#define FERRULE_DEVICE_MODULE_ABI_H

#include <stddef.h>
#include <stdint.h>

namespace c7x {

enum Tag : int32_t {
  kTagInt = 1,
  kTagFloat = 3,
  kTagDataType = 5,
  kTagString = 65,
  kTagShape = 69,
  kTagTensor = 70,
  kTagTuple = 71,
};

struct Any {
  int32_t tag;
  uint32_t zero;
  union {
    uint64_t bits;
    void *object;
  };
};

struct Object {
  int32_t tag, references;
  void (*deleter)(void *);
};

constexpr int32_t kObjectRank = 8, kTupleCapacity = 128;

/// From `data` to `byteOffset` this is a DLTensor. A module's own tensor may end there.
struct TensorObject {
  Object header;
  void *data;
  int32_t deviceType, deviceId, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byteOffset;
  int64_t shapeStorage[kObjectRank], stridesStorage[kObjectRank];
  uint32_t flags;
  void *storage;
};

/// A module's own tuple may end after the elements in use.
struct TupleObject {
  Object header;
  int32_t count, padding;
  Any elements[kTupleCapacity];
};

/// A shape or a string among the constants.
struct SequenceObject {
  Object header;
  const void *data;
  size_t size;
};

using EntryPoint = int (*)(Any *inputs, int count, Any *constants, Any *output);
using Hook = void (*)();

/// What a module returns when it runs out of memory.
constexpr int kReturnNoMemory = -3;

/// The `e_machine` of a module's ELF file.
enum Machine : uint16_t { kMachineX86 = 62, kMachineC7x = 145, kMachineArm = 183 };

constexpr const char *machineName(uint16_t machine) {
  switch (machine) {
  case kMachineX86:
    return "x86-64";
  case kMachineC7x:
    return "C7x";
  case kMachineArm:
    return "AArch64";
  default:
    return "another architecture";
  }
}

static_assert(sizeof(Any) == 16 && offsetof(Any, object) == 8, "");
static_assert(sizeof(Object) == 16 && offsetof(Object, deleter) == 8, "");
static_assert(sizeof(TensorObject) == 208 && offsetof(TensorObject, data) == 16, "");
static_assert(offsetof(TensorObject, deviceType) == 24 && offsetof(TensorObject, rank) == 32, "");
static_assert(offsetof(TensorObject, code) == 36 && offsetof(TensorObject, lanes) == 38, "");
static_assert(offsetof(TensorObject, shape) == 40 && offsetof(TensorObject, strides) == 48, "");
static_assert(offsetof(TensorObject, byteOffset) == 56, "");
static_assert(offsetof(TensorObject, shapeStorage) == 64, "");
static_assert(offsetof(TensorObject, stridesStorage) == 128, "");
static_assert(offsetof(TensorObject, flags) == 192 && offsetof(TensorObject, storage) == 200, "");
static_assert(sizeof(TupleObject) == 2072 && offsetof(TupleObject, count) == 16, "");
static_assert(offsetof(TupleObject, elements) == 24, "");

} // namespace c7x

#endif
