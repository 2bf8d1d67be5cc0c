// Runs a compiled model on DLPack tensors. C++14, with no exceptions, RTTI or heap.
#ifndef FERRULE_MODEL_H
#define FERRULE_MODEL_H

#include "ferrule/memory_pool.h"
#include "ferrule/status.h"
#include "ferrule_abi.h"

#include <dlpack/dlpack.h>

namespace ferrule {

class Model;

struct LoadOptions {
  /// The contents of weights.bin, aligned to FERRULE_ALIGNMENT. They are used in place. Null
  /// selects the weights that are linked into the model.
  const void *weights = nullptr;
  size_t weightsBytes = 0;

  /// Takes the arena from this pool instead, to put it in faster memory. The arena holds nothing
  /// between runs, so models that never run at once may use pools over the same buffer.
  MemoryPool *arenaPool = nullptr;

  /// False sets no memory aside for the outputs: each run must then be given some.
  bool outputBuffers = true;

  /// Another entry point of the same output folder, which is loaded already. The model then uses
  /// that one's weights, and its state block as it stands.
  const Model *sibling = nullptr;
};

/// The fields of ferrule_report, which an earlier folder's ferrule_abi.h lacks.
struct Report {
  const char *unmet = nullptr;
  int32_t room = 0;
  ptrdiff_t needed = 0;
  ptrdiff_t advised = 0;
};

/// `compiled` with the fields that its version of the ABI lacks filled in. An unknown version
/// stays.
ferrule_model upgraded(const ferrule_model &compiled);

/// One instance of a compiled model. All memory is taken in load(), and no tensor is ever copied.
/// An instance serves one thread at a time; instances of one model may run at once.
class Model {
public:
  Model() = default;
  Model(const Model &) = delete;
  Model &operator=(const Model &) = delete;

  /// The size of an aligned pool that is enough for load(), from the constants of lib0.h.
  /// `tensors` counts inputs and outputs, and `outputBytes` is the sum over all outputs.
  static constexpr size_t poolBytes(size_t arenaBytes, size_t tensors, size_t outputBytes,
                                    size_t stateBytes = 0) {
    return MemoryPool::footprint(arenaBytes) + MemoryPool::footprint(stateBytes) +
           MemoryPool::footprint(tensors * sizeof(ferrule_tensor)) +
           MemoryPool::footprint(tensors * sizeof(DLTensor)) + tensors * FERRULE_ALIGNMENT +
           outputBytes;
  }
  static size_t poolBytes(const ferrule_model &compiled);

  /// Checks the processor and the weights, and takes memory from `pool`. The model's code, the
  /// weights and the pools' buffers must outlive its use. After a failure no model is loaded, and
  /// the pools are as they were.
  Status load(const ferrule_model &compiled, MemoryPool &pool, const LoadOptions &options = {});

  bool isLoaded() const { return tensors != nullptr; }

  /// What the loaded model says of itself: counts, types, shape bounds and quantisation.
  const ferrule_model &info() const { return model; }

  /// Null if there is no such tensor.
  const char *inputName(int index) const;
  const char *outputName(int index) const;

  /// -1 if there is no such tensor.
  int findInput(const char *name) const;
  int findOutput(const char *name) const;

  /// Spreads later runs over threads, such as those of a ThreadPool. Null makes them serial.
  void setParallelFor(ferrule_parallel_for parallelFor, void *threads) {
    context.parallel_for = parallelFor;
    context.pool = threads;
  }

  /// For a model compiled with -profile-layers=1: info().num_layers counters that later runs add
  /// to. Null stops the counting.
  void setLayerTicks(uint64_t *ticks) { context.layer_ticks = ticks; }

  /// The state block of a model compiled with --state: info().state_bytes bytes, which each run
  /// updates. load() takes one from the pool and resets it.
  void *state() const { return context.state; }
  Status resetState();

  /// Makes later runs use the caller's block as it stands, so that one instance can serve several
  /// streams. It is aligned to FERRULE_ALIGNMENT. A new block needs resetState().
  void setState(void *block, size_t bytes) {
    context.state = block;
    context.state_bytes = bytes;
  }

  /// The arena that the inputs of the last successful inferShapes() need. If a dimension has no
  /// bound, load() takes neither an arena nor output buffers: give the arena to setArena().
  size_t arenaBytes() const { return neededArenaBytes; }
  void setArena(void *arena, size_t bytes) {
    context.arena = arena;
    context.arena_bytes = bytes;
  }

  /// The caller's roomCount() rooms, which may start as zeros. A run that gives Status::Room
  /// has raised one of them: infer the shapes, supply the memory, and run again.
  void setRooms(ptrdiff_t *given) { rooms = given; }
  int roomCount() const;

  /// Why the last call gave Status::Shape or Status::Room.
  const Report &report() const { return lastReport; }

  /// Sets the type and shape of each output() to what a run on inputs of these types and shapes
  /// would give, without reading or computing any data. An extent that the data decides gets its
  /// bound.
  Status inferShapes(const DLTensor *inputs, int inputCount);

  /// Runs on dense CPU tensors in graph order, into the pool's output buffers.
  Status run(const DLTensor *inputs, int inputCount);

  /// Runs into the caller's tensors, which must have the exact types and shapes that inferShapes()
  /// gives. Afterwards output() has the real shape, in which the elements are dense.
  Status run(const DLTensor *inputs, int inputCount, const DLTensor *outputs, int outputCount);

  /// A view of an output in the pool, valid until the next call that is not const. Null if there is
  /// no such output. Its `data` is null if the model was loaded without output buffers.
  const DLTensor *output(int index) const;

private:
  bool allocate(MemoryPool &pool, MemoryPool &arenaPool, const Model *sibling);
  bool outputsOverlap() const;
  Status call();
  ferrule_tensor *outputTensors() const { return tensors + model.num_inputs; }

  ferrule_model model{};
  ferrule_context context{};
  ferrule_tensor *tensors = nullptr; ///< the inputs, then the outputs
  DLTensor *outputViews = nullptr;
  size_t neededArenaBytes = 0;
  ptrdiff_t *rooms = nullptr;
  Report lastReport;
  bool hasOutputBuffers = false;
};

} // namespace ferrule

#endif
