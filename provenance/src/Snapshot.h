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
  /// Its location as a tag, once one has been made. Making one costs more than all the rest.
  mlir::LocationAttr tag;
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

  /// Whether a snapshot of `root` would be this one again. That is quicker to find out than to
  /// take.
  [[nodiscard]] bool isCurrent(mlir::Operation *root) const;

  [[nodiscard]] llvm::ArrayRef<ValueRef> operandsOf(int op) const {
    return llvm::ArrayRef(operands).slice(ops[op].firstOperand, ops[op].operandCount);
  }
  [[nodiscard]] int size() const { return static_cast<int>(ops.size()); }
  [[nodiscard]] int find(mlir::Operation *op) const { return opIndex.lookup_or(op, kNone); }
  [[nodiscard]] int find(mlir::Block *block) const { return blockIndex.lookup_or(block, kNone); }

  std::vector<OpState> ops;
  std::vector<BlockState> blocks;

private:
  struct Cursor {
    int op = 0, block = 0;
  };

  void add(mlir::Operation *op, int block);
  bool matches(mlir::Operation *op, int block, Cursor &next) const;
  [[nodiscard]] ValueRef refOf(mlir::Value value) const;

  std::vector<ValueRef> operands;
  /// The same operands, only to be compared.
  std::vector<mlir::Value> values;
  llvm::DenseMap<mlir::Operation *, int> opIndex;
  llvm::DenseMap<mlir::Block *, int> blockIndex;
};

} // namespace provenance
