#include "ferrule/model.h"

// The C header, since a bare-metal toolchain may have no C++ library.
#include <string.h>

namespace ferrule {
namespace {

/// False if an extent is negative or the size does not fit in size_t.
bool computeBytes(const DLTensor &tensor, size_t &bytes) {
  bytes = (tensor.dtype.bits + 7) / 8;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    const int64_t extent = tensor.shape[axis];
    if (extent < 0 || (bytes != 0 && static_cast<uint64_t>(extent) > SIZE_MAX / bytes))
      return false;
    bytes *= static_cast<size_t>(extent);
  }
  return true;
}

/// Frameworks put any stride on an axis of extent 1, so those are not compared.
bool isDense(const DLTensor &tensor) {
  if (!tensor.strides)
    return true;
  int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride)
      return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

Status fromDLPack(const DLTensor &source, ferrule_tensor &tensor) {
  if (source.device.device_type != kDLCPU)
    return Status::Device;
  if (source.dtype.lanes != 1 || source.dtype.bits == 0)
    return Status::DataType;
  if (source.ndim < 0 || source.ndim > FERRULE_MAX_RANK)
    return Status::Shape;
  if (source.ndim > 0 && !source.shape)
    return Status::NullPointer;
  if (!computeBytes(source, tensor.bytes))
    return Status::Shape;
  if (tensor.bytes != 0 && !isDense(source))
    return Status::NotDense;
  tensor.data = source.data ? static_cast<char *>(source.data) + source.byte_offset : nullptr;
  tensor.dtype = FERRULE_DTYPE(source.dtype.code, source.dtype.bits);
  tensor.rank = source.ndim;
  for (int axis = 0; axis < source.ndim; ++axis)
    tensor.shape[axis] = source.shape[axis];
  return Status::Ok;
}

Status compareTypes(const ferrule_tensor &given, const ferrule_tensor &expected) {
  if (given.dtype != expected.dtype)
    return Status::DataType;
  if (given.rank != expected.rank ||
      memcmp(given.shape, expected.shape, given.rank * sizeof given.shape[0]) != 0)
    return Status::Shape;
  return Status::Ok;
}

bool overlaps(const ferrule_tensor &tensor, const void *data, size_t bytes) {
  const auto first = reinterpret_cast<uintptr_t>(tensor.data);
  const auto second = reinterpret_cast<uintptr_t>(data);
  return tensor.data && data && tensor.bytes != 0 && bytes != 0 &&
         (first < second ? second - first < tensor.bytes : first - second < bytes);
}

const char *nameAt(const char *names, const ferrule_tensor_info *infos, int count, int index) {
  return index >= 0 && index < count ? names + infos[index].name : nullptr;
}

int findName(const char *names, const ferrule_tensor_info *infos, int count, const char *name) {
  for (int index = 0; name && index < count; ++index)
    if (strcmp(names + infos[index].name, name) == 0)
      return index;
  return -1;
}

template <typename T> T *allocateZeroed(MemoryPool &pool, size_t count) {
  void *block = pool.allocate(count * sizeof(T));
  return block ? static_cast<T *>(memset(block, 0, count * sizeof(T))) : nullptr;
}

static_assert(static_cast<int>(Status::Room) == FERRULE_ERROR_ROOM, "the two must agree");

Report toReport(const ferrule_report &report) {
  return {report.unmet, report.room, report.needed, report.advised};
}

} // namespace

ferrule_model upgraded(const ferrule_model &compiled) {
  ferrule_model model{};
  if (compiled.abi_version != 1)
    return compiled;
  memcpy(&model, &compiled, offsetof(ferrule_model, arena_bytes_for));
  model.abi_version = FERRULE_ABI_VERSION;
  return model;
}

