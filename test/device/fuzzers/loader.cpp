// Any bytes either load or are refused with a reason, and touch nothing but the file and the image.
#include "loader/image.h"

#include <cassert>
#include <cstdlib>
#include <cstring>

using namespace c7x;

namespace {

constexpr uint64_t kLargestImage = 1 << 19;

/// Has every name but those that start with "missing".
class AnyExports final : public Exports {
  const void *find(const char *name) const override {
    return std::strncmp(name, "missing", 7) == 0 ? nullptr : this;
  }
};

void checkInside(const Image &image, const void *pointer, uint64_t bytes) {
  const uintptr_t offset = uintptr_t(pointer) - uintptr_t(image.base());
  assert(!pointer || (offset <= image.bytes() && bytes <= image.bytes() - offset));
}

void load(const uint8_t *file, size_t size, uint16_t machine) {
  Image image;
  if (!image.parse(file, size, machine, size % 2 == 0 ? 4096 : 1)) {
    assert(*image.error() != 0);
    return;
  }
  void *memory = nullptr;
  if (image.bytes() > kLargestImage)
    return;
  // The size is exact, so that AddressSanitizer sees a step past it.
  memory = std::malloc(image.bytes());
  if (image.link(file, static_cast<uint8_t *>(memory), AnyExports())) {
    checkInside(image, image.findFunction("cg_main_dsp"), 1);
    checkInside(image, image.findData("_binary_weights_bin_size", 4), 4);
    for (size_t i = 0; i < image.initializerCount(); ++i)
      checkInside(image, reinterpret_cast<void *>(image.initializer(i)), 1);
    for (size_t i = 0; i < image.finalizerCount(); ++i)
      checkInside(image, reinterpret_cast<void *>(image.finalizer(i)), 1);
    for (const elf::Segment &segment : image)
      checkInside(image, image.base() + segment.address, segment.memoryBytes);
  } else {
    assert(*image.error() != 0);
  }
  std::free(memory);
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  load(data, size, kMachineX86);
  load(data, size, kMachineArm);
  return 0;
}
