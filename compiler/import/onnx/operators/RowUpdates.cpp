// Scatters that replace a few runs of a tensor, such as the rows of a key-value cache. Each run is
// a `tensor.insert_slice`, so a state is updated where it lies.
#include "import/onnx/operators/RowUpdates.h"

#include "import/onnx/operators/Layers.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// Each run is code of its own, so a scatter of more becomes a loop.
constexpr int64_t kMostRuns = 32;

/// Writes those of `rows` that land inside `cache` when the first goes to `start` along `axis`.
Tensor insertClipped(Builder &b, const Tensor &cache, const Tensor &rows, Shape corner,
                     int64_t axis, const Scalar &start) {
  const Dim &room = cache.shape[axis];
  const Dim &length = rows.shape[axis];
  Scalar from = clamp(start, 0 - length, room);
  Scalar first = maximum(from, 0);
  Dim skipped = b.sizeFromData(first - from, length);
  Dim count = b.sizeFromData(minimum(from + length, room) - first, length);
  corner[axis] = b.sizeFromData(first, room);
  return b.insert(cache, b.sliceAxis(rows, axis, skipped, count), corner);
}

} // namespace

std::optional<Tensor> insertRows(Builder &b, const Tensor &cache, const Tensor &update,
                                 const Tensor &starts, int64_t axis, bool wraps) {
  if (update.isEmpty())
    return cache;
  std::optional<int64_t> runs = starts.size().constant();
  if (starts.rank() != 1 || !runs || *runs > kMostRuns || (*runs != 1 && cache.shape[0] != *runs))
    return std::nullopt;
  const Dim &room = cache.shape[axis];
  Tensor result = cache;
  for (int64_t run = 0; run < *runs; ++run) {
    Tensor rows = *runs == 1 ? update : b.sliceAxis(update, 0, run, 1);
    Shape corner(cache.rank());
    corner[0] = run;
    Scalar start = b.load(starts, {run}).to(DType::I64);
    if (wraps)
      start = (start % room + room) % room;
    result = insertClipped(b, result, rows, corner, axis, start);
    if (wraps && update.shape[axis] != 1)
      result = insertClipped(b, result, rows, corner, axis, start - room);
  }
  return result;
}

std::optional<Tensor> insertSlices(Builder &b, const Tensor &x, const Tensor &indices,
                                   const Tensor &updates) {
  int64_t depth = indices.shape.back().constant().value_or(0);
  std::optional<int64_t> runs = product(ArrayRef(indices.shape).drop_back()).constant();
  if (depth == 0 || !runs || *runs > kMostRuns)
    return std::nullopt;
  Shape slice = withUnitAxes(x.shape, axisRange(0, depth));
  Shape stacked = slice;
  stacked[0] = *runs;
  // Short slices are cheaper in one loop than as a copy each.
  if (*runs > 1 && product(slice).bounds().max < *runs)
    return std::nullopt;
  Tensor tuples = b.reshape(indices, {*runs, depth});
  Tensor slices = b.reshape(updates, stacked);
  std::optional<Shape> known = b.knownSizes(indices);
  Tensor result = x;
  for (int64_t run = 0; run < *runs; ++run) {
    Shape corner(x.rank());
    for (int64_t axis = 0; axis < depth; ++axis) {
      const Dim &size = x.shape[axis];
      if (known && (*known)[run * depth + axis].bounds().min >= 0) {
        corner[axis] = (*known)[run * depth + axis];
        continue;
      }
      Scalar index = clamp(b.load(tuples, {run, axis}).to(DType::I64), 0 - size, size - 1);
      corner[axis] = b.sizeFromData(select(index < 0, index + size, index), size - 1);
    }
    result = b.insert(result, b.sliceAxis(slices, 0, run, 1), corner);
  }
  return result;
}

} // namespace ferrule::importer
