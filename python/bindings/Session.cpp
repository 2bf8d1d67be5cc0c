#include "Session.h"

#include "../ferrule/programs/declaration.h"
#include "Errors.h"
#include "ferrule_seal.h"

#include <ferrule/model.h>
#include <ferrule/thread_pool.h>

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <dlfcn.h>
#include <memory>
#include <mutex>
#include <new>
#include <sys/mman.h>
#include <tuple>
#include <unistd.h>
#include <vector>

namespace nb = nanobind;

namespace ferrule {
namespace {

using Input = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<nb::numpy>;

struct FreeBuffer {
  std::align_val_t alignment{FERRULE_ALIGNMENT};
  void operator()(void *data) const { operator delete(data, alignment); }
};
using Buffer = std::unique_ptr<void, FreeBuffer>;

Buffer allocate(size_t bytes) {
  return Buffer(operator new(bytes, std::align_val_t(FERRULE_ALIGNMENT)));
}

/// Huge pages save TLB misses, and map evenly onto the cache's sets where small pages collide.
Buffer allocateArena(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes < kHugePage / 8)
    return allocate(bytes);
  const FreeBuffer release{std::align_val_t(kHugePage)};
  bytes = (bytes + kHugePage - 1) / kHugePage * kHugePage;
  Buffer buffer(operator new(bytes, release.alignment), release);
#ifdef MADV_HUGEPAGE
  // Only advice: without it the memory works the same.
  (void)madvise(buffer.get(), bytes, MADV_HUGEPAGE);
#endif
  return buffer;
}

/// Fills memory that an earlier result may have left with the bits of a NaN. The allocator maps a
/// larger block afresh, and a run of an open size may touch only the start of one.
void poison(void *data, size_t bytes) {
  constexpr size_t kLargestReusedBlock = size_t{32} << 20;
  if (data)
    std::memset(data, 0xff, std::min(bytes, kLargestReusedBlock));
}

/// The type of the array that carries elements of `type`: for one that NumPy lacks, the unsigned
/// integers that hold their bits.
nb::dlpack::dtype carrierOf(DLDataType type) {
  constexpr uint8_t kBool = FERRULE_DTYPE_CODE(FERRULE_BOOL);
  if (type.bits >= 8 && (type.code <= kDLFloat || type.code == kBool))
    return {type.code, type.bits, 1};
  return {kDLUInt, std::max<uint8_t>(type.bits, 8), 1};
}

size_t byteSize(const DLTensor &tensor) {
  size_t bytes = carrierOf(tensor.dtype).bits / 8;
  for (int axis = 0; axis < tensor.ndim; ++axis)
    bytes *= tensor.shape[axis];
  return bytes;
}

/// The tensors of one run. It owns the outputs' data.
struct Call {
  std::vector<DLTensor> inputs, outputs;
  std::vector<std::vector<int64_t>> shapes;
  std::vector<Buffer> buffers;
};

class Session {
public:
  /// The GIL is not held while a model runs; `mutex` makes runs take turns on the one arena.
  /// Each of `symbols` describes an entry point, and an `entry` is a position among them.
  Session(const nb::bytes &path, int threadCount, const std::vector<std::string> &symbols,
          bool poisons)
      : models(symbols.size()), rooms(symbols.size()), poisons(poisons) {
    library.reset(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
    if (!library)
      raiseError("LoadError", dlerror()); // NOLINT(concurrency-mt-unsafe): per thread in glibc
    std::vector<ferrule_model> entries;
    size_t arenaBytes = 0, bytes = 0;
    for (const std::string &symbol : symbols) {
      ferrule_model compiled = entries.emplace_back(describeEntry(symbol));
      arenaBytes = std::max(arenaBytes, std::exchange(compiled.arena_bytes, 0));
      compiled.state_bytes *= entries.size() == 1;
      bytes += MemoryPool::footprint(Model::poolBytes(compiled));
    }
    bytes += MemoryPool::footprint(arenaBytes);
    memory = allocateArena(bytes);
    MemoryPool pool(memory.get(), bytes);
    arena = pool.allocate(arenaBytes);

    startThreads(threadCount);
    for (size_t entry = 0; entry < entries.size(); ++entry) {
      MemoryPool arenaPool(arena, arenaBytes);
      load(models[entry], entries[entry], pool,
           {.arenaPool = &arenaPool,
            .outputBuffers = false,
            .sibling = entry == 0 ? nullptr : models.data()});
      rooms[entry].resize(models[entry].roomCount());
      models[entry].setRooms(rooms[entry].data());
      if (threadCount > 1)
        models[entry].setParallelFor(ThreadPool::parallelFor, &threads);
    }
  }

  /// What the code declares about itself, as JSON.
  [[nodiscard]] std::string declaration(size_t entry) const {
    const Model &model = models.at(entry);
    char *text = nullptr;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
      throw std::bad_alloc();
    fr_print_declaration(stream, &model.info());
    std::ignore = fclose(stream);
    const std::unique_ptr<char, decltype(&free)> freed(text, free);
    return {text, size};
  }

  /// Raises unless `weights`, the content of a weights.bin, is whole and belongs to this code.
  void checkWeights(const Input &weights) const {
    const int status = models.front().info().check_weights(weights.data(), weights.nbytes());
    if (status != FERRULE_OK)
      raiseError("LoadError", ferrule_status_text(status));
  }

  std::vector<Output> run(size_t entry, const std::vector<Input> &inputs) {
    Model &model = models.at(entry);
    requireWholeState();
    Call call;
    {
      const nb::gil_scoped_release released;
      const std::scoped_lock lock(mutex);
      runWithRoom(entry, inputs, call);
      for (size_t i = 0; i < call.shapes.size(); ++i)
        std::copy_n(model.output(static_cast<int>(i))->shape, call.shapes[i].size(),
                    call.shapes[i].begin());
    }
    std::vector<Output> outputs;
    outputs.reserve(call.outputs.size());
    for (size_t i = 0; i < call.outputs.size(); ++i)
      outputs.push_back(toNumPy(call.outputs[i], std::move(call.buffers[i])));
    return outputs;
  }

  /// The seconds that each of `runs` runs took, and the ticks of each layer over all of them.
  std::pair<std::vector<double>, std::vector<uint64_t>>
  measure(size_t entry, const std::vector<Input> &inputs, size_t runs) {
    using Clock = std::chrono::steady_clock;
    Model &model = models.at(entry);
    requireWholeState();
    const nb::gil_scoped_release released;
    const std::scoped_lock lock(mutex);
    Call call;
    if (rooms[entry].empty())
      prepare(model, inputs, call);
    else
      runWithRoom(entry, inputs, call);
    ticks.assign(model.info().num_layers, 0);
    model.setLayerTicks(ticks.empty() ? nullptr : ticks.data());
    std::vector<double> seconds(runs);
    for (double &elapsed : seconds) {
      auto timeRun = [&] {
        const Clock::time_point start = Clock::now();
        const Status status = execute(model, call);
        elapsed = std::chrono::duration<double>(Clock::now() - start).count();
        return status;
      };
      Status status = timeRun();
      if (status == Status::StateFull && model.resetState() == Status::Ok)
        status = timeRun();
      require(model, status);
    }
    model.setLayerTicks(nullptr);
    return {seconds, ticks};
  }

  void resetState() {
    adoptAfterFork();
    isStateTorn = false;
    const nb::gil_scoped_release released;
    const std::scoped_lock lock(mutex);
    require(models.front().resetState());
  }

  /// The state block itself.
  nb::ndarray<nb::numpy, uint8_t> state() {
    requireWholeState();
    return {models.front().state(), {models.front().info().state_bytes}};
  }

private:
  [[nodiscard]] ferrule_model describeEntry(const std::string &symbol) const {
    auto function = reinterpret_cast<ferrule_module_function>(dlsym(library.get(), symbol.c_str()));
    if (!function)
      raiseError("LoadError", "it was not built by Ferrule, or not for this manifest");
    const ferrule_model compiled = upgraded(function());
    if (compiled.abi_version != FERRULE_ABI_VERSION)
      raiseError("LoadError", describe(Status::AbiVersion));
    return compiled;
  }

  static void load(Model &model, const ferrule_model &compiled, MemoryPool &pool,
                   const LoadOptions &options) {
    const Status status = model.load(compiled, pool, options);
    if (status == Status::UnsupportedCpu)
      raiseError("LoadError", std::string(describe(status)) + " ('" + compiled.target + "' needs " +
                                  compiled.cpu_features + "); compile it with -mcpu=native");
    if (status != Status::Ok)
      raiseError("LoadError", describe(status));
  }

  void startThreads(int count) {
    if (!threads.start(count))
      raiseError("LoadError", "cannot start " + std::to_string(count) + " threads");
  }

  /// A forked child has none of its parent's other threads: neither the pool's, nor one that was
  /// in the middle of a run. The caller holds the GIL.
  void adoptAfterFork() {
    const pid_t process = getpid();
    if (std::exchange(owner, process) == process)
      return;
    if (mutex.try_lock()) {
      mutex.unlock();
    } else {
      // What that run was changing may be in any state, so it is abandoned and not freed.
      std::construct_at(&mutex);
      std::construct_at(&ticks);
      std::construct_at(&grownArena);
      grownArenaBytes = 0;
      for (Model &model : models)
        model.setLayerTicks(nullptr);
      isStateTorn = models.front().info().state_bytes != 0;
    }
    startThreads(threads.threads());
  }

  void requireWholeState() {
    adoptAfterFork();
    if (isStateTorn)
      raiseError("RunError", "this process was forked in the middle of a run, which left the "
                             "state half updated; call reset_state()");
  }

  static void require(Status status) {
    if (status != Status::Ok)
      raiseError(status == Status::Kernel || status == Status::StateFull ? "RunError"
                                                                         : "InputError",
                 describe(status));
  }

  static void require(const Model &model, Status status) {
    if (status == Status::Shape && model.report().unmet)
      raiseError("InputError", model.report().unmet);
    require(status);
  }

  /// Runs until the rooms are enough. They stay so for later runs, unless this one fails.
  void runWithRoom(size_t entry, const std::vector<Input> &inputs, Call &call) {
    Model &model = models.at(entry);
    const std::vector<ptrdiff_t> before = rooms[entry];
    try {
      Status status = Status::Room;
      while (status == Status::Room) {
        call = {};
        prepare(model, inputs, call);
        status = execute(model, call);
      }
      require(model, status);
    } catch (...) {
      std::ranges::copy(before, rooms[entry].begin());
      throw;
    }
  }

  void prepare(Model &model, const std::vector<Input> &inputs, Call &call) {
    const ferrule_model &info = model.info();
    require(std::ssize(inputs) == info.num_inputs ? Status::Ok : Status::TensorCount);
    for (const Input &input : inputs) {
      DLTensor tensor{const_cast<void *>(input.data()), {kDLCPU, 0}};
      tensor.ndim = static_cast<int>(input.ndim());
      tensor.dtype = {input.dtype().code, input.dtype().bits, input.dtype().lanes};
      const int32_t declared = info.inputs[call.inputs.size()].dtype;
      const DLDataType wanted{static_cast<uint8_t>(FERRULE_DTYPE_CODE(declared)),
                              static_cast<uint8_t>(FERRULE_DTYPE_BITS(declared)), 1};
      if (input.dtype() == carrierOf(wanted))
        tensor.dtype = wanted;
      tensor.shape = const_cast<int64_t *>(input.shape_ptr());
      call.inputs.push_back(tensor);
    }
    require(model, model.inferShapes(call.inputs.data(), info.num_inputs));
    if (info.arena_bytes_for && model.arenaBytes() > grownArenaBytes) {
      grownArena = allocateArena(model.arenaBytes());
      grownArenaBytes = model.arenaBytes();
    }
    if (info.arena_bytes_for && grownArena)
      model.setArena(grownArena.get(), grownArenaBytes);
    if (poisons) {
      poison(arena, info.arena_bytes);
      poison(grownArena.get(), grownArenaBytes);
    }

    call.shapes.reserve(info.num_outputs);
    for (int i = 0; i < info.num_outputs; ++i) {
      DLTensor tensor = *model.output(i);
      tensor.shape = call.shapes.emplace_back(tensor.shape, tensor.shape + tensor.ndim).data();
      tensor.data = call.buffers.emplace_back(allocate(byteSize(tensor))).get();
      if (poisons)
        poison(tensor.data, byteSize(tensor));
      call.outputs.push_back(tensor);
    }
  }

  [[nodiscard]] static Status execute(Model &model, const Call &call) {
    return model.run(call.inputs.data(), model.info().num_inputs, call.outputs.data(),
                     model.info().num_outputs);
  }

  static Output toNumPy(const DLTensor &tensor, Buffer buffer) {
    const std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.ndim);
    const nb::capsule owner(buffer.release(), [](void *data) noexcept { FreeBuffer()(data); });
    return {tensor.data, shape.size(), shape.data(), owner, nullptr, carrierOf(tensor.dtype)};
  }

