// An application of both public headers: `application PROBE MODEL`, where the model is
// service_models.wide(). It prints the transport, and aborts at the first thing that is wrong.
#include <c7x_compute_client.h>
#include <c7x_runtime.h>

#include <cassert>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <type_traits>

namespace {

enum { Echo = 0, Crash = 1, Hang = 2, Outputs = 8, Count = 11, Address = 12 };
constexpr DLDataType kInt64{kDLInt, 64, 1}, kFloat{kDLFloat, 32, 1};

static_assert(!std::is_copy_constructible<c7x::Module>::value, "");
static_assert(std::is_nothrow_move_constructible<c7x::Module>::value, "");

template <typename T> T *dataOf(const DLTensor &tensor) { return static_cast<T *>(tensor.data); }

template <typename Action> bool throws(const char *text, Action action) {
  try {
    action();
  } catch (const std::runtime_error &error) {
    return std::strstr(error.what(), text) != nullptr;
  }
  return false;
}

void useProbe(const char *path) {
  assert(throws("No such file", [] { c7x::Module::Load("absent.out"); }));
  c7x::Module first = c7x::Module::Load(path);
  c7x::Module vm = std::move(first);
  std::puts(vm.Transport().c_str());

  int64_t two = 2, huge = int64_t{1} << 40, shape[] = {2, 3}, strides[] = {1, 2};
  DLTensor *order = vm.CreateInput(&two, 1, kInt64), *placed = vm.CreateInput(shape, 2, kFloat);
  assert(!vm.CreateInput(&huge, 1, kFloat) && vm.StagingBuffer() == order->data);
  auto ask = [&](int64_t action, int64_t n = 0) {
    dataOf<int64_t>(*order)[0] = action;
    dataOf<int64_t>(*order)[1] = n;
    return order;
  };

  // The module sees placed inputs as far apart as they were made, so neither was moved.
  const c7x::OutputTensor seen = vm.Run({ask(Address), placed}).front();
  assert(dataOf<int64_t>(seen.dl)[1] - dataOf<int64_t>(seen.dl)[0] ==
         dataOf<char>(*placed) - dataOf<char>(*order));
  assert(vm.LastBytesCopied() == 0 && vm.LastCycles() > 0);
  assert(seen.dl.shape == seen._shape && seen.dl.shape[0] == 2 && seen.data_size == 16);

  float own[] = {-1, 0, 1, 2, 3, 4, 5};
  std::iota(dataOf<float>(*placed), dataOf<float>(*placed) + 6, 10.0F);
  const DLTensor transposed{own, {kDLCPU, 0}, 2, kFloat, shape, strides, sizeof(float)};
  std::vector<c7x::OutputTensor> echoed = vm.Run({ask(Echo), &transposed, placed});
  assert(dataOf<float>(echoed[0].dl)[1] == 2 && dataOf<float>(echoed[1].dl)[5] == 15);
  assert(vm.LastBytesCopied() == 24);
  echoed = vm.Run({ask(Echo), &echoed[1].dl, &echoed[0].dl});
  assert(dataOf<float>(echoed[0].dl)[5] == 15 && dataOf<float>(echoed[1].dl)[1] == 2);

  c7x::OutputTensor outputs[c7x::kMaxOutputs];
  int count = 0;
  const DLTensor *input = ask(Outputs, 64);
  assert(vm["main"](&input, 1, outputs, &count) == 0 && count == 64);
  assert(outputs[63].dl.shape[0] == 64);
  ask(Outputs, 65);
  assert(vm["main"](&input, 1, outputs, &count) < 0 && count == 0);
  ask(Crash);
  assert(vm["any name"](&input, 1, outputs, &count) == -11);
  assert(vm.LastError().find("crashed") != std::string::npos);

  vm.SetTimeout(0.05);
  assert(throws("timed out", [&] { vm.Run(ask(Hang)); }));
  vm.SetTimeout(60);
  assert(throws("input 0 must be", [&] { vm.Run(nullptr); }));
  vm.Run(ask(Count));
  vm.ResetState();
  assert(*dataOf<int64_t>(vm.Run(order).dl) == 101);
  vm.Close();
  vm.Close();
  assert(throws("closed", [&] { vm.Run(&transposed); }));
}

/// Output i is input i plus i, and the last is input 0 twice over.
void useWideModel(const char *path) {
  constexpr int kInputs = 40;
  c7x::Module vm = c7x::Module::Load(path);
  int64_t longest = 9;
  std::vector<DLTensor *> inputs;
  for (int i = 0; i < kInputs; ++i) {
    inputs.push_back(vm.CreateInput(&longest, 1, kFloat));
    std::iota(dataOf<float>(*inputs[i]), dataOf<float>(*inputs[i]) + longest, float(100 * i));
  }
  for (const int64_t length : {9, 1, 4}) {
    for (DLTensor *input : inputs)
      input->shape[0] = length;
    const auto outputs = vm.Run(std::vector<const DLTensor *>(inputs.begin(), inputs.end()));
    assert(outputs.size() == kInputs + 1 && outputs.back().dl.shape[0] == 2 * length);
    for (int i = 0; i < kInputs; ++i)
      assert(outputs[i].dl.shape[0] == length &&
             dataOf<float>(outputs[i].dl)[length - 1] == 101 * i + length - 1);
  }
  assert(throws("wrong number of inputs", [&] { vm.Run(inputs[0]); }));
}

void useCInterface(const char *path) {
  c7x_client_t *client = c7x_client_open();
  uint32_t version = 0, handle = 0;
  assert(c7x_client_ping(client, &version, nullptr) == 0 && version == 0x020000);
  assert(c7x_client_dyn_load(client, path, &handle) == 0);
  int64_t words[] = {Count, 0};
  c7x_tensor_desc_t input{words, sizeof words, 1, kDLInt, 64, {2}}, output;
  int count = 0;
  assert(c7x_client_infer_repeat(client, handle, 0, &input, 1, &output, &count, nullptr, 3) == 0);
  assert(count == 1 && *static_cast<int64_t *>(output.data) == 103);
  assert(c7x_client_dyn_unload(client, handle) == 0);
  const int stale = c7x_client_infer(client, handle, 0, &input, 1, &output, &count, nullptr);
  assert(stale == -12 && std::strstr(c7x_strerror(stale), "no such module"));
  c7x_client_close(client);
}

} // namespace

int main(int, char **argv) {
  useProbe(argv[1]);
  useWideModel(argv[2]);
  useCInterface(argv[1]);
}