size_t Model::poolBytes(const ferrule_model &compiled) {
  size_t outputBytes = 0;
  for (int index = 0; index < compiled.num_outputs; ++index)
    outputBytes += compiled.outputs[index].max_bytes;
  return poolBytes(compiled.arena_bytes, compiled.num_inputs + compiled.num_outputs, outputBytes,
                   upgraded(compiled).state_bytes);
}

Status Model::load(const ferrule_model &compiled, MemoryPool &pool, const LoadOptions &options) {
  // A copy, because `compiled` may be our own info().
  const ferrule_model candidate = upgraded(compiled);
  model = {};
  tensors = nullptr;
  if (candidate.abi_version != FERRULE_ABI_VERSION)
    return Status::AbiVersion;
  if (const int status = candidate.check_cpu())
    return static_cast<Status>(status);

  context.weights = options.weights ? options.weights : candidate.embedded_weights;
  context.weights_bytes = options.weights ? options.weightsBytes : candidate.weights_bytes;
  if (options.sibling) {
    if (!options.sibling->isLoaded())
      return Status::NotLoaded;
    context.weights = options.sibling->context.weights;
    context.weights_bytes = options.sibling->context.weights_bytes;
  }
  context.layer_ticks = nullptr;
  if (const int status = candidate.check_weights(context.weights, context.weights_bytes))
    return static_cast<Status>(status);

  model = candidate;
  rooms = nullptr;
  hasOutputBuffers = options.outputBuffers && !model.arena_bytes_for;
  neededArenaBytes = model.arena_bytes;
  MemoryPool &arenaPool = options.arenaPool ? *options.arenaPool : pool;
  const size_t mark = pool.used(), arenaMark = arenaPool.used();
  if (allocate(pool, arenaPool, options.sibling))
    return Status::Ok;
  pool.releaseTo(mark);
  arenaPool.releaseTo(arenaMark);
  model = {};
  tensors = nullptr;
  return Status::PoolExhausted;
}

bool Model::allocate(MemoryPool &pool, MemoryPool &arenaPool, const Model *sibling) {
  context.arena = arenaPool.allocate(model.arena_bytes);
  context.arena_bytes = model.arena_bytes;
  tensors = allocateZeroed<ferrule_tensor>(pool, model.num_inputs + model.num_outputs);
  outputViews = allocateZeroed<DLTensor>(pool, model.num_outputs);
  if (!context.arena || !tensors || !outputViews)
    return false;
  if (sibling) {
    setState(sibling->context.state, sibling->context.state_bytes);
  } else {
    setState(model.reset_state ? pool.allocate(model.state_bytes) : nullptr, model.state_bytes);
    if (resetState() != Status::Ok)
      return false;
  }

  for (int index = 0; index < model.num_outputs; ++index) {
    const ferrule_tensor_info &declared = model.outputs[index];
    DLTensor &view = outputViews[index];
    view.device.device_type = kDLCPU;
    view.dtype.code = static_cast<uint8_t>(FERRULE_DTYPE_CODE(declared.dtype));
    view.dtype.bits = static_cast<uint8_t>(FERRULE_DTYPE_BITS(declared.dtype));
    view.dtype.lanes = 1;
    view.ndim = declared.rank;
    view.shape = outputTensors()[index].shape;
    memcpy(view.shape, declared.max_shape, sizeof declared.max_shape);
    if (!hasOutputBuffers)
      continue;
    view.data = pool.allocate(declared.max_bytes);
    if (!view.data)
      return false;
  }
  return true;
}

Status Model::resetState() {
  if (!isLoaded())
    return Status::NotLoaded;
  return model.reset_state
             ? static_cast<Status>(model.reset_state(context.state, context.state_bytes))
             : Status::Ok;
}

const char *Model::inputName(int index) const {
  return nameAt(model.names, model.inputs, model.num_inputs, index);
}

const char *Model::outputName(int index) const {
  return nameAt(model.names, model.outputs, model.num_outputs, index);
}

int Model::findInput(const char *name) const {
  return findName(model.names, model.inputs, model.num_inputs, name);
}

