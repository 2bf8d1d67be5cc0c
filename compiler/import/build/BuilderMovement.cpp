// The operations that only move data.
#include "import/build/Builder.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// The shortest leading runs of `from` and `to` that hold the same number of elements. Neither
/// list runs out before the other.
std::pair<size_t, size_t> firstGroup(ArrayRef<Dim> from, ArrayRef<Dim> to) {
  for (size_t i = 1; i < from.size(); ++i)
    for (size_t j = 1; j < to.size(); ++j)
      if (product(from.take_front(i)) == product(to.take_front(j)))
        return {i, j};
  return {from.size(), to.size()};
}

/// A reshape as a collapse to `middle` and an expansion of it, with as many groups as there can be.
struct Regrouping {
  /// The size of each group, from the old shape and from the new.
  Shape middle, wanted;
  SmallVector<ReassociationIndices> collapsed, expanded;
};

Regrouping regroup(ArrayRef<Dim> from, ArrayRef<Dim> to) {
  Regrouping result;
  for (size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    auto [taken, given] = firstGroup(from.drop_front(i), to.drop_front(j));
    result.middle.push_back(product(from.slice(i, taken)));
    result.wanted.push_back(product(to.slice(j, given)));
    result.collapsed.emplace_back(llvm::seq<int64_t>(i, i + taken).begin(),
                                  llvm::seq<int64_t>(i, i + taken).end());
    result.expanded.emplace_back(llvm::seq<int64_t>(j, j + given).begin(),
                                 llvm::seq<int64_t>(j, j + given).end());
    i += taken;
    j += given;
  }
  return result;
}

TypedAttr reshapeElements(TypedAttr elements, RankedTensorType type) {
  if (auto blob = dyn_cast<DenseResourceElementsAttr>(elements))
    return DenseResourceElementsAttr::get(type, blob.getRawHandle());
  return cast<DenseElementsAttr>(elements).reshape(type);
}

} // namespace

Tensor Builder::conform(const Tensor &x, const Shape &shape) {
  if (llvm::equal(x.shape, shape,
                  [](const Dim &a, const Dim &b) { return a.constant() == b.constant(); }))
    return {x.type, shape, x.value, x.elements};
  if (x.isEmpty() || product(shape).constant() == 0)
    return nothing(x.type, shape);
  // A slice of the whole changes the type, and keeps the new sizes where later stages find them.
  RankedTensorType type = tensorType(x.type, shape, context());
  Value input = valueOf(x);
  return {x.type, shape,
          tensor::ExtractSliceOp::create(function.builder, location, type, input,
                                         mixedSizes(Shape(x.rank())), mixedSizes(shape),
                                         mixedSizes(Shape(x.rank(), 1)))};
}

Tensor Builder::reshape(const Tensor &x, const Shape &shape) {
  RankedTensorType type = tensorType(x.type, shape, context());
  require(mustHaveValue(x.size(), product(shape)), "cannot reshape {0} to {1}", x.shape, shape);
  if (x.shape == shape)
    return x;
  if (x.isEmpty() || product(shape).constant() == 0)
    return nothing(x.type, shape);
  if (x.elements && type.hasStaticShape())
    return {x.type, shape, nullptr, reshapeElements(x.elements, type)};

  Regrouping groups = regroup(x.shape, shape);
  Value value = valueOf(x);
  if (groups.middle.size() != x.shape.size())
    value = tensor::CollapseShapeOp::create(function.builder, location, value, groups.collapsed);
  value = conform({x.type, groups.middle, value}, groups.wanted).value;
  if (groups.middle.size() == shape.size())
    return {x.type, shape, value};
  return {x.type, shape,
          tensor::ExpandShapeOp::create(function.builder, location, type, value, groups.expanded,
                                        mixedSizes(shape))};
}

Tensor Builder::transpose(const Tensor &x, ArrayRef<int64_t> axes) {
  require(std::ssize(axes) == x.rank(), "a permutation of {0} axes does not fit rank {1}",
          axes.size(), x.rank());
  Integers order = normalizeAxes(axes, x.rank());
  if (llvm::is_sorted(order))
    return x;
  Shape shape = llvm::map_to_vector<4>(order, [&](int64_t axis) { return x.shape[axis]; });
  if (x.isEmpty())
    return nothing(x.type, shape);
  Value input = valueOf(x);
  auto op =
      linalg::TransposeOp::create(function.builder, location, input, empty(x.type, shape), order);
  return {x.type, shape, op->getResult(0)};
}

