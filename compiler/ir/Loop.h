// The loop dialect. Loop.td documents each operation.
#pragma once

#include "ir/NN.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

namespace ferrule::loop {
using nn::verifyEpilogue;
} // namespace ferrule::loop

#include "ir/LoopDialect.h.inc"
#include "ir/LoopEnums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/LoopTypes.h.inc"
#define GET_OP_CLASSES
#include "ir/LoopOps.h.inc"

namespace ferrule::loop {

/// On an operation or argument: what to call its value in C.
constexpr llvm::StringLiteral kNameAttr = "loop.name";
/// On an `scf.for` whose iterations are independent: `vectorize-loop` should take it.
constexpr llvm::StringLiteral kVectorizeAttr = "loop.vectorize";
/// On an `scf.for`: the C compiler should unroll it fully.
constexpr llvm::StringLiteral kUnrollAttr = "loop.unroll";
/// On a convolution that hardly ever runs: prefer small code to fast code.
constexpr llvm::StringLiteral kColdAttr = "loop.cold";
/// On a function: the `layer` of the scope that it came from.
constexpr llvm::StringLiteral kLayerAttr = "loop.layer";
/// On the entry function's last argument, once storage is planned.
constexpr llvm::StringLiteral kArenaAttr = "loop.arena";
/// On a layer's operation: the number of the operand to read through fast memory.
constexpr llvm::StringLiteral kStageAttr = "loop.stage";
/// On an allocation that transfers fill: it must lie in fast memory.
constexpr llvm::StringLiteral kFastAttr = "loop.fast";
/// On a module finished by the reference lowering: use no instruction set's kernels.
constexpr llvm::StringLiteral kReferenceAttr = "loop.reference";
/// On a buffer's declaration: its memory space. Only the device can reach `"device"`.
constexpr llvm::StringLiteral kMemoryAttr = "loop.memory";
/// On a function: where it runs, which is `"host"`, `"device"` or `"both"`.
constexpr llvm::StringLiteral kSideAttr = "loop.side";
/// On a function: it follows the packed calling convention.
constexpr llvm::StringLiteral kPackedAttr = "loop.packed";
/// On the cast of a narrow loop counter to an index: the indices that are computed from it fit the
/// counter's type too.
constexpr llvm::StringLiteral kNarrowAttr = "loop.narrow";
/// On the function that the caller runs.
constexpr llvm::StringLiteral kEntryAttr = "ferrule.entry";

/// The manifest's facts about a layer.
struct LayerInfo {
  std::string kernel, dtype;
  int64_t macs = 0;

  static LayerInfo from(mlir::DictionaryAttr attribute);
  [[nodiscard]] mlir::DictionaryAttr toAttribute(mlir::MLIRContext *context) const;
};

/// The slot of the packed weights that holds reduction index `k` of `depth`. A last, partial group
/// is read backwards from the end of the input, so that no load passes it; its elements therefore
/// take the group's last slots.
inline int64_t matmulSlot(int64_t k, int64_t depth, int64_t group) {
  int64_t whole = depth / group * group;
  return k < whole || whole == 0 ? k : k + whole + group - depth;
}

/// The root that `buffer` views, looking through pointers too.
mlir::Value underlyingBuffer(mlir::Value buffer);

} // namespace ferrule::loop
