// Runs a compiled model on the compute service, from C++14. An application that was written for the
// header of this name from TI builds against this one. Link with -lc7x_arm_runtime.
//
//   auto vm = c7x::Module::Load("lib0.out");
//   DLTensor *image = vm.CreateInput(shape, 4, {kDLFloat, 32, 1});
//   ...fill image->data...
//   const c7x::OutputTensor scores = vm.Run(image);
#ifndef FERRULE_C7X_RUNTIME_H
#define FERRULE_C7X_RUNTIME_H

#include <dlpack/dlpack.h>

#include <algorithm>
#include <memory>
#include <stddef.h>
#include <stdexcept>
#include <stdint.h>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace c7x {

constexpr int kMaxInputs = 128, kMaxOutputs = 64;

/// What this library throws. `status()` is one of the protocol's, and negative.
class Error : public std::runtime_error {
public:
  Error(int status, const std::string &message) : std::runtime_error(message), code(status) {}
  int status() const { return code; }

private:
  int code;
};

/// A view of an output in shared memory. Its data is valid until the next inference or `Close`. A
/// copy has a shape of its own, and the same data.
struct OutputTensor {
  DLTensor dl = {nullptr, {kDLCPU, 0}, 0, {}, nullptr, nullptr, 0};
  int64_t _shape[6] = {};
  size_t data_size = 0;

  OutputTensor() { dl.shape = _shape; }
  OutputTensor(const OutputTensor &other) { *this = other; }
  OutputTensor &operator=(const OutputTensor &other) {
    if (this == &other)
      return *this;
    dl = other.dl;
    dl.shape = _shape;
    std::copy(other._shape, other._shape + 6, _shape);
    data_size = other.data_size;
    return *this;
  }
};

/// A loaded module and its connection to the service. It is for one thread at a time.
class Module {
public:
  /// Connects to the socket in C7X_COMPUTE_SOCKET if that is set, or else to a board's DSP, or else
  /// to a service of its own. Throws if that fails, or the load does.
  static Module Load(const std::string &path);

  Module(Module &&) noexcept;
  Module &operator=(Module &&) noexcept;
  ~Module();

  /// An input from `CreateInput` is used where it lies, and any other is copied. These throw on
  /// failure, and the module can then be run again. The first gives the first output.
  OutputTensor Run(const DLTensor *input);
  std::vector<OutputTensor> Run(const std::vector<const DLTensor *> &inputs);

  /// `Run` with a status: 0, or a negative one that `LastError` explains. `outputs` must have room
  /// for all of the model's, of which there may be kMaxOutputs.
  struct Function {
    int operator()(const DLTensor *const *inputs, int num_inputs, OutputTensor *outputs,
                   int *num_outputs) const;
    Module *mod;
  };
  /// Every name stands for the one entry point. The result is valid until the module is moved.
  Function operator[](const std::string &name);

  /// A tensor in shared memory, valid until `Close`. Its shape may be made smaller between runs.
  /// Null if there is no room, or the protocol cannot carry such a tensor.
  DLTensor *CreateInput(const int64_t *shape, int ndim, DLDataType dtype);
  /// The part of shared memory that `CreateInput` draws on, from its start.
  void *StagingBuffer(size_t *size = nullptr) const;

  /// Unloads the module, and frees the service for another client. It may be called again.
  void Close();

  // The rest is Ferrule's own.

  /// How long a run may take. The default is C7X_COMPUTE_TIMEOUT, or else 600 seconds.
  void SetTimeout(double seconds);
  /// Loads the module again, which starts its state afresh. Every tensor stays valid.
  void ResetState();
  /// Of the last run: the service's count, and the bytes of its inputs that had to be copied.
  uint64_t LastCycles() const;
  uint64_t LastBytesCopied() const;
  std::string LastError() const;
  /// Such as "rpmsg (/dev/rpmsg1)", "socket (/run/c7x.sock, linux)" or "private (linux)".
  std::string Transport() const;

private:
  struct __attribute__((visibility("hidden"))) State;
  Module();
  State &open() const;

  std::unique_ptr<State> state;
};

} // namespace c7x
#pragma GCC visibility pop

#endif
