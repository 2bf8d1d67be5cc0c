// The structure of some IR at one moment, in a form that outlives it.
#pragma once

#include "provenance/Mutation.h"

namespace provenance {

/// Stands for no operation or block, or for one outside the root.
constexpr int kNone = -1;

/// A result of an operation or an argument of a block, by index in the snapshot.
struct ValueRef {
  int op = kNone, block = kNone;
  unsigned number = 0;
  /// Set only for a value from outside the root.
  const void *outside = nullptr;
  bool operator==(const ValueRef &) const = default;
};

struct OpState {
  OpRef ref;
  int block;
  /// The operations nested in this one follow it, up to this index.
  int end;
  unsigned firstOperand, operandCount;
  size_t attributes, types, successors;
};

struct BlockState {
  mlir::Block *address;
  int owner;
  unsigned region, position;
  size_t arguments;
};

/// Operations and blocks are in pre-order.
struct Snapshot {
  explicit Snapshot(mlir::Operation *root, size_t expectedOps = 0);

  [[nodiscard]] llvm::ArrayRef<ValueRef> operandsOf(int op) const {
    return llvm::ArrayRef(operands).slice(ops[op].firstOperand, ops[op].operandCount);
  }
  [[nodiscard]] int size() const { return static_cast<int>(ops.size()); }
  [[nodiscard]] int find(mlir::Operation *op) const { return opIndex.lookup_or(op, kNone); }
  [[nodiscard]] int find(mlir::Block *block) const { return blockIndex.lookup_or(block, kNone); }

  std::vector<OpState> ops;
  std::vector<BlockState> blocks;

private:
  void add(mlir::Operation *op, int block);

  std::vector<ValueRef> operands;
  llvm::DenseMap<mlir::Operation *, int> opIndex;
  llvm::DenseMap<mlir::Block *, int> blockIndex;
};

} // namespace provenance
