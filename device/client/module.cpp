#include "c7x_runtime.h"

#include "client/client.h"

#include <deque>

namespace c7x {
namespace {

struct PlacedInput {
  DLTensor dl;
  int64_t shape[kHighestRank];
};

bool isDense(const DLTensor &tensor) {
  int64_t expected = 1;
  for (int axis = tensor.ndim; tensor.strides && axis-- > 0; expected *= tensor.shape[axis])
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected)
      return false;
  return true;
}

void gather(const DLTensor &tensor, int axis, const uint8_t *from, std::vector<uint8_t> &to) {
  const int64_t elementBytes = tensor.dtype.bits / 8;
  if (axis == tensor.ndim)
    to.insert(to.end(), from, from + elementBytes);
  for (int64_t i = 0; axis < tensor.ndim && i < tensor.shape[axis]; ++i)
    gather(tensor, axis + 1, from + i * tensor.strides[axis] * elementBytes, to);
}

OutputTensor view(const Tensor &tensor) {
  OutputTensor output;
  output.dl.data = tensor.data;
  output.dl.ndim = tensor.ndim;
  output.dl.dtype = {uint8_t(tensor.dtype_code), uint8_t(tensor.dtype_bits), 1};
  std::copy_n(tensor.shape, tensor.ndim, output._shape);
  output.data_size = tensor.data_size;
  return output;
}

} // namespace

struct Module::State {
  Client client;
  std::string path, lastError;
  uint32_t handle = 0;
  std::deque<PlacedInput> placed;
  std::vector<Tensor> inputs;
  /// Dense copies of this call's strided inputs.
  std::vector<std::vector<uint8_t>> gathered;

  Tensor accept(const DLTensor *input) {
    uint64_t bytes;
    if (!input || input->ndim > kHighestRank || (input->ndim > 0 && !input->shape) ||
        !denseBytes(input->shape, input->ndim, input->dtype.bits, bytes) ||
        bytes > kStaging.bytes || input->dtype.lanes != 1)
      throw Error(kErrorTensor, "input " + std::to_string(inputs.size()) +
                                    " must be a tensor of at most 6 dimensions and 468 MiB, with "
                                    "elements of one lane and whole bytes");
    Tensor tensor{nullptr, bytes, input->ndim, input->dtype.code, input->dtype.bits, {}};
    std::copy_n(input->shape, input->ndim, tensor.shape);
    if (bytes == 0 || !input->data)
      return tensor;
    tensor.data = static_cast<uint8_t *>(input->data) + input->byte_offset;
    if (!isDense(*input)) {
      gathered.emplace_back();
      gather(*input, 0, static_cast<const uint8_t *>(tensor.data), gathered.back());
      tensor.data = gathered.back().data();
    }
    return tensor;
  }

  const std::vector<Tensor> &run(const DLTensor *const *tensors, size_t count) try {
    inputs.clear();
    gathered.clear();
    for (size_t i = 0; i < count; ++i)
      inputs.push_back(accept(tensors[i]));
    const Result &result = client.infer({handle, 0, inputs.data(), count, false});
    std::fwrite(result.log.data(), 1, result.log.size(), stderr);
    return result.outputs;
  } catch (const Error &error) {
    throw Error(error.status(), path + ": " + error.what());
  }
};

Module::Module() = default;
Module::Module(Module &&) noexcept = default;
Module &Module::operator=(Module &&) noexcept = default;
Module::~Module() = default;

Module Module::Load(const std::string &path) {
  Module module;
  module.state = std::make_unique<State>();
  module.state->path = path;
  module.state->handle = module.state->client.loadModule(path);
  return module;
}

Module::State &Module::open() const {
  if (!state)
    throw Error(kErrorHandle, "the module is closed");
  return *state;
}

OutputTensor Module::Run(const DLTensor *input) {
  const std::vector<Tensor> &outputs = open().run(&input, 1);
  if (outputs.empty())
    throw Error(kErrorTensor, state->path + ": the module gave no output");
  return view(outputs.front());
}

std::vector<OutputTensor> Module::Run(const std::vector<const DLTensor *> &inputs) {
  const std::vector<Tensor> &outputs = open().run(inputs.data(), inputs.size());
  std::vector<OutputTensor> views(outputs.size());
  std::transform(outputs.begin(), outputs.end(), views.begin(), view);
  return views;
}

int Module::Function::operator()(const DLTensor *const *inputs, int num_inputs,
                                 OutputTensor *outputs, int *num_outputs) const {
  if (num_outputs)
    *num_outputs = 0;
  if (!mod || !mod->state)
    return kErrorHandle;
  try {
    if (num_inputs < 0 || (num_inputs > 0 && !inputs) || !outputs || !num_outputs)
      throw Error(kErrorInvalid, "a pointer is null, or the number of inputs is negative");
    const std::vector<Tensor> &results = mod->state->run(inputs, size_t(num_inputs));
    if (results.size() > kMaxOutputs)
      throw Error(kErrorSize, "the model has more than 64 outputs; use Run, which takes 128");
    std::transform(results.begin(), results.end(), outputs, view);
    *num_outputs = int(results.size());
    return kSuccess;
  } catch (const Error &error) {
    mod->state->lastError = error.what();
    return error.status();
  }
}

Module::Function Module::operator[](const std::string & /*name*/) { return {this}; }

DLTensor *Module::CreateInput(const int64_t *shape, int ndim, DLDataType dtype) {
  uint64_t bytes;
  if (!state || ndim > kHighestRank || (ndim > 0 && !shape) || dtype.lanes != 1 ||
      !denseBytes(shape, ndim, dtype.bits, bytes))
    return nullptr;
  void *data = state->client.reserve(bytes);
  if (!data)
    return nullptr;
  state->placed.emplace_back();
  PlacedInput &input = state->placed.back();
  std::copy_n(shape, ndim, input.shape);
  input.dl = {data, {kDLCPU, 0}, ndim, dtype, input.shape, nullptr, 0};
  return &input.dl;
}

void *Module::StagingBuffer(size_t *size) const {
  const uint64_t start = state ? state->client.fileEnd() : kStaging.bytes;
  if (size)
    *size = kStaging.bytes - start;
  return state ? state->client.at(kStaging.address + start) : nullptr;
}

void Module::Close() { state.reset(); }

void Module::SetTimeout(double seconds) { open().client.setTimeout(seconds); }
void Module::ResetState() { state->handle = open().client.reloadModule(open().handle); }
uint64_t Module::LastCycles() const { return open().client.result().cycles; }
uint64_t Module::LastBytesCopied() const { return open().client.result().bytesCopied; }
std::string Module::LastError() const { return state ? state->lastError : "the module is closed"; }
std::string Module::Transport() const { return open().client.transport().description; }

} // namespace c7x
