// For service.py: `latency MODULE COUNT PAUSE` prints the microseconds of each of COUNT runs, which
// are PAUSE microseconds apart.
#include <c7x_runtime.h>

#include <chrono>
#include <cstdio>
#include <thread>

int main(int /*argc*/, char **argv) {
  c7x::Module module = c7x::Module::Load(argv[1]);
  const int64_t length = 16;
  const DLTensor *input = module.CreateInput(&length, 1, {kDLFloat, 32, 1});
  std::vector<std::chrono::duration<double, std::micro>> times(std::stoul(argv[2]));
  for (auto &time : times) {
    std::this_thread::sleep_for(std::chrono::microseconds(std::stoi(argv[3])));
    const auto start = std::chrono::steady_clock::now();
    module.Run(input);
    time = std::chrono::steady_clock::now() - start;
  }
  for (const auto &time : times)
    std::printf("%f\n", time.count());
}