  struct CloseLibrary {
    void operator()(void *handle) const { dlclose(handle); }
  };

  std::unique_ptr<void, CloseLibrary> library;
  Buffer memory;
  void *arena = nullptr;
  /// For a model with an unbounded dimension: as large as any run so far has needed.
  Buffer grownArena;
  size_t grownArenaBytes = 0;
  std::vector<Model> models;
  std::vector<std::vector<ptrdiff_t>> rooms;
  std::vector<uint64_t> ticks;
  std::mutex mutex;
  ThreadPool threads;
  pid_t owner = getpid();
  bool poisons;
  bool isStateTorn = false;
};

} // namespace

void bindSession(nb::module_ &module) {
  module.attr("MAX_THREADS") = int{ThreadPool::kMaxThreads};
  using File = nb::ndarray<const unsigned char, nb::ndim<1>, nb::c_contig>;
  module.attr("SEAL_BYTES") = sizeof(fr_seal);
  module.def("seal_of", [](const File &file) {
    const fr_seal seal{fr_checksum(file.data(), file.size() / sizeof seal * sizeof seal),
                       FR_SEAL_MAGIC};
    return nb::bytes(&seal, sizeof seal);
  });
  module.def("has_broken_seal",
             [](const File &file) { return fr_has_broken_seal(file.data(), file.size()) != 0; });
  nb::class_<Session>(module, "Session")
      .def(nb::init<const nb::bytes &, int, const std::vector<std::string> &, bool>())
      .def("declaration", &Session::declaration)
      .def("check_weights", &Session::checkWeights)
      .def("reset_state", &Session::resetState)
      .def("state", &Session::state, nb::rv_policy::reference_internal)
      .def("run", &Session::run)
      .def("measure", &Session::measure);
}

} // namespace ferrule
