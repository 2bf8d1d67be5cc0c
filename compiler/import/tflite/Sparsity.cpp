#include "import/tflite/Sparsity.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

/// A file of a few bytes must not ask for gigabytes.
constexpr int64_t kMostDensePerStored = 1 << 12;
constexpr const char *kDamagedLayout = "the layout of its sparse weights is damaged";

SmallVector<int64_t> positionsIn(file::Positions kind, const void *table) {
  require(table && kind >= file::Positions::Ints && kind <= file::Positions::Bytes, kDamagedLayout);
  auto read = [](const auto *list) { return llvm::to_vector_of<int64_t>(listOf(list->values())); };
  if (kind == file::Positions::Ints)
    return read(static_cast<const file::Ints *>(table));
  return kind == file::Positions::Shorts ? read(static_cast<const file::Shorts *>(table))
                                         : read(static_cast<const file::Bytes *>(table));
}

/// The size of an axis of the layout, and the elements of the dense tensor that a step passes.
struct LayoutAxis {
  int64_t size, stride;
};

SmallVector<LayoutAxis> layoutAxes(const file::Sparsity &layout, const Shape &shape) {
  SmallVector<LayoutAxis> axes;
  for (auto [axis, size] : llvm::enumerate(shape))
    axes.push_back({*size.constant(), *product(ArrayRef(shape).drop_front(axis + 1)).constant()});
  SmallVector<int32_t> order = listOf(layout.order());
  SmallVector<int32_t> blocked = listOf(layout.blocked());
  require(
      blocked.size() <= shape.size() && order.size() == listOf(layout.axes()).size() &&
          std::ranges::is_permutation(order, axisRange(0, std::ssize(shape) + std::ssize(blocked))),
      kDamagedLayout);
  for (int32_t axis : blocked) {
    int64_t block = layout.axes()->Get(llvm::find(order, axes.size()) - order.begin())->size();
    require(axis >= 0 && axis < std::ssize(shape) && block > 0 && axes[axis].size % block == 0,
            kDamagedLayout);
    LayoutAxis whole = axes[axis];
    axes[axis] = {whole.size / block, whole.stride * block};
    axes.push_back({block, whole.stride});
  }
  return llvm::map_to_vector(order, [&](int32_t axis) { return axes[axis]; });
}

} // namespace

std::string densify(const file::Sparsity &layout, const Tensor &tensor, StringRef values) {
  int64_t width = bitsOf(tensor.type) / 8;
  int64_t count = *tensor.size().constant();
  require(count <= kMostDensePerStored * std::ssize(values),
          "its sparse weights hold less than one in {0} of the elements", kMostDensePerStored);
  // Where each stored position of the axes so far lies in the dense tensor.
  SmallVector<int64_t> places{0};
  for (auto [number, axis] : llvm::enumerate(layoutAxes(layout, tensor.shape))) {
    const file::SparseAxis &stored = *layout.axes()->Get(number);
    SmallVector<int64_t> starts, indices, finer;
    if (stored.is_compressed()) {
      starts = positionsIn(stored.starts_type(), stored.starts());
      indices = positionsIn(stored.indices_type(), stored.indices());
      require(starts.size() > places.size() && starts.front() == 0 && llvm::is_sorted(starts) &&
                  starts.back() <= std::ssize(indices),
              kDamagedLayout);
    }
    for (auto [row, place] : llvm::enumerate(places)) {
      int64_t first = starts.empty() ? 0 : starts[row];
      for (int64_t i : llvm::seq(first, starts.empty() ? axis.size : starts[row + 1])) {
        int64_t index = starts.empty() ? i : indices[i];
        require(index >= 0 && index < axis.size && std::ssize(finer) < count, kDamagedLayout);
        finer.push_back(place + index * axis.stride);
      }
    }
    places = std::move(finer);
  }
  require(std::ssize(values) >= std::ssize(places) * width, kDamagedLayout);
  std::string dense(count * width, '\0');
  for (auto [i, place] : llvm::enumerate(places))
    std::memcpy(&dense[place * width], &values.data()[i * width], width);
  return dense;
}

} // namespace ferrule::importer::tflite
