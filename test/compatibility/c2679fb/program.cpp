// Runs a model with state through the C++ runtime, then its lib0.out, which is the argument,
// through the compute service.
#include "lib0.h"

#include <c7x_runtime.h>
#include <cstdio>
#include <cstdlib>
#include <ferrule/model.h>
#include <ferrule/thread_pool.h>

namespace {

alignas(FERRULE_ALIGNMENT) unsigned char memory[ferrule::Model::poolBytes(
    STREAM_ARENA_BYTES, /*tensors=*/2, STREAM_OUTPUT0_BYTES, STREAM_STATE_BYTES)];
float frame[] = {1, 2, 3, 4};
int64_t shape[] = {1, 4};
const DLTensor input = {frame, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, nullptr, 0};

void require(ferrule::Status status) {
  if (status == ferrule::Status::Ok)
    return;
  std::fprintf(stderr, "%s\n", ferrule::describe(status));
  std::exit(1);
}

void show(const DLTensor &tensor) {
  const auto *row = static_cast<const float *>(tensor.data);
  std::printf("%g %g %g %g\n", row[0], row[1], row[2], row[3]);
}

void inProcess() {
  ferrule::MemoryPool pool(memory, sizeof memory);
  ferrule::Model model;
  require(model.load(stream_model(), pool, ferrule::LoadOptions()));
  ferrule::ThreadPool threads;
  if (threads.start(2))
    model.setParallelFor(ferrule::ThreadPool::parallelFor, &threads);
  for (int i = 0; i < 3; ++i) {
    if (i == 2)
      require(model.resetState());
    require(model.run(&input, 1));
    show(*model.output(model.findOutput("doubled")));
  }
}

void onService(const char *path) {
  c7x::Module vm = c7x::Module::Load(path);
  DLTensor *shared = vm.CreateInput(shape, 2, {kDLFloat, 32, 1});
  std::copy_n(frame, 4, static_cast<float *>(shared->data));
  show(vm.Run(&input).dl);
  show(vm.Run(std::vector<const DLTensor *>{shared}).front().dl);
  vm.ResetState();
  show(vm.Run(shared).dl);
  vm.Close();
}

} // namespace

int main(int count, char **arguments) {
  if (count != 2)
    return 2;
  inProcess();
  onService(arguments[1]);
}
