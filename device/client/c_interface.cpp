#include "client/client.h"

using namespace c7x;

// NOLINTNEXTLINE(readability-identifier-naming)
struct c7x_client {
  Client client;
  std::string transport = client.transport().description;
};

namespace {

static_assert(C7X_KV_ADDR == kKeyValue.address && C7X_RESULT_ADDR == kResult.address &&
                  C7X_PRINTF_BUF_ADDR == kPrintf.address && C7X_KV_NUM_TENSORS == kKeyValueSlots &&
                  C7X_KV_TENSOR_SIZE == kKeyValueSlotBytes &&
                  C7X_STATUS_ERR_TENSOR == kErrorTensor &&
                  C7X_INFER_FLAG_KV_RESIDENT == kKeyValueResident &&
                  C7X_SERVICE_VERSION == kServiceVersion,
              "c7x_compute_protocol.h restates protocol.h for C");

thread_local std::string lastError;

/// Turns what `action` throws into a status.
template <typename Action> int guarded(bool hasArguments, Action action) {
  try {
    if (!hasArguments)
      throw Error(kErrorInvalid, "a pointer is null, or a count is negative");
    action();
    return kSuccess;
  } catch (const Error &error) {
    lastError = error.what();
    return error.status();
  } catch (const std::exception &error) {
    lastError = error.what();
    return kErrorGeneric;
  }
}

template <typename T, typename Value> void give(T *optional, Value value) {
  if (optional)
    *optional = value;
}

void *regionOf(c7x_client_t *handle, const Region &region, size_t *size) {
  give(size, handle ? region.bytes : 0);
  return handle ? handle->client.at(region.address) : nullptr;
}

bool areInputs(const Tensor *inputs, int count) { return count == 0 || (count > 0 && inputs); }

/// Points each input that has a size and no data at the next slot of the key-value region.
std::vector<Tensor> withSlots(const Client &client, std::vector<Tensor> inputs) {
  uint64_t slot = 0;
  for (Tensor &input : inputs) {
    if (input.data || input.data_size == 0)
      continue;
    if (slot == kKeyValueSlots || input.data_size > kKeyValueSlotBytes)
      throw Error(kErrorTensor, "the key-value region has 60 slots of 196608 bytes");
    input.data = client.at(kKeyValue.address + slot++ * kKeyValueSlotBytes);
  }
  return inputs;
}

void giveResult(const Result &result, Tensor *outputs, int *count, uint64_t *cycles) {
  std::fwrite(result.log.data(), 1, result.log.size(), stderr);
  std::copy(result.outputs.begin(), result.outputs.end(), outputs);
  *count = int(result.outputs.size());
  give(cycles, result.cycles);
}

int finishRun(c7x_client_t *client, c7x_result_t *result, int status) {
  bool isFinished = true;
  if (status == kSuccess)
    status = guarded(client && result, [&] { isFinished = client->client.finish(true); });
  if (client && result) {
    const Result &last = client->client.result();
    *result = {last.outputs.data(), last.log.data(),  last.log.size(),
               last.cycles,         last.bytesCopied, int32_t(last.outputs.size()),
               last.returned};
  }
  return isFinished ? status : C7X_INTERRUPTED;
}

} // namespace

c7x_client_t *c7x_client_open() {
  c7x_client_t *client = nullptr;
  guarded(true, [&] { client = new c7x_client(); });
  return client;
}

void c7x_client_close(c7x_client_t *client) { delete client; }

void c7x_client_disconnect(c7x_client_t *client) {
  if (client)
    client->client.disconnect();
}

int c7x_client_ping(c7x_client_t *client, uint32_t *version, uint32_t *uptime_ms) {
  return guarded(client, [&] {
    const PingReply reply = client->client.ping();
    give(version, reply.version);
    give(uptime_ms, reply.uptimeMs);
  });
}

int c7x_client_get_status(c7x_client_t *client, c7x_status_t *status) {
  return guarded(client && status, [&] {
    const StatusReply reply = client->client.status();
    *status = {reply.version, reply.uptimeMs, reply.jobsCompleted, reply.jobsFailed};
  });
}

void *c7x_client_get_input_buffer(c7x_client_t *client, size_t *size) {
  return regionOf(client, kStaging, size);
}

