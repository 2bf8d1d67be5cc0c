// The subcommands that run a module. Standard output holds only their replies.
#include "commands.h"
#include "raw_tensors.h"

#include <nlohmann/json.hpp>

#include <cinttypes>
#include <cstdio>
#include <iostream>

namespace c7x {
namespace {

using Json = nlohmann::ordered_json;

constexpr int32_t kFloatCode = 2;

void printLine(const Json &reply) {
  // A file's name, or what a module printed, need not be UTF-8.
  std::puts(reply.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
}

Json success(const Client &client, const Result &result) {
  Json outputs = Json::array();
  for (const Tensor &tensor : result.outputs)
    outputs.push_back({{"index", outputs.size()},
                       {"ndim", tensor.ndim},
                       {"dtype_code", tensor.dtype_code},
                       {"dtype_bits", tensor.dtype_bits},
                       {"data_size", tensor.data_size},
                       {"shape", std::vector<int64_t>(tensor.shape, tensor.shape + tensor.ndim)}});
  return {{"status", "ok"},
          {"cycles", result.cycles},
          {"num_outputs", outputs.size()},
          {"outputs", outputs},
          {"transport", client.transport().description}};
}

int failure(const char *stage, const std::exception &error) {
  printLine({{"status", "error"}, {"stage", stage}, {"error", error.what()}});
  std::fprintf(stderr, "c7x_compute: error: %s\n", error.what());
  return EXIT_FAILURE;
}

const Result &inferAloud(Client &client, const Inference &inference, uint32_t repeats = 1) {
  const Result &result = client.infer(inference, repeats);
  std::fwrite(result.log.data(), 1, result.log.size(), stderr);
  return result;
}

const Result &inferOnFiles(Client &client, uint32_t handle, uint32_t model,
                           const Arguments &arguments, uint32_t repeats) {
  if (arguments.timeout > 0)
    client.setTimeout(arguments.timeout);
  std::string data;
  std::vector<Tensor> inputs;
  if (!arguments.input.empty()) {
    data = readFile(arguments.input);
    inputs = splitTensors(data, arguments.shape, arguments.dtype);
  }
  const Result &result =
      inferAloud(client, {handle, model, inputs.data(), inputs.size(), false}, repeats);
  if (!arguments.output.empty())
    writeTensors(arguments.output, result.outputs);
  return result;
}

int runOnce(const Arguments &arguments, uint32_t repeats) {
  const char *stage = "open";
  try {
    Client client;
    stage = "load";
    const uint32_t handle = client.loadModule(arguments.module);
    stage = "infer";
    const Json reply = success(client, inferOnFiles(client, handle, 0, arguments, repeats));
    stage = "unload";
    client.unloadModule(handle);
    printLine(reply);
    return EXIT_SUCCESS;
  } catch (const std::exception &error) {
    return failure(stage, error);
  }
}

int64_t countIn(const Json &request, const char *key, int64_t fallback) {
  const auto entry = request.find(key);
  if (entry == request.end())
    return fallback;
  if (entry->is_boolean())
    return entry->get<bool>();
  if (!entry->is_number_unsigned() || entry->get<uint64_t>() > UINT32_MAX)
    throw Error(kErrorInvalid, std::string(key) + " must be a whole number that fits in 32 bits");
  return entry->get<int64_t>();
}

std::string textIn(const Json &request, const char *key) {
  const auto entry = request.find(key);
  if (entry != request.end() && !entry->is_string())
    throw Error(kErrorInvalid, std::string(key) + " must be a string");
  return entry == request.end() ? "" : entry->get<std::string>();
}

/// The caches stay on the service, where the last request left them.
void appendCaches(const Client &client, const Json &request, std::vector<Tensor> &inputs) {
  const int64_t count = countIn(request, "kv_num_tensors", kKeyValueSlots);
  if (int64_t(inputs.size()) >= count)
    return;
  Tensor cache{nullptr,
               kKeyValueSlotBytes,
               4,
               kFloatCode,
               32,
               {1, countIn(request, "kv_num_heads", 3), countIn(request, "kv_max_cache_len", 256),
                countIn(request, "kv_head_dim", 64)}};
  if (count > kKeyValueSlots)
    throw Error(kErrorTensor, "there are only 60 key-value slots");
  for (int64_t slot = 0; slot < count; ++slot) {
    cache.data = client.at(kKeyValue.address + slot * kKeyValueSlotBytes);
    inputs.push_back(cache);
  }
}

/// Takes all of its bytes even if it refuses them, so that the next request is read from its start.
std::string readPayload(int64_t bytes) {
  if (uint64_t(bytes) > kStaging.bytes) {
    std::cin.ignore(bytes);
    throw Error(kErrorSize, "input_size is larger than the 468 MiB that the service takes");
  }
  std::string data(bytes, 0);
  if (!std::cin.read(&data[0], bytes))
    throw Error(kErrorInvalid, "the input ended before input_size bytes");
  return data;
}

/// False when the session is to end.
bool serveLine(Client &client, uint32_t handle, const std::string &line) {
  const Json request = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!request.is_object())
    throw Error(kErrorInvalid, "a request must be a JSON object on one line");
  std::string data = readPayload(countIn(request, "input_size", 0));
  const std::string operation = textIn(request, "op");
  if (operation == "exit")
    return false;
  if (operation != "infer")
    throw Error(kErrorInvalid, "op must be \"infer\" or \"exit\"");

  std::vector<Tensor> inputs;
  if (countIn(request, "num_inputs", 1) != 0 || !data.empty())
    inputs = splitTensors(data, textIn(request, "shape"), textIn(request, "dtype"));
  if (countIn(request, "num_inputs", int64_t(inputs.size())) != int64_t(inputs.size()))
    throw Error(kErrorTensor, "num_inputs is not the number of shapes");
  const bool isResident = countIn(request, "kv_resident", 0) != 0;
  if (isResident)
    appendCaches(client, request, inputs);

  const Result &result = inferAloud(client, {handle, 0, inputs.data(), inputs.size(), isResident});
  size_t bytes = 0;
  for (const Tensor &tensor : result.outputs)
    bytes += tensor.data_size;
  Json reply = success(client, result);
  reply["output_size"] = bytes;
  printLine(reply);
  for (const Tensor &tensor : result.outputs)
    std::fwrite(tensor.data, 1, tensor.data_size, stdout);
  return true;
}

} // namespace

int inferCommand(const Arguments &arguments) {
  const uint32_t handle = parseId(arguments.operands[0]), model = parseId(arguments.operands[1]);
  Client client(connectToLastingService());
  const Result &result = inferOnFiles(client, handle, model, arguments, 1);
  std::printf("Cycles: %" PRIu64 "\n", result.cycles);
  for (size_t i = 0; i < result.outputs.size(); ++i)
    std::printf("Output %zu: %s, %zu bytes\n", i, describeTensor(result.outputs[i]).c_str(),
                result.outputs[i].data_size);
  return EXIT_SUCCESS;
}

int runCommand(const Arguments &arguments) { return runOnce(arguments, 1); }

/// The first run warms the caches.
int profileCommand(const Arguments &arguments) { return runOnce(arguments, 2); }

int sessionCommand(const Arguments &arguments) {
  const char *stage = "open";
  try {
    Client client;
    stage = "load";
    const uint32_t handle = client.loadModule(arguments.module);
    if (arguments.timeout > 0)
      client.setTimeout(arguments.timeout);
    printLine({{"status", "ready"},
               {"module", arguments.module},
               {"transport", client.transport().description}});

    std::ios::sync_with_stdio(false);
    for (std::string line; std::fflush(stdout) == 0 && std::getline(std::cin, line);) {
      try {
        if (line.find_first_not_of(" \t\r") != std::string::npos &&
            !serveLine(client, handle, line))
          break;
      } catch (const Error &error) {
        printLine({{"status", "error"}, {"error", error.what()}});
      }
    }
    stage = "unload";
    client.unloadModule(handle);
    return EXIT_SUCCESS;
  } catch (const std::exception &error) {
    return failure(stage, error);
  }
}

} // namespace c7x