Tensor Builder::slice(const Tensor &x, const Shape &starts, const Shape &sizes,
                      ArrayRef<int64_t> steps) {
  RankedTensorType type = tensorType(x.type, sizes, context());
  if (product(sizes).constant() == 0)
    return nothing(x.type, sizes);
  if (llvm::any_of(steps, [](int64_t step) { return step < 0; }))
    return generate(sizes, [&](Scalars i) {
      SmallVector<Scalar> source;
      for (auto [position, start, step] : llvm::zip(i, starts, steps))
        source.push_back(position * step + start);
      return load(x, source);
    });
  if (sizes == x.shape)
    return x;
  Value input = valueOf(x);
  SmallVector<OpFoldResult> offsets = mixedSizes(starts);
  return {x.type, sizes,
          tensor::ExtractSliceOp::create(function.builder, location, type, input, offsets,
                                         mixedSizes(sizes),
                                         getAsIndexOpFoldResult(context(), steps))};
}

Tensor Builder::sliceAxis(const Tensor &x, int64_t axis, const Dim &start, const Dim &size) {
  Shape starts(x.rank());
  Shape sizes = x.shape;
  starts[axis] = start;
  sizes[axis] = size;
  return slice(x, starts, sizes, Integers(x.rank(), 1));
}

Tensor Builder::insert(const Tensor &whole, const Tensor &part, const Shape &starts) {
  require(part.type == whole.type, "operands have different types, {0} and {1}", whole.type,
          part.type);
  if (part.isEmpty())
    return whole;
  if (part.shape == whole.shape)
    return part;
  Value source = valueOf(part);
  Value destination = valueOf(whole);
  SmallVector<OpFoldResult> offsets = mixedSizes(starts);
  return {whole.type, whole.shape,
          tensor::InsertSliceOp::create(
              function.builder, location, source, destination, offsets, mixedSizes(part.shape),
              getAsIndexOpFoldResult(context(), Integers(whole.rank(), 1)))};
}

Tensor Builder::concat(ArrayRef<Tensor> parts, int64_t axis) {
  const Tensor &first = parts.front();
  Shape shape = first.shape;
  Dim total;
  SmallVector<Tensor, 2> filled;
  for (const Tensor &part : parts) {
    require(part.type == first.type, "operands have different types, {0} and {1}", first.type,
            part.type);
    if (part.rank() == first.rank())
      shape[axis] = part.shape[axis];
    require(llvm::equal(part.shape, shape, mustHaveValue),
            "shapes {0} and {1} may differ only along axis {2}", first.shape, part.shape, axis);
    total = total + part.shape[axis];
    if (!part.isEmpty())
      filled.push_back(conform(part, shape));
  }
  shape[axis] = total;
  if (filled.size() < 2)
    return filled.empty() ? nothing(first.type, shape) : filled.front();
  RankedTensorType type = tensorType(first.type, shape, context());
  SmallVector<Value> values =
      llvm::map_to_vector(filled, [&](const Tensor &part) { return valueOf(part); });
  return {first.type, shape,
          tensor::ConcatOp::create(function.builder, location, type, axis, values)};
}

Tensor Builder::pad(const Tensor &x, const Shape &before, const Shape &after, const Scalar &value) {
  Shape starts, kept, low, high, shape;
  for (auto [size, first, last] : llvm::zip(x.shape, before, after)) {
    low.push_back(larger(first, 0));
    high.push_back(larger(last, 0));
    starts.push_back(low.back() - first);
    shape.push_back(size + first + last);
    // Where the data decides it, the run checks that no more is cropped than there is.
    Dim rest = shape.back() - low.back() - high.back();
    kept.push_back(rest.lastDataSize() ? rest : larger(rest, 0));
  }
  RankedTensorType type = tensorType(x.type, shape, context());
  Scalar border = value.as(*this, x.type);
  Tensor cropped = slice(x, starts, kept, Integers(x.rank(), 1));
  if (cropped.isEmpty())
    return fill(shape, border);
  if (kept == shape)
    return cropped;
  Value input = valueOf(cropped);
  SmallVector<OpFoldResult> lowSizes = mixedSizes(low);
  SmallVector<OpFoldResult> highSizes = mixedSizes(high);
  return {x.type, shape,
          tensor::PadOp::create(function.builder, location, type, input, lowSizes, highSizes,
                                border.stored())};
}

Tensor Builder::broadcast(const Tensor &x, const Shape &shape) {
  if (x.shape == shape)
    return x;
  return compute(shape, {x}, [](Scalars elements) { return elements[0]; });
}

} // namespace ferrule::importer
