#include "import/build/Tensor.h"

#include "import/build/Limits.h"
#include "import/build/Refusal.h"

using namespace mlir;

namespace ferrule::importer {

Tensor Tensor::sequence(DType type, ArrayRef<Tensor> items) {
  for (const Tensor &item : items)
    require(item.isTensor() && item.type == type, "a sequence of {0} holds only such tensors",
            type);
  return {.type = type, .items = std::make_shared<const SmallVector<Tensor, 0>>(items)};
}

RankedTensorType tensorType(DType type, const Shape &shape, MLIRContext *context) {
  require(std::ssize(shape) <= kMaxRank, "rank {0} is above the limit of {1}", shape.size(),
          kMaxRank);
  Integers extents;
  bool isUnbounded = llvm::any_of(shape, [](const Dim &size) { return size.isUnbounded(); });
  int64_t limit = isUnbounded ? kMaxUnboundedElements : kMaxElements;
  int64_t room = limit;
  for (const Dim &size : shape) {
    Interval bounds = size.bounds();
    require(bounds.min >= 0 || mustBeAtMost(0, size), "shape {0} has a negative size", shape);
    room /= std::max<int64_t>(bounds.max, 1);
    if (room == 0)
      throw Refusal{llvm::formatv("shape {0} is above the limit of {1} elements", shape, limit),
                    Refusal::Kind::TooLarge};
    extents.push_back(size.constant().value_or(ShapedType::kDynamic));
  }
  return RankedTensorType::get(extents, storageType(type, context));
}

int64_t fixedSize(const Dim &size, StringRef what) {
  std::optional<int64_t> value = size.constant();
  if (!value)
    refuseOutright("{0} must be fixed, but is {1}; give --shape one size for it", what, size);
  return *value;
}

int64_t normalizeAxis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "axis {0} is outside rank {1}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Integers normalizeAxes(ArrayRef<int64_t> axes, int64_t rank) {
  Integers result;
  for (int64_t axis : axes) {
    axis = normalizeAxis(axis, rank);
    require(!llvm::is_contained(result, axis), "axis {0} is given twice", axis);
    result.push_back(axis);
  }
  return result;
}

Integers axisRange(int64_t first, int64_t last) {
  return llvm::to_vector<4>(llvm::seq(first, std::max(first, last)));
}

Shape broadcastShapes(const Shape &a, const Shape &b) {
  if (a.size() < b.size())
    return broadcastShapes(b, a);
  Shape result = a;
  for (auto [size, other] : llvm::zip(llvm::reverse(result), llvm::reverse(b))) {
    if (other.constant() == 1 || size == other)
      continue;
    require(size.constant() == 1 || mustHaveValue(size, other) || mustEqual(size, 1) ||
                mustEqual(other, 1),
            "shapes {0} and {1} do not broadcast", a, b);
    if (size.constant() == 1 || other.constant())
      size = other;
  }
  return result;
}

} // namespace ferrule::importer
