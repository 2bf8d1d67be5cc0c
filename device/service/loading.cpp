// The part of Service that loads and unloads. Everything is copied into the pool, so staging is the
// client's again as soon as it has the reply.
#include "service/service.h"

#include "ferrule_seal.h"

namespace c7x {
namespace {

constexpr uint32_t kData = elf::kRead | elf::kWrite;

/// Ids count up from 1, and are not used again until they wrap.
uint32_t nextId(uint32_t &last) {
  last = last == UINT32_MAX ? 1 : last + 1;
  return last;
}

template <typename Function> Function functionOf(const Image &image, const char *name) {
  return reinterpret_cast<Function>(const_cast<void *>(image.findFunction(name)));
}

/// A hook takes no arguments, so `runWeightsCheck` finds its own here.
struct {
  ferrule_module_function describe;
  int status;
} weightsCheck;

/// Code for another processor must not run, and refuses each inference by itself.
void runWeightsCheck() {
  const ferrule_model model = weightsCheck.describe();
  if (model.abi_version <= FERRULE_ABI_VERSION && model.check_cpu() == FERRULE_OK)
    weightsCheck.status = model.check_weights(model.embedded_weights, model.weights_bytes);
}

} // namespace

Service::Module *Service::findModule(uint32_t handle) {
  for (Module &module : modules)
    if (module.handle == handle)
      return &module;
  return nullptr;
}

Service::Model *Service::findModel(uint32_t id) {
  for (Model &model : models)
    if (model.id == id)
      return &model;
  return nullptr;
}

Status Service::checkFileSize(uint32_t bytes) {
  if (bytes != 0 && bytes <= kStaging.bytes)
    return kSuccess;
  return refuse(kErrorSize, "a file takes 1 to %zu bytes, not %u", size_t(kStaging.bytes), bytes);
}

Status Service::loadModule(const LoadRequest &request, DynLoadReply &reply) {
  if (const Status status = checkFileSize(request.bytes))
    return status;
  Module *module = findModule(0);
  if (!module)
    return refuse(kErrorNoMemory, "%zu modules are loaded already; unload one", kMostModules);
  if (const Status status = placeModule(*module, request.bytes, reply.shortage)) {
    release(*module);
    return status;
  }

  const Image &image = module->image;
  module->entry = functionOf<EntryPoint>(image, "cg_main_dsp");
  module->printProfile = functionOf<Hook>(image, "TVMPrintLayerProfile");
  module->cleanUp = functionOf<Hook>(image, "tidl_bridge_cleanup");
  if (!module->entry)
    refuse(kErrorSymbol, "the module does not export cg_main_dsp");
  loadEmbeddedConstants(*module);

  environment.enter(heapOwner(*module));
  for (size_t i = 0; i < image.initializerCount(); ++i)
    if (const Hook hook = image.initializer(i))
      platform.call(hook);
  const Status weightsStatus = checkWeights(*module);
  environment.releaseWorkspace();
  if (weightsStatus != kSuccess) {
    release(*module);
    return weightsStatus;
  }

  module->isKept = (request.flags & kKeepLoaded) != 0;
  reply.handle = module->handle = nextId(counters.lastHandle);
  ++changes;
  return kSuccess;
}

Status Service::placeModule(Module &module, uint32_t fileBytes, Shortage &shortage) {
  Image &image = module.image;
  const uint8_t *file = at(kStaging.address);
  if (fr_has_broken_seal(file, fileBytes))
    return refuse(kErrorLoad, "its code or its weights are damaged; copy or compile it again");
  if (!image.parse(file, fileBytes, platform.machine(), platform.pageBytes()))
    return refuse(kErrorLoad, "%s", image.error());

  module.bytes = alignUp(image.bytes(), platform.pageBytes());
  module.memory = environment.ddr.allocate(module.bytes, image.alignment(), imageOwner(module));
  if (!module.memory)
    return refuseShortage("the module", module.bytes, shortage);
  if (!image.link(file, module.memory, environment))
    return refuse(kErrorLoad, "%s", image.error());
  return protect(module) ? kSuccess : refuse(kErrorLoad, "its code cannot be made executable");
}

/// A page that two segments share, as when the file was linked for smaller pages, allows anything.
bool Service::protect(const Module &module) {
  const size_t page = platform.pageBytes();
  size_t done = 0;
  for (const elf::Segment &segment : module.image) {
    const size_t first = segment.address / page * page;
    const size_t end = alignUp(segment.address + segment.memoryBytes, page);
    const uint32_t flags = first < done ? kData | elf::kExecute : segment.flags | elf::kRead;
    if (!platform.protect(module.memory + first, end - first, flags))
      return false;
    done = end;
  }
  return true;
}

/// For a module with no seal. Only one that Ferrule compiled can tell whether its weights are
/// whole.
Status Service::checkWeights(const Module &module) {
  weightsCheck = {functionOf<ferrule_module_function>(module.image, FERRULE_MODULE_SYMBOL),
                  FERRULE_OK};
  if (weightsCheck.describe)
    platform.call(runWeightsCheck);
  if (weightsCheck.status == FERRULE_OK)
    return kSuccess;
  return refuse(kErrorWeights, "%s; the file is damaged, so copy or compile it again",
                ferrule_status_text(weightsCheck.status));
}

/// As in TI's firmware, embedded weights that cannot be read do not fail the load.
void Service::loadEmbeddedConstants(Module &module) {
  uint32_t bytes = 0, count;
  const void *size = module.image.findData("_binary_weights_bin_size", sizeof bytes);
  if (!size)
    return;
  memcpy(&bytes, size, sizeof bytes);
  Shortage shortage;
  if (const void *file = module.image.findData("_binary_weights_bin_start", bytes))
    placeConstants(static_cast<const uint8_t *>(file), bytes, imageOwner(module), module.constants,
                   count, shortage);
}

Status Service::unloadModule(uint32_t handle, bool runHooks) {
  Module *module = handle != 0 ? findModule(handle) : nullptr;
  if (!module)
    return refuse(kErrorHandle, "no module has the handle %u", handle);
  if (runHooks) {
    environment.enter(heapOwner(*module));
    if (module->cleanUp)
      platform.call(module->cleanUp);
    for (size_t i = 0; i < module->image.finalizerCount(); ++i)
      if (const Hook hook = module->image.finalizer(i))
        platform.call(hook);
  }
  environment.releaseWorkspace();
  release(*module);
  ++changes;
  return kSuccess;
}

void Service::release(Module &module) {
  if (module.memory) {
    platform.protect(module.memory, module.bytes, kData);
    platform.discard(module.memory, module.bytes);
  }
  environment.ddr.releaseAll(imageOwner(module));
  environment.ddr.releaseAll(heapOwner(module));
  module = Module();
}

Status Service::placeConstants(const uint8_t *file, size_t bytes, Pool::Owner owner, Any *&values,
                               uint32_t &count, Shortage &shortage) {
  Constants constants;
  if (readConstants(file, bytes, nullptr, 0, constants)) {
    const uint64_t needed = constants.bytes != 0 ? constants.bytes : 1;
    uint8_t *memory = environment.ddr.allocate(needed, 0, owner);
    if (!memory)
      return refuseShortage("the weights file", needed, shortage);
    if (readConstants(file, bytes, memory, needed, constants)) {
      values = reinterpret_cast<Any *>(memory);
      count = constants.count;
      return kSuccess;
    }
    environment.ddr.release(memory, owner);
  }
  return refuse(kErrorWeights, "the weights are damaged, or not in the format of TI's compiler");
}

Status Service::loadModel(const LoadRequest &request, ModelLoadReply &reply) {
  if (const Status status = checkFileSize(request.bytes))
    return status;
  Model *model = findModel(0);
  if (!model)
    return refuse(kErrorNoMemory, "%zu weights files are loaded already; unload one", kMostModels);
  uint32_t count = 0;
  if (const Status status = placeConstants(at(kStaging.address), request.bytes, modelOwner(*model),
                                           model->constants, count, reply.shortage))
    return status;
  model->isKept = (request.flags & kKeepLoaded) != 0;
  reply.model = model->id = nextId(counters.lastModel);
  reply.constants = count;
  ++changes;
  return kSuccess;
}

Status Service::unloadModel(uint32_t id) {
  Model *model = id != 0 ? findModel(id) : nullptr;
  if (!model)
    return refuse(kErrorHandle, "no weights have the id %u", id);
  environment.ddr.releaseAll(modelOwner(*model));
  *model = Model();
  ++changes;
  return kSuccess;
}

} // namespace c7x