void *c7x_client_get_output_buffer(c7x_client_t *client, size_t *size) {
  return regionOf(client, kResult, size);
}

size_t c7x_client_get_input_data_offset(c7x_client_t *client) {
  return client ? client->client.fileEnd() : 0;
}

int c7x_client_dyn_load(c7x_client_t *client, const char *file, uint32_t *handle) {
  return guarded(client && file && handle, [&] { *handle = client->client.loadModule(file); });
}

int c7x_client_dyn_unload(c7x_client_t *client, uint32_t handle) {
  return guarded(client, [&] { client->client.unloadModule(handle); });
}

int c7x_client_model_load(c7x_client_t *client, const char *file, uint32_t *model) {
  return guarded(client && file && model, [&] { *model = client->client.loadModel(file).model; });
}

int c7x_client_model_unload(c7x_client_t *client, uint32_t model) {
  return guarded(client, [&] { client->client.unloadModel(model); });
}

int c7x_client_infer(c7x_client_t *client, uint32_t handle, uint32_t model,
                     const c7x_tensor_desc_t *inputs, int num_inputs, c7x_tensor_desc_t *outputs,
                     int *num_outputs, uint64_t *cycles) {
  return c7x_client_infer_repeat(client, handle, model, inputs, num_inputs, outputs, num_outputs,
                                 cycles, 1);
}

int c7x_client_infer_repeat(c7x_client_t *client, uint32_t handle, uint32_t model,
                            const c7x_tensor_desc_t *inputs, int num_inputs,
                            c7x_tensor_desc_t *outputs, int *num_outputs, uint64_t *cycles,
                            uint32_t repeat) {
  return guarded(client && areInputs(inputs, num_inputs) && outputs && num_outputs, [&] {
    giveResult(client->client.infer({handle, model, inputs, size_t(num_inputs), false}, repeat),
               outputs, num_outputs, cycles);
  });
}

int c7x_client_infer_flags(c7x_client_t *client, uint32_t handle, uint32_t model,
                           const c7x_tensor_desc_t *inputs, int num_inputs,
                           c7x_tensor_desc_t *outputs, int *num_outputs, uint64_t *cycles,
                           uint32_t flags) {
  return guarded(client && areInputs(inputs, num_inputs) && outputs && num_outputs, [&] {
    const std::vector<Tensor> placed = withSlots(client->client, {inputs, inputs + num_inputs});
    const Inference inference{handle, model, placed.data(), placed.size(),
                              (flags & kKeyValueResident) != 0};
    giveResult(client->client.infer(inference, flags & kRepeatMask), outputs, num_outputs, cycles);
  });
}

int c7x_client_get_last_oom(c7x_client_t *client, uint32_t *requested, uint32_t *free_bytes,
                            uint32_t *total) {
  const Shortage shortage = client ? client->client.result().shortage : Shortage{};
  if ((shortage.requested | shortage.free | shortage.total) == 0)
    return 0;
  give(requested, shortage.requested);
  give(free_bytes, shortage.free);
  give(total, shortage.total);
  return 1;
}

int c7x_client_run(c7x_client_t *client, uint32_t handle, const c7x_tensor_desc_t *inputs,
                   int num_inputs, c7x_result_t *result) {
  const int status = guarded(client && areInputs(inputs, num_inputs) && result, [&] {
    client->client.start({handle, 0, inputs, size_t(num_inputs), false});
  });
  return finishRun(client, result, status);
}

int c7x_client_resume(c7x_client_t *client, c7x_result_t *result) {
  return finishRun(client, result, kSuccess);
}

const char *c7x_strerror(int status) { return statusText(status); }
const char *c7x_last_error() { return lastError.c_str(); }

const char *c7x_client_transport(c7x_client_t *client) {
  return client ? client->transport.c_str() : "";
}

int c7x_client_set_timeout(c7x_client_t *client, double seconds) {
  return guarded(client, [&] { client->client.setTimeout(seconds); });
}

void *c7x_client_reserve(c7x_client_t *client, size_t bytes) {
  return client ? client->client.reserve(bytes) : nullptr;
}

int c7x_client_reload(c7x_client_t *client, uint32_t *handle) {
  return guarded(client && handle, [&] { *handle = client->client.reloadModule(*handle); });
}