int Model::findOutput(const char *name) const {
  return findName(model.names, model.outputs, model.num_outputs, name);
}

const DLTensor *Model::output(int index) const {
  return index >= 0 && index < model.num_outputs ? &outputViews[index] : nullptr;
}

int Model::roomCount() const { return isLoaded() ? ferrule_planner_of(&model).num_rooms : 0; }

Status Model::inferShapes(const DLTensor *inputs, int inputCount) {
  lastReport = {};
  if (!isLoaded())
    return Status::NotLoaded;
  if (inputCount != model.num_inputs)
    return Status::TensorCount;
  if (inputCount > 0 && !inputs)
    return Status::NullPointer;
  for (int index = 0; index < inputCount; ++index) {
    const Status status = fromDLPack(inputs[index], tensors[index]);
    if (status != Status::Ok)
      return status;
  }
  if (const auto plan = ferrule_planner_of(&model).plan) {
    ferrule_report report{};
    const int status = plan(tensors, model.num_inputs, outputTensors(), model.num_outputs, rooms,
                            &report, &neededArenaBytes);
    lastReport = toReport(report);
    return static_cast<Status>(status);
  }
  const int status =
      model.infer_shapes(tensors, model.num_inputs, outputTensors(), model.num_outputs);
  if (status == FERRULE_OK && model.arena_bytes_for)
    neededArenaBytes = model.arena_bytes_for(tensors);
  return static_cast<Status>(status);
}

Status Model::run(const DLTensor *inputs, int inputCount) {
  const Status status = inferShapes(inputs, inputCount);
  if (status != Status::Ok)
    return status;
  if (!hasOutputBuffers)
    return Status::NoOutputBuffers;
  for (int index = 0; index < model.num_outputs; ++index)
    outputTensors()[index].data = outputViews[index].data;
  return call();
}

Status Model::run(const DLTensor *inputs, int inputCount, const DLTensor *outputs,
                  int outputCount) {
  Status status = inferShapes(inputs, inputCount);
  if (status != Status::Ok)
    return status;
  if (outputCount != model.num_outputs)
    return Status::TensorCount;
  if (outputCount > 0 && !outputs)
    return Status::NullPointer;
  for (int index = 0; index < outputCount; ++index) {
    ferrule_tensor given{};
    status = fromDLPack(outputs[index], given);
    if (status == Status::Ok)
      status = compareTypes(given, outputTensors()[index]);
    if (status != Status::Ok)
      return status;
    outputTensors()[index].data = given.data;
  }
  return call();
}

// Feeding output() back in as the next input is the natural mistake with a recurrent model, and it
// would give wrong numbers with no other sign.
bool Model::outputsOverlap() const {
  for (int index = 0; index < model.num_inputs + model.num_outputs; ++index)
    if (overlaps(tensors[index], context.state, model.state_bytes))
      return true;
  for (const ferrule_tensor *result = outputTensors();
       result != outputTensors() + model.num_outputs; ++result) {
    if (overlaps(*result, context.arena, context.arena_bytes))
      return true;
    for (const ferrule_tensor *earlier = tensors; earlier != result; ++earlier)
      if (overlaps(*result, earlier->data, earlier->bytes))
        return true;
  }
  return false;
}

Status Model::call() {
  if (outputsOverlap())
    return Status::Overlap;
  const ferrule_planner planner = ferrule_planner_of(&model);
  if (!planner.call)
    return static_cast<Status>(
        model.call(&context, tensors, model.num_inputs, outputTensors(), model.num_outputs));
  ferrule_report report{};
  const int status = planner.call(&context, tensors, model.num_inputs, outputTensors(),
                                  model.num_outputs, rooms, &report);
  lastReport = toReport(report);
  if (status == FERRULE_ERROR_ROOM && rooms)
    rooms[lastReport.room] = lastReport.advised;
  return static_cast<Status>(status);
}

} // namespace ferrule
