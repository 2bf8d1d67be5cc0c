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

size_t hashArguments(Block &block) {
  size_t hash = 0;
  for (Value value : block.getArguments())
    hash = mix(hash, value.getType().getAsOpaquePointer());
  return hash;
}

OpState stateOf(Operation *op, int block) {
  size_t successors = 0;
  if (op->hasSuccessors())
    for (Block *successor : op->getSuccessors())
      successors = mix(successors, successor);
  size_t properties = op->getPropertiesStorageSize() ? size_t(op->hashProperties()) : 0;
  size_t types = 0;
  for (unsigned number = 0; number < op->getNumResults(); ++number)
    types = mix(types, op->getResult(number).getType().getAsOpaquePointer());
  return {.ref = {0, op->getName(), op->getLoc(), op},
          .block = block,
          .operandCount = op->getNumOperands(),
          .attributes = mix(properties, op->getRawDictionaryAttrs().getAsOpaquePointer()),
          .types = types,
          .successors = successors};
}

} // namespace

Snapshot::Snapshot(Operation *root, size_t expectedOps) {
  ops.reserve(expectedOps);
  opIndex.reserve(expectedOps);
  operands.reserve(2 * expectedOps);
  values.reserve(2 * expectedOps);
  add(root, kNone);
  // A use may come before its definition, which then had no index yet.
  for (auto [ref, value] : llvm::zip(operands, values))
    if (ref.outside)
      ref = refOf(value);
}

ValueRef Snapshot::refOf(Value value) const {
  ValueRef ref;
  if (auto result = dyn_cast_if_present<OpResult>(value))
    ref = {.op = find(result.getOwner()), .number = result.getResultNumber()};
  else if (auto argument = dyn_cast_if_present<BlockArgument>(value))
    ref = {.block = find(argument.getOwner()), .number = argument.getArgNumber()};
  if (ref.op == kNone && ref.block == kNone)
    ref.outside = value.getAsOpaquePointer();
  return ref;
}

void Snapshot::add(Operation *op, int block) {
  int index = size();
  opIndex[op] = index;
  ops.emplace_back(stateOf(op, block)).firstOperand = operands.size();
  for (OpOperand &operand : op->getOpOperands()) {
    values.push_back(operand.get());
    operands.push_back(refOf(operand.get()));
  }
  for (Region &region : op->getRegions()) {
    unsigned position = 0;
    for (Block &nested : region) {
      int number = static_cast<int>(blocks.size());
      blockIndex[&nested] = number;
      blocks.push_back(
          {&nested, index, region.getRegionNumber(), position++, hashArguments(nested)});
      for (Operation &child : nested)
        add(&child, number);
    }
  }
  ops[index].end = size();
}

bool Snapshot::isCurrent(Operation *root) const {
  Cursor next;
  return matches(root, kNone, next) && next.block == std::ssize(blocks);
}

bool Snapshot::matches(Operation *op, int block, Cursor &next) const {
  int index = next.op++;
  if (index == size())
    return false;
  auto keyOf = [](const OpState &s) {
    return std::tie(s.ref.address, s.ref.name, s.ref.loc, s.block, s.operandCount, s.attributes,
                    s.types, s.successors);
  };
  const OpState &was = ops[index];
  if (keyOf(was) != keyOf(stateOf(op, block)))
    return false;
  const Value *value = values.data() + was.firstOperand;
  for (OpOperand &operand : op->getOpOperands())
    if (operand.get() != *value++)
      return false;
  for (Region &region : op->getRegions()) {
    for (Block &nested : region) {
      int number = next.block++;
      if (number == std::ssize(blocks) || blocks[number].address != &nested ||
          blocks[number].owner != index || blocks[number].region != region.getRegionNumber() ||
          blocks[number].arguments != hashArguments(nested) ||
          !llvm::all_of(nested, [&](Operation &child) { return matches(&child, number, next); }))
        return false;
    }
  }
  return was.end == next.op;
}

} // namespace provenance
