// The loop dialect. Loop.td documents each operation.
#pragma once

#include "ir/NN.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

namespace ferrule::loop {
using nn::verifyEpilogue;

/// What opening and closing a stream changes.
struct StreamEngines : mlir::SideEffects::Resource::Base<StreamEngines> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StreamEngines)
  llvm::StringRef getName() final { return "StreamEngines"; }
};
} // namespace ferrule::loop

#include "ir/LoopDialect.h.inc"
#include "ir/LoopEnums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/LoopTypes.h.inc"
#define GET_OP_CLASSES
#include "ir/LoopOps.h.inc"

namespace ferrule::loop {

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
