// Runs the demo model through the C++ runtime, on two threads and with no heap.
#include "lib0.h"

#include <algorithm>
#include <cstdio>
#include <ferrule/model.h>
#include <ferrule/thread_pool.h>

namespace {

constexpr int kSide = 24;

alignas(FERRULE_ALIGNMENT) unsigned char memory[ferrule::Model::poolBytes(
    DIGITS_ARENA_BYTES, /*tensors=*/2, DIGITS_OUTPUT0_ELEMENTS * sizeof(float))];
float image[kSide][kSide];

void drawSeven() {
  std::fill(&image[4][6], &image[4][18], 1.0f);
  std::fill(&image[5][6], &image[5][18], 1.0f);
  for (int y = 6; y < 20; ++y)
    std::fill_n(&image[y][18 - y / 2], 3, 1.0f);
}

int fail(ferrule::Status status) {
  std::fprintf(stderr, "read_digit: %s\n", ferrule::describe(status));
  return 1;
}

} // namespace

int main() {
  ferrule::MemoryPool pool(memory, sizeof memory);
  ferrule::Model model;
  ferrule::Status status = model.load(digits_model(), pool);
  if (status != ferrule::Status::Ok)
    return fail(status);

  ferrule::ThreadPool threads;
  if (threads.start(2))
    model.setParallelFor(ferrule::ThreadPool::parallelFor, &threads);

  drawSeven();
  int64_t shape[] = {1, 1, kSide, kSide};
  const DLTensor input = {image, {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape, nullptr, 0};
  status = model.run(&input, 1);
  if (status != ferrule::Status::Ok)
    return fail(status);

  const DLTensor &output = *model.output(0);
  const auto *logits = static_cast<const float *>(output.data);
  std::printf("read as %td\n", std::max_element(logits, logits + output.shape[1]) - logits);
}
