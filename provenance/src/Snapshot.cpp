#include "Snapshot.h"

#include "mlir/IR/Operation.h"

#include <bit>

using namespace mlir;

namespace provenance {
namespace {

/// Types, attributes and blocks are compared by address.
size_t mix(size_t hash, const void *address) {
  constexpr size_t kOddMultiplier = 0x9e3779b97f4a7c15;
  return std::rotl((hash + 1) * kOddMultiplier, 29) ^ reinterpret_cast<uintptr_t>(address);
}

template <typename Values> size_t hashTypes(Values values) {
  size_t hash = 0;
  for (Value value : values)
    hash = mix(hash, value.getType().getAsOpaquePointer());
  return hash;
}

} // namespace

Snapshot::Snapshot(Operation *root, size_t expectedOps) {
  ops.reserve(expectedOps);
  opIndex.reserve(expectedOps);
  operands.reserve(2 * expectedOps);
  add(root, kNone);
  // A use may come before its definition, so operands wait until every operation has an index.
  for (OpState &state : ops) {
    state.firstOperand = operands.size();
    for (Value value : state.ref.address->getOperands()) {
      ValueRef ref;
      if (auto result = dyn_cast_if_present<OpResult>(value))
        ref = {.op = find(result.getOwner()), .number = result.getResultNumber()};
      else if (auto argument = dyn_cast_if_present<BlockArgument>(value))
        ref = {.block = find(argument.getOwner()), .number = argument.getArgNumber()};
      if (ref.op == kNone && ref.block == kNone)
        ref.outside = value.getAsOpaquePointer();
      operands.push_back(ref);
    }
  }
}

void Snapshot::add(Operation *op, int block) {
  int index = size();
  opIndex[op] = index;
  size_t successors = 0;
  for (Block *successor : op->getSuccessors())
    successors = mix(successors, successor);
  size_t properties = op->getPropertiesStorageSize() ? size_t(op->hashProperties()) : 0;
  ops.push_back({.ref = {0, op->getName(), op->getLoc(), op},
                 .block = block,
                 .operandCount = op->getNumOperands(),
                 .attributes = mix(properties, op->getRawDictionaryAttrs().getAsOpaquePointer()),
                 .types = hashTypes(op->getResults()),
                 .successors = successors});
  for (Region &region : op->getRegions()) {
    unsigned position = 0;
    for (Block &nested : region) {
      int number = static_cast<int>(blocks.size());
      blockIndex[&nested] = number;
      blocks.push_back(
          {&nested, index, region.getRegionNumber(), position++, hashTypes(nested.getArguments())});
      for (Operation &child : nested)
        add(&child, number);
    }
  }
  ops[index].end = size();
}

} // namespace provenance
