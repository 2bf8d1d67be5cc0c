#include "import/build/PackedSequences.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

SmallVector<Shape, 0> itemShapesOf(const Tensor &sequence) {
  const Tensor *first = sequence.items->begin();
  if (sequence.packedAxis)
    return {Shape(ArrayRef(first->shape).drop_front(sequence.packedAxis == Packing::kStacked))};
  return llvm::map_to_vector<0>(*sequence.items, [](const Tensor &item) { return item.shape; });
}

std::string sequenceAt(const std::string &place, size_t position) {
  return place + "/value" + std::to_string(position);
}

} // namespace

Tensor packedSequence(int64_t axis, ArrayRef<Tensor> parts) {
  return {.type = parts.front().type,
          .items = std::make_shared<const SmallVector<Tensor, 0>>(parts),
          .packedAxis = axis};
}

Dim lengthOf(const Tensor &sequence) {
  return sequence.packedAxis ? sequence.items->back().shape.front() : std::ssize(*sequence.items);
}

std::optional<Packing> packingFor(ArrayRef<Tensor> sequences) {
  std::optional<Packing> packing;
  std::set<int64_t> ragged;
  for (const Tensor &sequence : sequences) {
    if (sequence.packedAxis >= 0)
      ragged.insert(*sequence.packedAxis);
    for (const Shape &shape : itemShapesOf(sequence)) {
      if (!packing)
        packing = {Packing::kStacked, sequence.type, shape};
      if (shape.size() != packing->item.size() || sequence.type != packing->type)
        return std::nullopt;
      for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
        if (shape[axis].lastDataSize() || shape[axis] != packing->item[axis])
          ragged.insert(axis);
    }
  }
  if (!packing || ragged.size() > 1)
    return std::nullopt;
  if (!ragged.empty())
    packing->item[packing->axis = *ragged.begin()] = 0;
  return packing;
}

Tensor moveAxis(Builder &b, const Tensor &x, int64_t from, int64_t to) {
  Integers order = axisRange(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return b.transpose(x, order);
}

Tensor stacked(Builder &b, ArrayRef<Tensor> items, int64_t axis) {
  SmallVector<Tensor, 0> parts;
  for (const Tensor &item : items) {
    Shape shape = item.shape;
    shape.insert(shape.begin() + normalizeAxis(axis, item.rank() + 1), 1);
    parts.push_back(b.reshape(item, shape));
  }
  return b.concat(parts, normalizeAxis(axis, parts.front().rank()));
}

Tensor joinedRows(Builder &b, const Tensor &stack, int64_t axis) {
  Shape shape(ArrayRef(stack.shape).drop_front());
  shape[axis] = shape[axis] * stack.shape[0];
  return b.reshape(moveAxis(b, stack, 0, axis), shape);
}

Tensor packed(Builder &b, const Tensor &value, const Packing &packing) {
  if (!value.items || value.packedAxis >= 0 || value.packedAxis == packing.axis)
    return value;
  ArrayRef<Tensor> items = *value.items;
  int64_t axis = packing.axis;
  for (const Shape &shape : itemShapesOf(value))
    require(shape.size() == packing.item.size(), "the items of a sequence differ in rank");
  if (value.packedAxis) {
    Tensor ends = b.generate({lengthOf(value)}, [&](Scalars i) {
      return (i[0].to(DType::I64) + 1) * items[0].shape[axis + 1];
    });
    return packedSequence(axis, {joinedRows(b, items[0], axis), ends});
  }
  Shape none = packing.item;
  if (axis == Packing::kStacked) {
    none.insert(none.begin(), 0);
    return packedSequence(axis,
                          items.empty() ? b.nothing(packing.type, none) : stacked(b, items, 0));
  }
  Shape ends;
  for (const Tensor &item : items)
    ends.push_back((ends.empty() ? 0 : ends.back()) + item.shape[axis]);
  return packedSequence(axis,
                        {items.empty() ? b.nothing(packing.type, none) : b.concat(items, axis),
                         b.integerTensor({std::ssize(ends)}, ends)});
}

bool areOfOneKind(const Tensor &x, const Tensor &y) {
  return x.isAbsent == y.isAbsent && !x.items == !y.items && x.packedAxis == y.packedAxis &&
         (!x.items || x.items->size() == y.items->size());
}

Tensors flattened(ArrayRef<Tensor> values) {
  Tensors tensors;
  for (const Tensor &value : values) {
    if (value.items)
      llvm::append_range(tensors, *value.items);
    else if (!value.isAbsent)
      tensors.push_back(value);
  }
  return tensors;
}

Tensors regrouped(ArrayRef<Tensor> tensors, Tensors like) {
  for (Tensor &value : like) {
    if (value.items) {
      size_t count = value.items->size();
      value.items = std::make_shared<const SmallVector<Tensor, 0>>(tensors.take_front(count));
      tensors = tensors.drop_front(count);
    } else if (!value.isAbsent) {
      value = tensors.consume_front();
    }
  }
  return like;
}

Tensors packedAsNoted(Builder &b, const std::string &place, ArrayRef<Tensor> values) {
  Tensors result(values);
  for (auto [position, value] : llvm::enumerate(result))
    if (std::optional<Packing> packing =
            b.owner().conditions->packingOf(sequenceAt(place, position)))
      value = packed(b, value, *packing);
  return result;
}

void matchKinds(Builder &b, const std::string &place, ArrayRef<Tensor> first,
                ArrayRef<Tensor> second, function_ref<std::string()> advice) {
  for (auto [position, x, y] : llvm::enumerate(first, second)) {
    if (areOfOneKind(x, y))
      continue;
    if (!x.items || !y.items)
      refuseOutright("the data must not decide whether a value is a tensor, a sequence or an empty "
                     "optional{0}",
                     advice());
    std::optional<Packing> packing = packingFor({x, y});
    if (!packing)
      refuseOutright("the data may decide the length of a sequence only if its items differ along "
                     "one axis at most{0}",
                     advice());
    b.owner().conditions->notePacking(sequenceAt(place, position), *packing);
  }
}

} // namespace ferrule::importer
