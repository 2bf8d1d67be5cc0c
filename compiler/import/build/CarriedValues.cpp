#include "import/build/CarriedValues.h"

#include "import/build/LateChecks.h"
#include "import/build/PackedSequences.h"
#include "import/build/Rooms.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// `storage`, which holds `old` in its corner, with `next` there. What is only appended to is not
/// copied.
Tensor storedIn(Builder &b, const Tensor &storage, const Tensor &old, const Tensor &next) {
  if (next.value && next.value == old.value)
    return storage;
  Shape corner(next.rank());
  auto concat = next.value ? next.value.getDefiningOp<tensor::ConcatOp>() : nullptr;
  if (!concat || concat.getInputs().size() != 2 || concat.getInputs().front() != old.value)
    return b.insert(storage, next, corner);
  Tensor added{next.type, next.shape, concat.getInputs().back()};
  size_t axis = concat.getDim();
  corner[axis] = old.shape[axis];
  added.shape[axis] = next.shape[axis] - old.shape[axis];
  if (added.value.getType() != tensorType(added.type, added.shape, b.context()))
    return b.insert(storage, next, Shape(next.rank()));
  return b.insert(storage, added, corner);
}

} // namespace

CarriedValues::CarriedValues(Builder &b, std::string place, ArrayRef<Tensor> initial,
                             Tensors origins)
    : place(std::move(place)), origins(std::move(origins)),
      kinds(packedAsNoted(b, this->place, initial)), first(flattened(kinds)) {
  for (auto [position, value] : llvm::enumerate(kinds))
    for (size_t part : llvm::seq(flattened(value).size()))
      partNames.push_back(llvm::formatv("{0}/value{1}/{2}/part{3}", this->place, position,
                                        value.packedAxis ? std::to_string(*value.packedAxis) : "",
                                        part));
  for (auto [part, x] : llvm::enumerate(first))
    for (int64_t axis = 0; axis < x.rank(); ++axis)
      if (b.owner().conditions->isNoted(factOf(part, axis)))
        varying.push_back({part, axis, boundOfSize(b, this->origins)});
  if (varying.empty())
    return;
  Tensor sizes = measure(b, first);
  for (auto [part, x] : llvm::enumerate(first)) {
    Shape shape = x.shape;
    for (const VaryingAxis &entry : varying)
      if (entry.part == part)
        shape[entry.axis] = entry.room;
    if (shape != x.shape)
      x = b.insert({x.type, shape, b.empty(x.type, shape)}, x, Shape(x.rank()));
  }
  first.push_back(sizes);
}

std::string CarriedValues::factOf(size_t part, int64_t axis) const {
  return partNames[part] + " varies along " + std::to_string(axis);
}

Tensor CarriedValues::measure(Builder &b, ArrayRef<Tensor> parts) const {
  Shape sizes;
  for (const VaryingAxis &entry : varying) {
    const Dim &size = sizes.emplace_back(parts[entry.part].shape[entry.axis]);
    if (!alwaysAtMost(size, entry.room))
      checkEarly(b, size, [&](Builder &early) {
        checkFits(early, early.scalar(DType::I64, size), entry.room);
      });
  }
  return b.integerTensor({std::ssize(sizes)}, sizes);
}

Tensors CarriedValues::open(Builder &b, ArrayRef<Tensor> held) const {
  Tensors parts(held.take_front(partNames.size()));
  for (auto [k, entry] : llvm::enumerate(varying)) {
    Dim size = b.sizeFromData(b.load(held.back(), {k}), entry.room);
    parts[entry.part] = b.sliceAxis(parts[entry.part], entry.axis, 0, size);
  }
  return regrouped(parts, kinds);
}

void CarriedValues::noteChanges(Builder &b, ArrayRef<Tensor> before, ArrayRef<Tensor> after) const {
  SizeConditions &conditions = *b.owner().conditions;
  SmallVector<std::string> facts;
  for (auto [part, old, next] : llvm::enumerate(before, after)) {
    if (old.type != next.type || old.rank() != next.rank())
      refuseOutright("a value that it carries changes from {0} {1} to {2} {3}, which needs a "
                     "constant number of iterations{4}",
                     old.type, old.shape, next.type, next.shape, originOf(b, origins));
    for (int64_t axis = 0; axis < old.rank(); ++axis)
      if (old.shape[axis] != next.shape[axis] && !conditions.isNoted(factOf(part, axis)))
        facts.push_back(factOf(part, axis));
  }
  if (!facts.empty())
    conditions.note(facts);
}

Tensors CarriedValues::close(Builder &b, ArrayRef<Tensor> held, ArrayRef<Tensor> opened,
                             ArrayRef<Tensor> values) const {
  Tensors alike = packedAsNoted(b, place, values);
  matchKinds(b, place, opened, alike, [&] { return originOf(b, origins); });
  Tensors before = flattened(opened);
  Tensors parts = flattened(alike);
  noteChanges(b, before, parts);
  if (varying.empty())
    return parts;
  Tensor sizes = measure(b, parts);
  for (auto [storage, old, next] : llvm::zip(held, before, parts))
    if (storage.shape != next.shape)
      next = storedIn(b, storage, old, next);
  parts.push_back(sizes);
  return parts;
}

} // namespace ferrule::importer
